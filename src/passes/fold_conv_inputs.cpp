#include "core/limits.hpp"
#include "graph/rewrite.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

ValueId fold_padding(Rewriter& rewriter, const Node& node, op::Conv conv, Declined* declined) {
  const Node* producer = rewriter.source().produced_by<op::Pad>(node.inputs[0]);
  if (producer == nullptr) return kNoValue;
  const op::Pad& pad = *producer->as<op::Pad>();
  if (pad.value != 0 || pad.before[0] + pad.after[0] + pad.before[3] + pad.after[3] != 0) {
    return decline(
        declined, *producer,
        "not folded into the next convolution, which only pads rows and columns with zeros");
  }
  for (const int axis : {0, 1}) {
    const int64_t before = conv.window.pad_before[axis] + pad.before[axis + 1];
    const int64_t after = conv.window.pad_after[axis] + pad.after[axis + 1];
    if (before + after > limits::kInputSide) return kNoValue;
    conv.window.pad_before[axis] = static_cast<int>(before);
    conv.window.pad_after[axis] = static_cast<int>(after);
  }
  std::vector<ValueId> inputs = rewriter(node.inputs);
  inputs[0] = rewriter(producer->inputs[0]);
  return rewriter.target().add(conv, inputs, node.name);
}

/// A "Focus" layer: the four phases of every second pixel, joined along the channels.
struct Focus {
  ValueId image = kNoValue;
  std::vector<int> order{0, 1, 2, 3};  ///< Makes the image channels-last.
  std::vector<std::array<int64_t, 2>> phases;
};

std::optional<Focus> match_focus(const Graph& graph, ValueId id) {
  Focus focus;
  if (const Node* transpose = graph.produced_by<op::Transpose>(id)) {
    focus.order = transpose->as<op::Transpose>()->order;
    id = transpose->inputs[0];
  }
  const auto ordered = [&](const Shape& s) {
    return Shape{s[focus.order[0]], s[focus.order[1]], s[focus.order[2]], s[focus.order[3]]};
  };
  const Node* concat = graph.produced_by<op::Concat>(id);
  if (concat == nullptr || concat->as<op::Concat>()->axis != focus.order[3] ||
      concat->inputs.size() != 4) {
    return std::nullopt;
  }
  for (const ValueId part : concat->inputs) {
    const Node* node = graph.produced_by<op::Slice>(part);
    if (node == nullptr) return std::nullopt;
    if (focus.image == kNoValue) focus.image = node->inputs[0];
    const op::Slice& slice = *node->as<op::Slice>();
    const Shape shape = ordered(slice.shape);
    const Shape whole{shape[0], 2 * shape[1], 2 * shape[2], shape[3]};
    if (node->inputs[0] != focus.image || ordered(slice.step) != Shape{1, 2, 2, 1} ||
        ordered(graph.shape(focus.image)) != whole) {
      return std::nullopt;
    }
    focus.phases.push_back({slice.start[focus.order[1]], slice.start[focus.order[2]]});
  }
  return focus;
}

/// A convolution over a Focus is one over the image, with everything about its window doubled.
ValueId fold_focus(Rewriter& rewriter, const Node& node, op::Conv conv, Declined* declined) {
  const Graph& graph = rewriter.source();
  const auto focus = match_focus(graph, node.inputs[0]);
  const Tensor& weights = graph.constant(node.inputs[1]);
  if (!focus) return kNoValue;
  if (!weights || conv.groups != 1 || conv.window.dilation != std::array{1, 1}) {
    return decline(
        declined, node,
        "the Focus layer before it stays: it has groups, a dilation or computed weights");
  }
  const int64_t channels = graph.shape(focus->image)[focus->order[3]];
  const auto [height, width] = conv.window.size;
  for (auto* pair :
       {&conv.window.size, &conv.window.stride, &conv.window.pad_before, &conv.window.pad_after}) {
    for (int& extent : *pair) {
      if (extent > limits::kInputSide) return kNoValue;
      extent *= 2;
    }
  }

  const Tensor spread(DType::kF32, {weights.shape()[0], channels, 2 * height, 2 * width});
  const float* from = weights.values<float>().data();
  const auto to = spread.values<float>();
  for (int64_t filter = 0; filter < weights.shape()[0]; ++filter) {
    for (const auto& [dy, dx] : focus->phases) {
      for (int64_t row = 0; row < channels * height; ++row) {
        const int64_t start = (2 * (filter * channels * height + row) + dy) * 2 * width + dx;
        for (int64_t x = 0; x < width; ++x) to[start + 2 * x] += *from++;
      }
    }
  }
  std::vector<ValueId> inputs = rewriter(node.inputs);
  inputs[0] =
      rewriter.target().add(op::Transpose{focus->order}, {rewriter(focus->image)}, node.name);
  inputs[1] = rewriter.target().add_constant(spread);
  return rewriter.target().add(conv, inputs, node.name);
}

}  // namespace

Graph fold_conv_inputs(const Graph& graph, Declined* declined) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* conv = node.as<op::Conv>();
    if (conv == nullptr) return kNoValue;
    const ValueId padded = fold_padding(rewriter, node, *conv, declined);
    return padded != kNoValue ? padded : fold_focus(rewriter, node, *conv, declined);
  });
}

}  // namespace besra
