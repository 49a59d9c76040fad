#pragma once

#include <cstdint>
#include <span>

#include "besra/detection.hpp"
#include "core/isa.hpp"

namespace besra::cpu {

/// Boxes stored as four arrays, of x1, y1, x2 and y2, each `stride` after the one before.
struct BoxColumns {
  /// Each array has room for this many floats after its last box.
  static constexpr std::int64_t kPadding = 16;

  float* data = nullptr;
  std::int64_t stride = 0;
  std::int64_t count = 0;

  Box operator[](std::int64_t i) const {
    return {data[i], data[stride + i], data[2 * stride + i], data[3 * stride + i]};
  }
  void push_back(const Box& box) {
    float* at = data + count++;
    at[0] = box.x1;
    at[stride] = box.y1;
    at[2 * stride] = box.x2;
    at[3 * stride] = box.y2;
  }
};

/// A row or a column of a map, by its offset in floats, and its weight in one bin of a RoiAlign.
struct BinTap {
  std::int64_t offset = 0;
  float weight = 0;
};

struct BoxKernels {
  /// The first of `boxes` from `first` on that may overlap `box`; their count or more if none does.
  std::int64_t (*find_overlapping)(const BoxColumns& boxes, std::int64_t first,
                                   const Box& box) = nullptr;
  /// out = the sum of the pixels where `rows` and `columns` cross, times the weights of both.
  void (*pool_bin)(const float* map, std::span<const BinTap> rows, std::span<const BinTap> columns,
                   std::int64_t channels, float* out) = nullptr;
};

BoxKernels box_kernels(Isa isa);

}  // namespace besra::cpu
