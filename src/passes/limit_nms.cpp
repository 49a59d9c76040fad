// torchvision exports an NMS without a limit, and then keeps its first K boxes. With K as its limit
// the NMS can stop there. Two analyses, from the outputs back, show that no more is read.
#include <limits>

#include "graph/rewrite.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

/// How many of an input's first elements, in row-major order, the output's first `count` are made
/// from. It may be too high.
int64_t elements_read(const Graph& graph, const Node& node, int input, int64_t count) {
  const Shape& in = graph.shape(node.inputs[input]);
  const Shape& out = graph.shape(node.output());
  const auto inner = [](const Shape& shape, int axis) {
    return extent_between(shape, axis, static_cast<int>(shape.size()));
  };
  if (node.outputs.size() > 1) return kUnbounded;
  if (count == 0) return 0;
  if (node.as<op::Reshape>() != nullptr || node.as<op::Pad>() != nullptr) return count;
  if (node.as<op::Unary>() != nullptr || node.as<op::Cast>() != nullptr ||
      node.as<op::Binary>() != nullptr || node.as<op::Select>() != nullptr) {
    return in == out ? count : kUnbounded;
  }
  if (const auto* concat = node.as<op::Concat>()) {
    return ceil_div(count, inner(out, concat->axis)) * inner(in, concat->axis);
  }
  if (const auto* gather = node.as<op::Gather>()) {
    if (input == 0) return ceil_div(count, inner(out, gather->axis)) * inner(in, gather->axis);
    return ceil_div(count, inner(graph.shape(node.inputs[0]), gather->axis + 1));
  }
  const auto* slice = node.as<op::Slice>();
  if (slice == nullptr || std::ranges::any_of(slice->step, [](int64_t step) { return step < 0; })) {
    return kUnbounded;
  }
  // A forward slice keeps the order, so its last element comes from furthest in.
  int64_t last = 0;
  for (int axis = 0; axis < std::ssize(in); ++axis) {
    const int64_t position = (count - 1) / inner(out, axis + 1) % out[axis];
    last = last * in[axis] + slice->start[axis] + position * slice->step[axis];
  }
  return last + 1;
}

/// A number at which an i64 input could be capped without a change to the results, if that is so of
/// the output at `cap`.
int64_t harmless_cap(const Graph& graph, const Node& node, int input, int64_t cap) {
  using enum op::Binary::Kind;
  if (graph.type(node.inputs[input]).dtype != DType::kI64) return kUnbounded;
  if (node.as<op::Reshape>() != nullptr || node.as<op::Select>() != nullptr) return cap;
  const auto* binary = node.as<op::Binary>();
  if (binary == nullptr) return kUnbounded;
  const Tensor& other = graph.constant(node.inputs[1 - input]);
  const int64_t bound = other && other.size() == 1 ? other.values<int64_t>()[0] : kUnbounded;
  if (binary->kind == kMin) return std::min(cap, bound);
  if (binary->kind == kMax) return cap;
  return binary->kind >= kEqual && bound < kUnbounded ? bound + 1 : kUnbounded;
}

}  // namespace

Graph limit_nms(const Graph& graph) {
  std::vector<int64_t> elements(graph.values().size());
  std::vector<int64_t> caps(graph.values().size());
  for (const ValueId id : graph.outputs()) {
    elements[id] = graph.type(id).size();
    caps[id] = kUnbounded;
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    for (int input = 0; input < std::ssize(node->inputs); ++input) {
      const ValueId id = node->inputs[input];
      const int64_t read = elements_read(graph, *node, input, elements[node->output()]);
      elements[id] = std::max(elements[id], std::min(read, graph.type(id).size()));
      caps[id] = std::max(caps[id], harmless_cap(graph, *node, input, caps[node->output()]));
    }
  }

  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const auto* nms = node.as<op::Nms>();
    const int64_t limit =
        nms == nullptr ? 0
                       : std::max({elements[node.outputs[0]], caps[node.outputs[1]], int64_t{1}});
    if (nms == nullptr || limit >= nms->limit) {
      rewriter.copy(node);
      continue;
    }
    Graph& target = rewriter.target();
    const ValueId places =
        target.add(op::Nms{nms->score, nms->iou, limit}, rewriter(node.inputs), node.name);
    const op::Pad as_before{{0, 0, 0}, {0, 0, nms->limit - limit}};
    rewriter.bind(node.outputs[0], target.add(as_before, {places}, node.name));
    rewriter.bind(node.outputs[1], places + 1);
  }
  return std::move(rewriter).finish();
}

}  // namespace besra
