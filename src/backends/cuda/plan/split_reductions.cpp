#include "backends/cuda/plan/split_reductions.hpp"

#include "graph/rewrite.hpp"

namespace besra::cuda {
namespace {

constexpr int64_t kLeastSplitLength = 16384;
constexpr int64_t kMostSplitLines = 16;
constexpr int64_t kShortestPart = 1024;
/// Fewer than the lines at which generate_lines() gives each only one warp.
constexpr int64_t kMostParts = 240;

/// The parts to cut each line into; 1 to leave the node as it is.
int64_t parts_for(const Graph& graph, const Node& node) {
  const auto* reduce = node.as<op::Reduce>();
  if (reduce == nullptr || (reduce->kind != op::Reduce::kMax && reduce->kind != op::Reduce::kMin) ||
      reduce->axes.empty()) {
    return 1;
  }
  const TensorType& input = graph.type(node.inputs[0]);
  const int64_t lines = graph.type(node.output()).size();
  const int64_t length = extent_between(input.shape, reduce->axes.front(), input.rank());
  const bool is_contiguous = lines * length == input.size();
  if (!is_contiguous || lines == 0 || lines > kMostSplitLines || length < kLeastSplitLength)
    return 1;
  int64_t parts = std::min(length / kShortestPart, kMostParts / lines);
  while (length % parts != 0) --parts;
  return parts;
}

}  // namespace

Graph split_long_reductions(const Graph& graph) {
  const auto is_split = [&](const Node& node) { return parts_for(graph, node) > 1; };
  if (std::ranges::none_of(graph.nodes(), is_split)) return graph;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const int64_t parts = parts_for(graph, node);
    if (parts == 1) return kNoValue;
    const auto add = [&](Op op, ValueId input) {
      return rewriter.target().add(std::move(op), {input}, node.name);
    };
    const op::Reduce::Kind kind = node.as<op::Reduce>()->kind;
    const int64_t lines = graph.type(node.output()).size();
    const int64_t part = graph.type(node.inputs[0]).size() / lines / parts;
    const ValueId cut = add(op::Reshape{{lines, parts, part}}, rewriter(node.inputs[0]));
    const ValueId whole = add(op::Reduce{kind, {1}}, add(op::Reduce{kind, {2}}, cut));
    return add(op::Reshape{graph.shape(node.output())}, whole);
  });
}

}  // namespace besra::cuda
