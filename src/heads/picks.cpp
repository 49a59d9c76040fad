#include "heads/picks.hpp"

namespace besra::heads {
namespace {

/// The tables that a table's rows were picked from in turn, the earliest first.
std::vector<Table> sources_of(const Tracer& tracer, const Table& table) {
  const std::vector<Pick> first = tracer.picks(table.at(0, 0));
  const std::vector<Pick> last = tracer.picks(table.at(0, table.columns - 1));
  std::vector<Table> sources;
  for (std::size_t i = 0; i < std::min(first.size(), last.size()) && !first[i].best; ++i) {
    const Element from = first[i].source;
    if (last[i].source.value != from.value) break;
    const int64_t step =
        (last[i].source.index - from.index) / std::max<int64_t>(table.columns - 1, 1);
    sources.push_back(
        {from.value, from.index, first[i].extent, first[i].stride, table.columns, step});
  }
  std::ranges::reverse(sources);
  return sources;
}

Table source_with_rows(const Tracer& tracer, const Table& table, int64_t rows) {
  const std::vector<Table> sources = sources_of(tracer, table);
  const auto found = std::ranges::find(sources, rows, &Table::rows);
  return found == sources.end() ? Table{} : *found;
}

/// The table whose rows' largest entries these scores are, if there is one.
Table before_best(const Tracer& tracer, const Table& scores) {
  const std::vector<Pick> first = tracer.picks(scores.at(0, 0));
  const std::vector<Pick> next = tracer.picks(scores.at(std::min<int64_t>(1, scores.rows - 1), 0));
  if (first.empty() || next.empty() || !first[0].best) return {};
  const Element from = first[0].source;
  return {from.value,      from.index,     scores.rows, next[0].source.index - from.index,
          first[0].extent, first[0].stride};
}

/// Replaces a best score and its class by the scores of all classes, if they can be found.
bool undo_best_class(const Tracer& tracer, Layout& layout) {
  const Graph& graph = tracer.graph();
  Table classes = before_best(tracer, layout.classes);
  const Node* product = graph.produced_by<op::Binary>(tracer.origin(layout.classes.at(0, 0)).value);
  for (int i = 0; i < 2 && !classes.exists() && product != nullptr && !layout.objectness.exists();
       ++i) {
    const auto factor = [&](int which) {
      return with_rows(graph, product->inputs[which], layout.boxes.rows);
    };
    if (factor(0).columns != 1 || factor(1).columns != 1) break;
    classes = before_best(tracer, factor(i));
    if (classes.exists()) layout.objectness = factor(1 - i);
  }
  if (!classes.exists()) return false;
  layout.classes = classes;
  layout.class_ids = {};
  return true;
}

/// The scores from which a list has one for each of its rows, with all classes that lie there.
Table all_classes(const Tracer& tracer, const Table& scores, int64_t rows) {
  const Graph& graph = tracer.graph();
  for (Table source : sources_of(tracer, scores)) {
    if (source.rows == rows) {
      // Whole rows may have been picked, and one of their classes after that.
      source.column_stride = source.row_stride == 1 ? rows : 1;
      const int64_t left =
          graph.type(source.value).size() / rows - source.offset / source.column_stride;
      while (source.columns < left && is_score(tracer.formula(source.at(0, source.columns))))
        ++source.columns;
      return source;
    }
    // Pairs of a box and a class were picked from one long list.
    if (source.rows % rows != 0 || source.rows != graph.type(source.value).size()) continue;
    for (std::optional at = source.at(0, 0); at; at = tracer.copied_from(*at)) {
      const Table table = with_rows(graph, at->value, rows);
      if (table.rows * table.columns == source.rows) return table;
    }
  }
  return {};
}

/// The first operand of the node that computes the boxes, if that is such an operation.
std::optional<ValueId> operand_of(const Tracer& tracer, const Table& boxes, op::Binary::Kind kind) {
  const Graph& graph = tracer.graph();
  const Node* node = graph.produced_by<op::Binary>(tracer.origin(boxes.at(0, 0)).value);
  if (node == nullptr || node->as<op::Binary>()->kind != kind) return std::nullopt;
  return node->inputs[0];
}

}  // namespace

std::optional<Layout> find_candidates_of(const Sampler& sampler, const Layout& list) {
  const Tracer& tracer = sampler.tracer();
  const Graph& graph = tracer.graph();
  std::optional<Layout> found;
  if (!list.picked) found = list;
  for (const Table& boxes : list.picked ? sources_of(tracer, list.boxes) : std::vector<Table>{}) {
    Layout layout = list;
    layout.picked = false;
    layout.count = kNoValue;
    bool whole = true;
    for (const auto member :
         {&Layout::objectness, &Layout::angles, &Layout::keypoints, &Layout::mask_weights}) {
      if (!(list.*member).exists()) continue;
      layout.*member = source_with_rows(tracer, list.*member, boxes.rows);
      whole &= (layout.*member).exists();
    }
    layout.boxes = boxes;
    layout.classes = source_with_rows(tracer, list.classes, boxes.rows);
    if (list.class_ids.exists()) {
      layout.classes = all_classes(tracer, list.classes, boxes.rows);
      layout.class_ids = layout.classes.columns > 1
                             ? Table{}
                             : source_with_rows(tracer, list.class_ids, boxes.rows);
    }
    if (whole && layout.classes.exists()) {
      found = layout;
      break;
    }
  }
  if (!found) return std::nullopt;
  bool differs = list.picked;
  if (list.class_ids.exists() && found->classes.columns == 1)
    differs |= undo_best_class(tracer, *found);

  const auto take_boxes = [&](ValueId value) {
    const Table before = with_rows(graph, value, found->boxes.rows);
    if (before.columns == 4) found->boxes = before;
    return before.columns == 4;
  };
  // An NMS puts each box's corners in order.
  if (const auto low = operand_of(tracer, found->boxes, op::Binary::kMin); low && list.picked) {
    if (const Node* slice = graph.produced_by<op::Slice>(*low)) take_boxes(slice->inputs[0]);
  }
  if (found->form.units.space == Decoding::Space::kSourcePixels && !found->keypoints.exists()) {
    const auto unscaled = operand_of(tracer, found->boxes, op::Binary::kDiv);
    if (unscaled && take_boxes(*unscaled)) {
      found->form.units = {};
      differs = true;
    }
  }
  return differs ? found : std::nullopt;
}

}  // namespace besra::heads
