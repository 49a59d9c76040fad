#include "formats/transformers/blocks/query_selection.hpp"

#include "formats/transformers/blocks/positions.hpp"

namespace besra::transformers {

Value all_cells(Layers& net, const std::vector<Features>& levels) {
  net.set_scope("memory");
  std::vector<Value> cells;
  cells.reserve(levels.size());
  for (const Features& level : levels) cells.push_back(net.to_tokens(level));
  return net.concat(cells, 1);
}

Anchors add_anchors(Layers& net, const std::vector<Features>& levels, const Value& pixel_mask) {
  std::vector<Value> boxes;
  float side = 0.05F;
  for (const Features& level : levels) {
    const Value mask = cells_on_picture(net, level.value, pixel_mask);
    net.set_scope("anchors");
    const Value centres =
        net.add("Gather", {cell_places(net, mask, 0.5F), net.ints({1, 0})}, {{"axis", int64_t{2}}});
    // A cell of the padding gets the size 0, which is not valid.
    const Value sizes = net.product(net.reshape(mask, {0, -1, 1}), net.floats({side, side}, {2}));
    boxes.push_back(net.concat({centres, sizes}, 2));
    side *= 2;
  }
  const Value all = net.concat(boxes, 1);
  const auto over_box = [&](const char* reduction) {
    return net.add(reduction, {all}, {{"axes", Ints{2}}});
  };
  const Value above = net.add("Greater", {over_box("ReduceMin"), net.scalar(0.01F)});
  const Value below = net.add("Less", {over_box("ReduceMax"), net.scalar(0.99F)});
  return {all, net.add("And", {above, below})};
}

Value anchor_logits(Layers& net, const Anchors& anchors) {
  // As good as infinity, and within the range of FP16.
  return net.add("Where", {anchors.valid, net.inverse_sigmoid(anchors.boxes), net.scalar(1e4F)});
}

SelectedQueries select_cells(Layers& net, const Value& memory, const Value& anchors,
                             const SelectionDesign& design) {
  const int64_t width = design.width;
  const Value cells = net.layer_norm(net.linear(memory, design.projection, width, width),
                                     design.norm, width, design.epsilon);
  const Value logits = net.linear(cells, design.class_head, width, design.classes);
  Value scores = net.add("ReduceMax", {logits}, {{"axes", Ints{2}}});
  if (!design.eligible.empty()) {
    scores = net.add("Where", {design.eligible, scores, net.scalar(-1e4F)});
  }
  net.set_scope(fmt::format("the choice of {} queries, which needs as many cells", design.queries),
                "query_selection");
  const Value rows = net.top_rows(net.reshape(scores, {0, -1}), design.queries);
  net.set_scope("query_selection");
  SelectedQueries selected{.features = net.gather_rows(cells, rows)};
  selected.anchors = net.gather_rows(net.for_each_image(anchors, 3, memory), rows);
  selected.deltas =
      net.mlp(selected.features, design.box_head + ".layers", {width, width, width, 4});
  return selected;
}

}  // namespace besra::transformers
