#pragma once

#include "backends/cpu/narrow/dot.hpp"
#include "besra/tensor.hpp"

namespace besra::cpu {

/// Rows to convert. Strides are in elements.
struct Conversion {
  int64_t rows = 0;
  int64_t columns = 0;
  const void* in = nullptr;
  int64_t in_stride = 0;
  void* out = nullptr;
  int64_t out_stride = 0;
  const float* scales = nullptr;  ///< One for each column, as are the biases.
  const float* biases = nullptr;
  int zero = 0;
};

/// The maximum of some rows and columns of 8-bit pixels. Distances are in bytes.
struct ByteWindow {
  const void* in = nullptr;
  int64_t rows = 0;
  int64_t row_step = 0;
  int64_t columns = 0;
  int64_t column_step = 0;
  int64_t channels = 0;
  void* out = nullptr;
};

using Convert = void (*)(const Conversion&);

/// The vector code around the products, for one instruction set and one of u8 and i8.
struct Conversions {
  Convert quantize;          ///< round(x / scale) + zero, saturated.
  Convert quantize_quickly;  ///< The same, given the scales' reciprocals.
  Convert dequantize;        ///< (q - zero) scale.
  Convert scale_integers;    ///< An i32 times its scale, plus its bias. It may work in place...
  Convert scale_floats;      ///< ...as may this.
  /// By DotKernel::Operand: from 8 bits, or to kBf16 from f32.
  std::array<Convert, 5> to_operand;
  void (*maximum)(const ByteWindow&);
  /// Multiplies lane by lane: a segment is a tap, with one vector of a and one of b.
  DotKernel depthwise;
};

Conversions conversions(Isa isa, DType dtype);

}  // namespace besra::cpu
