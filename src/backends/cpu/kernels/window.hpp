#pragma once

#include "core/isa.hpp"
#include "graph/ops.hpp"

namespace besra::cpu {

/// Some neighbouring output pixels of a window that treats each channel apart, all with the same
/// taps inside the image.
struct WindowRun {
  int64_t pixels = 0;
  int64_t channels = 0;
  int64_t tap_rows = 0;
  int64_t tap_columns = 0;

  const float* in = nullptr;  ///< At the first pixel's first tap.
  int64_t pixel_stride = 0;
  int64_t tap_row_stride = 0;
  int64_t tap_column_stride = 0;

  /// At the first tap. Weights and biases are padded to whole vectors.
  const float* weights = nullptr;
  int64_t weight_row_stride = 0;
  int64_t weight_column_stride = 0;
  const float* bias = nullptr;
  float scale = 1;  ///< Of a sum.

  float* out = nullptr;
  int64_t out_stride = 0;
};

struct WindowKernels {
  using Kernel = void (*)(const WindowRun&);
  Kernel depthwise = nullptr;
  Kernel maximum = nullptr;
  Kernel sum = nullptr;
};

WindowKernels window_kernels(Isa isa);

}  // namespace besra::cpu
