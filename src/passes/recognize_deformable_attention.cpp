// Multi-scale deformable attention is written as sum(concat(GridSample of each level) weights),
// with the heads in the batch. As for attention, the new node gets explicit moves that cancel
// later.
#include "graph/rewrite.hpp"
#include "passes/passes.hpp"
#include "passes/strided_view.hpp"

namespace besra {
namespace {

/// The GridSamples behind the terms of a sum. Each gives [matrix, query, point, channel].
struct Samples {
  std::vector<const Node*> levels;
  int64_t points = 0;
  /// The modes before and after the summed axis, in a dense [matrix, query, channel].
  Modes outer;
  Modes inner;
};

/// Adds a level, whose samples `view` arranges as [outer, point, inner].
bool add_level(const Graph& graph, const StridedView& view, const Shape& shape, Samples& samples) {
  const Node* sample = graph.producer(view.root);
  if (sample == nullptr || sample->op != Op(op::GridSample{})) return false;
  const Shape& sampled = graph.shape(view.root);
  const std::optional<Moves> moves = plan_moves(view, element_count(sampled));
  auto axes = split_by_axes(view.modes, shape);
  if (!moves || moves->slice.shape != moves->pieces || moves->narrow != moves->wide || !axes ||
      (*axes)[1] != coalesced({{sampled[2], sampled[3]}})) {
    return false;
  }
  for (const int axis : {0, 2}) {
    for (Mode& mode : (*axes)[axis]) {
      if (mode.stride >= sampled[3]) mode.stride /= sampled[2];
    }
    (*axes)[axis] = coalesced((*axes)[axis]);
  }
  if (samples.levels.empty()) {
    samples.outer = (*axes)[0];
    samples.inner = (*axes)[2];
  }
  samples.levels.push_back(sample);
  samples.points += sampled[2];
  Shape expected = graph.shape(samples.levels[0]->output());
  expected[2] = sampled[2];
  return sampled == expected && samples.outer == (*axes)[0] && samples.inner == (*axes)[2];
}

std::optional<Samples> match_samples(const Graph& graph, const std::vector<StridedView>& views,
                                     ValueId id, int axis) {
  const Shape& shape = graph.shape(id);
  const int64_t outer = extent_between(shape, 0, axis);
  const int64_t inner = extent_between(shape, axis + 1, static_cast<int>(shape.size()));
  std::vector<ValueId> parts{id};
  const ValueId root = views[id].root;
  if (const Node* concat = graph.produced_by<op::Concat>(root)) {
    const int64_t before = extent_between(graph.shape(root), 0, concat->as<op::Concat>()->axis);
    if (views[id] != whole_view(graph, root) || before != outer) return std::nullopt;
    parts = concat->inputs;
  }
  Samples samples;
  for (const ValueId part : parts) {
    const int64_t size = graph.type(part).size();
    if (size == 0 || size % (outer * inner) != 0 ||
        !add_level(graph, views[part], {outer, size / (outer * inner), inner}, samples)) {
      return std::nullopt;
    }
  }
  return samples;
}

class DeformableRule {
 public:
  explicit DeformableRule(const Graph& graph)
      : graph_(graph), views_(find_views(graph)), layouts_(find_layouts(graph)) {}

  ValueId operator()(Rewriter& rewriter, const Node& node) const {
    const auto* sum = node.as<op::Reduce>();
    if (sum == nullptr || sum->kind != op::Reduce::kSum || sum->axes.size() != 1) return kNoValue;
    const ValueId terms = node.inputs[0];
    const Node* product = graph_.producer(terms);
    if (product == nullptr || product->op != Op(op::Binary{op::Binary::kMul}) ||
        rewriter.uses(terms) != 1 || graph_.type(terms).size() == 0) {
      return kNoValue;
    }
    for (const int side : {0, 1}) {
      const ValueId sampled = product->inputs[side];
      if (graph_.shape(sampled) != graph_.shape(terms) || rewriter.uses(sampled) != 1) continue;
      if (const auto samples = match_samples(graph_, views_, sampled, sum->axes[0])) {
        return replace(rewriter, node, *samples, product->inputs[1 - side]);
      }
    }
    return kNoValue;
  }

 private:
  int64_t heads_of(const Node& sample) const {
    const Shape& map = graph_.shape(sample.inputs[0]);
    const Shape& grid = graph_.shape(sample.inputs[1]);
    return std::max(
        count_heads(graph_, layouts_[sample.inputs[0]], map[0], map[1] * map[2], map[3], false),
        count_heads(graph_, layouts_[sample.inputs[1]], grid[0], grid[1], grid[2] * 2, false));
  }

  ValueId replace(Rewriter& rewriter, const Node& node, const Samples& samples,
                  ValueId weights) const {
    const Shape& sampled = graph_.shape(samples.levels[0]->output());
    const int64_t heads = heads_of(*samples.levels[0]);
    const int64_t images = sampled[0] / heads;
    const int64_t queries = sampled[1];
    const int64_t depth = sampled[3];
    const int64_t size = sampled[0] * queries * depth;

    // The weights for each term, in the order [point, image, head, query, channel].
    auto spread = moved_view(whole_view(graph_, weights), graph_.shape(weights),
                             op::Expand{graph_.shape(node.inputs[0])});
    const Modes terms = joined({samples.outer, {{samples.points, size}}, samples.inner});
    if (spread) spread = in_root_order(*spread, terms);
    if (!spread) return kNoValue;
    const auto axes = split_by_axes(spread->modes, {samples.points, images, heads, queries, depth});
    if (!axes || varies(axes->back())) return kNoValue;
    spread->modes = joined(permuted(*axes, {1, 3, 2, 0}));
    const auto to_weights = plan_moves(*spread, graph_.type(weights).size());
    const auto to_result = plan_moves({.modes = joined({samples.outer, samples.inner})}, size);
    if (!to_weights || !to_result) return kNoValue;

    const MoveWriter write{rewriter.target(), node.name};
    const AxisOrder swap{0, 2, 1, 3};
    op::DeformableAttention attention;
    std::vector<ValueId> maps;
    std::vector<ValueId> grids;
    for (const Node* level : samples.levels) {
      const Shape& map = graph_.shape(level->inputs[0]);
      const int64_t points = graph_.shape(level->inputs[1])[2];
      attention.levels.push_back(
          {static_cast<int>(map[1]), static_cast<int>(map[2]), static_cast<int>(points)});
      const int64_t pixels = map[1] * map[2];
      maps.push_back(write.reshape(
          write.transpose(rewriter(level->inputs[0]), {images, heads, pixels, depth}, swap),
          {images, pixels, heads * depth}));
      grids.push_back(write.transpose(rewriter(level->inputs[1]),
                                      {images, heads, queries, points, 2}, {0, 2, 1, 3, 4}));
    }
    const auto concat = [&](int axis, const std::vector<ValueId>& parts) {
      return parts.size() == 1 ? parts[0] : write.add(op::Concat{axis}, parts);
    };
    const ValueId rows = write.add(
        attention,
        {concat(1, maps), concat(3, grids),
         write.apply(*to_weights, rewriter(weights), {images, queries, heads, samples.points})});
    return write.apply(*to_result, write.transpose(rows, {images, queries, heads, depth}, swap),
                       graph_.shape(node.output()));
  }

  const Graph& graph_;
  std::vector<StridedView> views_;
  std::vector<StridedView> layouts_;
};

}  // namespace

Graph recognize_deformable_attention(const Graph& graph) {
  return rewrite(graph, DeformableRule(graph));
}

}  // namespace besra
