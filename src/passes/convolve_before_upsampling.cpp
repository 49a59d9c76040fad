#include <cstring>

#include "graph/rewrite.hpp"
#include "passes/optional_passes.hpp"

namespace besra {
namespace {

/// Below this, writing and reading the partial sums costs more than the products saved.
constexpr int64_t kLeastUpsampledChannels = 32;

/// The part of 1x1 `weights` that meets `count` input channels from `first` on.
Tensor weights_for_channels(const Tensor& weights, int64_t first, int64_t count) {
  const Shape& shape = weights.shape();
  const Tensor part(weights.dtype(), {shape[0], count, 1, 1});
  const auto size = static_cast<int64_t>(size_of(weights.dtype()));
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    std::memcpy(static_cast<std::byte*>(part.data()) + filter * count * size,
                static_cast<const std::byte*>(weights.data()) + (filter * shape[1] + first) * size,
                count * size);
  }
  return part;
}

ValueId split_by_resolution(Rewriter& rewriter, const Node& node, const ConvFilter& runs_well) {
  const Graph& source = rewriter.source();
  const op::Conv& conv = *node.as<op::Conv>();
  const Tensor& weights = source.constant(node.inputs[1]);
  const Node* concat = source.produced_by<op::Concat>(node.inputs[0]);
  if (conv.window != op::Window{} || conv.groups != 1 || conv.residual != op::Conv::kNoResidual ||
      !weights || concat == nullptr || concat->as<op::Concat>()->axis != 3 ||
      concat->inputs.size() != 2) {
    return kNoValue;
  }
  const int low = source.produced_by<op::Upsample>(concat->inputs[0]) != nullptr ? 0 : 1;
  const Node* upsample = source.produced_by<op::Upsample>(concat->inputs[low]);
  const std::array channels{source.shape(concat->inputs[0])[3], source.shape(concat->inputs[1])[3]};
  if (upsample == nullptr || channels[low] < kLeastUpsampledChannels || channels[1 - low] == 0 ||
      source.constant(concat->inputs[1 - low])) {
    return kNoValue;
  }
  const op::Conv coarse{
      .integers = {.input_zero = conv.integers.input_zero, .sum_scales = conv.integers.sum_scales}};
  op::Conv fine = conv;
  fine.residual = op::Conv::kBeforeActivation;
  const int64_t filters = weights.shape()[0];
  if (!runs_well(coarse, {filters, channels[low], 1, 1}) ||
      !runs_well(fine, {filters, channels[1 - low], 1, 1})) {
    return kNoValue;
  }

  Graph& target = rewriter.target();
  const auto weights_of = [&](int part) {
    return target.add_constant(weights_for_channels(weights, part * channels[0], channels[part]));
  };
  const ValueId no_bias = target.add_constant(Tensor(DType::kF32, {filters}));
  const ValueId partial =
      target.add(coarse, {rewriter(upsample->inputs[0]), weights_of(low), no_bias}, node.name);
  const ValueId enlarged = target.add(upsample->op, {partial}, upsample->name);
  return target.add(
      fine,
      {rewriter(concat->inputs[1 - low]), weights_of(1 - low), rewriter(node.inputs[2]), enlarged},
      node.name);
}

}  // namespace

Graph convolve_before_upsampling(const Graph& graph, const ConvFilter& runs_well) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    return node.as<op::Conv>() != nullptr ? split_by_resolution(rewriter, node, runs_well)
                                          : kNoValue;
  });
}

}  // namespace besra
