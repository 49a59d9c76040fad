#include "backends/cpu/rewrites.hpp"

#include <cstring>

#include "backends/cpu/narrow/narrow.hpp"
#include "graph/rewrite.hpp"

namespace besra::cpu {
namespace {

ValueId reduce_runs_of_axes(Rewriter& rewriter, const Node& node, const op::Reduce& reduce) {
  if (reduce.axes.empty() || rewriter.source().type(node.output()).dtype != DType::kF32) {
    return kNoValue;
  }
  ValueId value = rewriter(node.inputs[0]);
  op::Reduce run{reduce.kind, {}};
  for (const int axis : reduce.axes) {
    if (!run.axes.empty() && run.axes.back() + 1 != axis) {
      value = rewriter.target().add(run, {value}, node.name);
      run.axes.clear();
    }
    run.axes.push_back(axis);
  }
  return rewriter.target().add(run, {value}, node.name);
}

/// The part of 1x1 `weights` that meets `count` input channels from `first` on.
Tensor weights_for_channels(const Tensor& weights, int64_t first, int64_t count) {
  const int64_t filters = weights.shape()[0];
  const Tensor part(DType::kF32, {filters, count, 1, 1});
  for (int64_t o = 0; o < filters; ++o) {
    std::memcpy(&part.values<float>()[o * count],
                &weights.values<float>()[o * weights.shape()[1] + first], count * sizeof(float));
  }
  return part;
}

/// conv(concat(upsample(a), b)) is upsample(conv(a)) + conv(b) for a 1x1 convolution, which takes
/// a's share of the work at the lower resolution. Every feature pyramid has the pattern.
ValueId convolve_before_upsampling(Rewriter& rewriter, const Node& node, const op::Conv& conv) {
  const Graph& source = rewriter.source();
  const Tensor& weights = source.constant(node.inputs[1]);
  const Node* concat = source.produced_by<op::Concat>(node.inputs[0]);
  if (conv.window != op::Window{} || conv.groups != 1 || conv.residual != op::Conv::kNoResidual ||
      conv.integers != op::Integers{} || !weights || concat == nullptr ||
      concat->as<op::Concat>()->axis != 3 || concat->inputs.size() != 2) {
    return kNoValue;
  }
  const int low = source.produced_by<op::Upsample>(concat->inputs[0]) != nullptr ? 0 : 1;
  const Node* upsample = source.produced_by<op::Upsample>(concat->inputs[low]);
  const std::array channels{source.shape(concat->inputs[0])[3], source.shape(concat->inputs[1])[3]};
  // Below this, writing and reading the partial sums costs more than the products saved.
  constexpr int64_t kLeastChannels = 32;
  if (upsample == nullptr || channels[low] < kLeastChannels || channels[1 - low] == 0) {
    return kNoValue;
  }

  Graph& target = rewriter.target();
  const auto weights_of = [&](int part) {
    return target.add_constant(weights_for_channels(weights, part * channels[0], channels[part]));
  };
  const ValueId no_bias = target.add_constant(Tensor(DType::kF32, {weights.shape()[0]}));
  const ValueId partial =
      target.add(op::Conv{}, {rewriter(upsample->inputs[0]), weights_of(low), no_bias}, node.name);
  const ValueId enlarged = target.add(upsample->op, {partial}, upsample->name);
  return target.add(
      op::Conv{.activation = conv.activation, .residual = op::Conv::kBeforeActivation},
      {rewriter(concat->inputs[1 - low]), weights_of(1 - low), rewriter(node.inputs[2]), enlarged},
      node.name);
}

op::Window centred_square(int radius) {
  return {.size = {2 * radius + 1, 2 * radius + 1},
          .pad_before = {radius, radius},
          .pad_after = {radius, radius}};
}

/// Half the side of a maximum over a centred square at a stride of 1; 0 for any other node.
int radius_of(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  if (pool == nullptr || pool->kind != op::Pool::kMax) return 0;
  const int radius = pool->window.size[0] / 2;
  return pool->window == centred_square(radius) ? radius : 0;
}

/// A spatial pyramid takes maxima of 5, 9 and 13 pixels, each a maximum of 5 over the one before.
ValueId pool_from_smaller_pool(Rewriter& rewriter, const Node& node) {
  const int radius = radius_of(node);
  const Node* smaller = nullptr;
  for (const Node* other = rewriter.source().nodes().data(); radius > 0 && other != &node;
       ++other) {
    if (other->inputs == node.inputs && radius_of(*other) < radius &&
        radius_of(*other) > (smaller != nullptr ? radius_of(*smaller) : 0)) {
      smaller = other;
    }
  }
  if (smaller == nullptr) return kNoValue;
  return rewriter.target().add(
      op::Pool{op::Pool::kMax, centred_square(radius - radius_of(*smaller))},
      {rewriter(smaller->output())}, node.name);
}

}  // namespace

Graph rewrite_for_cpu(const Graph& graph, const Machine& machine) {
  const Graph fused = with_integer_convolutions(graph, machine);
  return rewrite(fused, [](Rewriter& rewriter, const Node& node) {
    if (const auto* reduce = node.as<op::Reduce>())
      return reduce_runs_of_axes(rewriter, node, *reduce);
    if (const auto* conv = node.as<op::Conv>())
      return convolve_before_upsampling(rewriter, node, *conv);
    return pool_from_smaller_pool(rewriter, node);
  });
}

}  // namespace besra::cpu
