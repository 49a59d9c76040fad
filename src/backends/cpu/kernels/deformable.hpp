#pragma once

#include <cstdint>

#include "core/isa.hpp"

namespace besra::cpu {

using std::int64_t;

/// For each point of each head, in the order of the weights, and padded to whole vectors.
struct PointLevels {
  const float* widths = nullptr;
  const float* heights = nullptr;
  const std::int32_t* first_pixels = nullptr;
};

/// One query of deformable attention.
struct DeformableQuery {
  int64_t heads = 0;
  int64_t points = 0;  ///< Of a head.
  int64_t depth = 0;
  PointLevels levels;
  const float* values = nullptr;
  const float* places = nullptr;
  const float* weights = nullptr;
  float* out = nullptr;
  /// Scratch memory, each for four corners of all points, padded to whole vectors.
  std::int32_t* corner_pixels = nullptr;
  float* corner_weights = nullptr;
};

using DeformableKernel = void (*)(const DeformableQuery&);

DeformableKernel deformable_kernel(Isa isa);

}  // namespace besra::cpu
