#include "backends/cuda/plan/patches.hpp"

#include "backends/cuda/plan/fusion.hpp"
#include "graph/rewrite.hpp"

namespace besra::cuda {
namespace {

/// The kernels gather smaller windows about as fast as a copy would.
constexpr int64_t kLeastPatchPixels = 36;
constexpr int64_t kAlignedHalves = 8;

bool embeds_patches(const Graph& graph, const Node& node) {
  if (!is_tuned_conv(graph, node)) return false;
  const op::Conv& conv = *node.as<op::Conv>();
  const std::array<int, 2>& size = conv.window.size;
  return conv.groups == 1 && conv.window == op::Window{.size = size, .stride = size} &&
         int64_t{size[0]} * size[1] >= kLeastPatchPixels && graph.type(node.output()).size() > 0;
}

}  // namespace

Graph multiply_patches_as_rows(const Graph& graph) {
  const auto is_changed = [&](const Node& node) { return embeds_patches(graph, node); };
  if (std::ranges::none_of(graph.nodes(), is_changed)) return graph;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!is_changed(node)) return kNoValue;
    op::Conv conv = *node.as<op::Conv>();
    const auto [height, width] = conv.window.size;
    const Shape& grid = graph.shape(node.output());
    const int64_t channels = graph.shape(node.inputs[0])[3];
    const int64_t depth = channels * height * width;

    Graph& target = rewriter.target();
    std::vector<ValueId> inputs = rewriter(node.inputs);
    const auto move = [&](Op op) { inputs[0] = target.add(std::move(op), {inputs[0]}, node.name); };
    move(op::Slice{
        Shape(4, 0), Shape(4, 1), {grid[0], grid[1] * height, grid[2] * width, channels}});
    move(op::Reshape{{grid[0], grid[1], height, grid[2], width, channels}});
    move(op::Transpose{{0, 1, 3, 5, 2, 4}});
    move(op::Reshape{{grid[0], grid[1], grid[2], depth}});
    // The rows of a reshaped value cannot be padded to the alignment that the fast kernels need.
    if (depth % kAlignedHalves != 0) move(op::Expand{target.shape(inputs[0])});
    inputs[1] =
        target.add_constant(graph.constant(node.inputs[1]).reshaped({grid[3], depth, 1, 1}));
    conv.window = {};
    return target.add(conv, inputs, node.name);
  });
}

}  // namespace besra::cuda
