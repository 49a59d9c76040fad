#pragma once

#include <functional>
#include <optional>
#include <span>

#include "graph/graph.hpp"

// An optimised graph says what is quantised with Quantize and Dequantize nodes around float ones,
// which every back end can run. One that has integer kernels fuses those nodes first.
namespace besra {

/// What a back end's integer kernels take.
struct IntegerRules {
  /// kI8 or kU8. Values of the other type change to this one, with their zero points.
  DType dtype = DType::kI8;
  /// Whether there is a kernel for a convolution with inputs of these types. It is asked as each of
  /// the input, the residual and the output in turn becomes 8-bit.
  std::function<bool(const op::Conv&, std::span<const TensorType>)> accepts;
};

/// Keeps values in 8 bits through slices, concatenations, maximum pools, upsampling, and reshapes
/// and transposes that keep the last axis.
Graph sink_dequantization(const Graph& graph, DType dtype);

/// After sink_dequantization(), moves Dequantize and Quantize nodes into the convolutions beside
/// them (op::Integers). Sums become integer ones where the weights are exactly 8-bit.
Graph fuse_quantization(const Graph& graph, const IntegerRules& rules);

/// The coding of a Quantize or Dequantize node, if that is 8-bit and constant, with one zero point
/// and positive scales that vary only along the last axis.
std::optional<op::Coding> coding_of(const Graph& graph, const Node& node);

/// A value that is Dequantize of `stored`.
struct Coded {
  ValueId stored = kNoValue;
  op::Coding coding;
};

std::optional<Coded> as_coded(const Graph& graph, ValueId id);

}  // namespace besra
