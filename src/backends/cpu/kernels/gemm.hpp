#pragma once

#include <array>
#include <cstdint>

#include "core/isa.hpp"

namespace besra::cpu {

using std::int64_t;

/// Memory that will be needed soon.
struct Region {
  const void* start = nullptr;
  int64_t bytes = 0;

  /// Piece number `index` of those that have `piece_bytes`; empty past the end.
  Region piece(int64_t index, int64_t piece_bytes) const {
    if (index * piece_bytes >= bytes) return {};
    return {static_cast<const char*>(start) + index * piece_bytes, piece_bytes};
  }
};

/// c = start + a b, where b is a panel: a few whole vectors wide, and packed row after row.
/// A row of a comes in `segments` runs of `depth` numbers, such as the taps of a convolution.
struct Product {
  /// Segment s of row i starts at table[s * a_stride + i] + table_offset. Without a table there is
  /// one segment, at a + i * a_stride.
  const float* const* table = nullptr;
  const float* a = nullptr;
  int64_t a_stride = 0;
  int64_t table_offset = 0;
  int64_t segments = 1;
  int64_t depth = 0;
  const float* b = nullptr;
  const float* start = nullptr;  ///< A bias, with a stride of 0, or c itself.
  int64_t start_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;

  // Fetched into L2 a line at a time while the multipliers are busy, as far as the time allows.
  Region next_weights;
  Region next_input;
  Region next_output;
};

constexpr int kMostPanelVectors = 4;
/// A multiple of the rows of every register tile.
constexpr int kStripRows = 24;

struct GemmKernels {
  using Multiply = void (*)(const Product&, int rows);
  int lanes = 1;
  int panel_vectors = 1;                                   ///< Of the widest panel.
  std::array<Multiply, kMostPanelVectors + 1> multiply{};  ///< By the panel's vectors.
  /// Does `rounds` rounds of independent multiply-adds in registers, and returns their FLOPs.
  double (*saturate)(int64_t rounds) = nullptr;
};

GemmKernels gemm_kernels(Isa isa);

}  // namespace besra::cpu
