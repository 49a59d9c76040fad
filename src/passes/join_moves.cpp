#include "graph/rewrite.hpp"
#include "passes/passes.hpp"
#include "passes/strided_view.hpp"

namespace besra {
namespace {

/// Whether the moves take only a range of columns, which is the last axis of `shape`.
bool takes_columns(const Moves& moves, const Shape& shape) {
  const Shape& taken = moves.slice.shape;
  return moves.copies() == 1 && !shape.empty() && taken.back() == shape.back() &&
         taken.back() != moves.pieces.back() &&
         std::equal(taken.begin(), taken.end() - 1, moves.pieces.begin());
}

}  // namespace

Graph join_moves(const Graph& graph) {
  const std::vector<StridedView> views = find_views(graph);
  // How many copies the target makes on the way from each value's root.
  std::vector<int> copies(views.size());
  return simplify(rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const ValueId id = node.output();
    const StridedView& view = views[id];
    if (view.root == id) return kNoValue;
    for (const ValueId input : node.inputs) copies[id] = std::max(copies[id], copies[input]);
    if (node.as<op::Reshape>() == nullptr) ++copies[id];
    if (node.as<op::Slice>() != nullptr && copies[id] == 1) return kNoValue;

    const std::optional<Moves> moves = plan_moves(view, graph.type(view.root).size());
    if (!moves) return kNoValue;
    const Shape& shape = graph.shape(id);
    const bool is_view = takes_columns(*moves, shape);
    if (!is_view && moves->copies() >= copies[id]) return kNoValue;
    copies[id] = moves->copies();
    const MoveWriter write{rewriter.target(), node.name};
    const ValueId root = rewriter(view.root);
    return is_view ? write.columns(root, moves->pieces.back(), moves->slice.start.back(), shape)
                   : write.apply(*moves, root, shape);
  }));
}

}  // namespace besra
