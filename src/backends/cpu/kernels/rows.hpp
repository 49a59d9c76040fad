#pragma once

#include <array>

#include "core/isa.hpp"
#include "graph/ops.hpp"

namespace besra::cpu {

/// A rectangle of elements in an output and up to three inputs. Strides count elements.
struct Block {
  struct Operand {
    void* data = nullptr;
    int64_t row_stride = 0;
    int64_t column_stride = 0;

    template <class T>
    T* row(int64_t index) const {
      return static_cast<T*>(data) + index * row_stride;
    }
  };

  int64_t rows = 0;
  int64_t columns = 0;
  Operand out;
  std::array<Operand, 3> in;
};

/// A float array seen as [outer, length, inner], of which the first `columns` of inner are wanted.
struct Lines {
  int64_t outer = 0;
  int64_t length = 0;
  int64_t inner = 0;
  int64_t columns = 0;
  const float* in = nullptr;
  float* out = nullptr;
};

struct RowKernels {
  using BlockKernel = void (*)(const Block&);
  using LinesKernel = void (*)(const Lines&);

  // These move elements of four bytes, and write contiguous rows.
  BlockKernel copy = nullptr;       ///< The input's column stride is 0 or 1.
  BlockKernel transpose = nullptr;  ///< The input's row stride is 1.

  /// Null for a kind without a kernel. The column strides are 1, or 0 in one input.
  BlockKernel (*binary)(op::Binary::Kind) = nullptr;
  /// For contiguous rows of i8 or u8, with one scale and zero point a row.
  BlockKernel (*quantize)(DType) = nullptr;
  BlockKernel (*dequantize)(DType) = nullptr;

  LinesKernel (*reduce)(op::Reduce::Kind) = nullptr;
  LinesKernel softmax = nullptr;
  /// With an inner of 1.
  void (*layer_norm)(const Lines&, const float* scale, const float* bias, float epsilon) = nullptr;
  /// out = the sum over `count` terms of weights[t] in[rows[t] * length + ...].
  void (*blend)(const float* in, const std::int32_t* rows, const float* weights, int64_t count,
                int64_t length, float* out) = nullptr;
};

RowKernels row_kernels(Isa isa);

}  // namespace besra::cpu
