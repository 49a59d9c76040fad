#pragma once

#include "backends/cpu/kernels/unary.hpp"
#include "backends/cpu/narrow/conversions.hpp"
#include "backends/cpu/step.hpp"

// The steps that compute in 8-bit integers or in BF16.
namespace besra::cpu {

/// Fuses the graph's Quantize and Dequantize nodes, if the machine has an integer kernel.
Graph with_integer_convolutions(const Graph& graph, const Machine& machine);

/// Empty where the FP32 kernels are to run.
Step make_narrow_conv(const StepContext& context);
/// A maximum of 8-bit pixels.
Step make_narrow_pool(const StepContext& context);
/// Quantize or Dequantize with a scale for each channel; empty for any other.
Step make_channel_coding(const StepContext& context);

/// The end of a convolution whose residual or output is 8-bit.
class CodedEpilogue {
 public:
  explicit CodedEpilogue(const StepContext& context);

  /// Takes `block`'s sums, which start at the output's `pixel` and `channel`.
  void finish(const Frame& frame, UnaryBlock block, int64_t pixel, int64_t channel) const;

 private:
  void finish_piece(const Frame& frame, UnaryBlock block, int64_t pixel, int64_t channel) const;

  op::Conv conv_;
  UnaryKernel activate_;
  Convert dequantize_;
  Convert quantize_;
  std::vector<float> reciprocals_;
  int64_t residual_stride_;
  int64_t out_stride_;
};

}  // namespace besra::cpu
