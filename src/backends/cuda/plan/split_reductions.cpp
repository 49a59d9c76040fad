#include "backends/cuda/plan/split_reductions.hpp"

#include "backends/cuda/plan/fusion.hpp"
#include "graph/rewrite.hpp"

namespace besra::cuda {
namespace {

constexpr int64_t kLeastSplitLength = 16384;
constexpr int64_t kMostSplitLines = 16;
constexpr int64_t kShortestPart = 1024;
/// Fewer than the lines at which generate_lines() gives each only one warp.
constexpr int64_t kMostParts = 240;
/// Up to here, one block sums some channels of a map in about the time of a further launch.
constexpr int64_t kLeastSplitPixels = 2048;
constexpr int64_t kFewestPixelsOfPart = 128;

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

/// Likewise for a mean over each channel of a map, as squeeze-excite takes.
int64_t pixel_parts_for(const Graph& graph, const Node& node) {
  if (node.op != Op(op::Reduce{op::Reduce::kMean, {1, 2}})) return 1;
  const TensorType& input = graph.type(node.inputs[0]);
  if (input.rank() != 4 || !is_float(input.dtype) || input.size() == 0) return 1;
  const int64_t pixels = input.shape[1] * input.shape[2];
  if (pixels < kLeastSplitPixels) return 1;
  int64_t parts = std::min(pixels / kFewestPixelsOfPart, kShortLine);
  while (pixels % parts != 0) --parts;
  return parts;
}

}  // namespace

Graph split_long_reductions(const Graph& graph) {
  const auto is_split = [&](const Node& node) {
    return parts_for(graph, node) > 1 || pixel_parts_for(graph, node) > 1;
  };
  if (std::ranges::none_of(graph.nodes(), is_split)) return graph;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!is_split(node)) return kNoValue;
    const auto add = [&](Op op, ValueId input) {
      return rewriter.target().add(std::move(op), {input}, node.name);
    };
    const op::Reduce::Kind kind = node.as<op::Reduce>()->kind;
    const TensorType& input = graph.type(node.inputs[0]);
    const int64_t results = graph.type(node.output()).size();
    const bool is_mean = kind == op::Reduce::kMean;
    const int64_t parts = is_mean ? pixel_parts_for(graph, node) : parts_for(graph, node);
    const int64_t part = input.size() / results / parts;
    const Shape shape =
        is_mean ? Shape{input.shape[0], parts, part, input.shape[3]} : Shape{results, parts, part};
    const ValueId cut = add(op::Reshape{shape}, rewriter(node.inputs[0]));
    const ValueId whole = add(op::Reduce{kind, {1}}, add(op::Reduce{kind, {2}}, cut));
    return add(op::Reshape{graph.shape(node.output())}, whole);
  });
}

}  // namespace besra::cuda
