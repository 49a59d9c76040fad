#pragma once

#include <array>
#include <cstdint>

#include "core/isa.hpp"

// The kernels of large linear layers, which take fewer multiplications than a plain product.
// linear/layer.hpp says how.
namespace besra::cpu {

using std::int64_t;

/// The depth of a product is a multiple of the first, and at most the second.
constexpr int64_t kDepthStep = 16;
constexpr int64_t kDeepestProduct = 192;
/// Between packed rows. An odd number of cache lines spreads them over all sets of the cache.
constexpr int64_t kPackedRowStride = kDeepestProduct + 16;
constexpr int kLinearPanelVectors = 3;
/// Has room for both halves of a panel.
constexpr int64_t linear_sums_stride(int64_t lanes) { return lanes * 2 * kLinearPanelVectors; }
/// Winograd's inner product pairs the first two of each group of this many terms.
constexpr int64_t kPairingPeriod = 4;

/// Rows of memory that are prefetched a cache line at a time while the multipliers are busy.
struct Prefetch {
  const char* next = nullptr;
  const char* row_end = nullptr;
  int64_t row_bytes = 0;
  int64_t stride_bytes = 0;
  int64_t later_rows = 0;

  static Prefetch of(const float* start, int64_t rows, int64_t columns, int64_t stride) {
    if (rows <= 0 || columns <= 0) return {};
    constexpr int64_t kBytes = sizeof(float);
    const auto* first = reinterpret_cast<const char*>(start);
    return {first, first + columns * kBytes, columns * kBytes, stride * kBytes, rows - 1};
  }
};

/// What a product does on the side for those that follow it.
struct Lookahead {
  Prefetch weights;
  Prefetch output;
  Prefetch input;  ///< Waits for the output's.

  /// out = x + y or x - y, on `count` numbers. The product finishes this.
  struct Sum {
    const float* x = nullptr;
    const float* y = nullptr;
    float* out = nullptr;
    int64_t count = 0;
    bool subtracts = false;
  };
  Sum sum;
};

/// The product of packed rows and a panel, which is added to one or two blocks of sums.
struct LinearProduct {
  struct Target {
    float* sums = nullptr;  ///< Null where there is no second one.
    bool is_new = false;    ///< Whether the sums start from zero.
    float sign = 1;
    const float* row_scales = nullptr;
  };

  const float* a = nullptr;
  int64_t rows = 0;  ///< Whole tiles.
  int64_t depth = 0;
  const float* b = nullptr;
  /// For Winograd's inner product: the negated sums of the products of pairs.
  const float* row_offsets = nullptr;
  const float* column_offsets = nullptr;
  std::array<Target, 2> targets;
};

/// For each row: x = mean + scale * (the packed row, which is (x - mean) * multiplier), but for a
/// layer norm's division. A row that is not finite is packed as zeros, and its scale is NaN.
struct RowScaling {
  float* means = nullptr;
  float* multipliers = nullptr;
  float* scales = nullptr;

  RowScaling from(int64_t row) const { return {means + row, multipliers + row, scales + row}; }
};

struct MatrixRows {
  const float* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// Some rows to pack as the left operands of a plain product, or of Strassen's seven.
struct RowPacking {
  MatrixRows in;           ///< For Strassen's, those of the upper half.
  int64_t lower_half = 0;  ///< How many rows further down their partners are.
  RowScaling scaling;
  int64_t depth = 0;
  float* out = nullptr;
  float* row_offsets = nullptr;
  int64_t operand_rows = 0;  ///< From one operand to the next.
};

struct LinearKernels {
  bool pairs = false;  ///< Whether products are Winograd's inner products.
  int lanes = 1;
  int tile_rows = 1;
  /// By the panel's vectors.
  std::array<void (*)(const LinearProduct&, Lookahead&), kLinearPanelVectors + 1> multiply{};
  /// Scales each row to a mean magnitude of 1.
  void (*measure)(const MatrixRows&, const RowScaling&) = nullptr;
  /// Scales each row to a variance of 1, as a layer norm does.
  void (*measure_moments)(const MatrixRows&, float epsilon, const RowScaling&) = nullptr;
  void (*pack)(const RowPacking&) = nullptr;
  void (*pack_strassen)(const RowPacking&) = nullptr;
};

/// Only AVX-512 has the registers for `pairs`, so other sets ignore it.
LinearKernels linear_kernels(Isa isa, bool pairs);

}  // namespace besra::cpu
