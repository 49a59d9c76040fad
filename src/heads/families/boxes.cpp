// Any network that gives corners and scores. Nothing in it tells its pre-processing, so it must be
// named, or come with a DeepStream config.

#include "heads/families/families.hpp"
#include "heads/read.hpp"

namespace besra::heads {
namespace {

/// DeepStream-Yolo ends every network in rows of corners, best score and its class, and the config
/// that names it has the pre-processing.
bool is_for_deepstream(Subject& subject) {
  const Outputs& outputs = read_outputs(subject);
  return subject.model.head.clustering && subject.outputs().size() == 1 && outputs.hold_boxes() &&
         outputs.layout().class_ids.exists();
}

/// A sigmoid makes a box's coordinates fractions of the input.
Decoding list_of(Subject& subject, const Table& boxes, const Table& scores, const Table& ids) {
  Layout layout{
      .boxes = boxes, .classes = scores, .class_ids = ids, .count = subject.count_of(boxes.value)};
  if (is_probability(Tracer(subject.graph), boxes.at(0, 0)))
    layout.form.units = fractions_in(subject.input);
  return decoding_of(subject, {&layout, 1});
}

}  // namespace

std::optional<Decoding> read_box_list(Subject& subject) {
  const Graph& graph = subject.graph;
  std::vector<ValueId> rest = subject.outputs();
  const auto holder = std::ranges::find_if(rest, [&](ValueId output) {
    const auto table = as_table(graph, output);
    return table && table->columns == (rest.size() == 1 ? 6 : 4);
  });
  if (holder == rest.end() || rest.size() > 3) return std::nullopt;
  const Table boxes = as_table(graph, *holder).value_or(Table{});
  rest.erase(holder);
  if (rest.empty()) return list_of(subject, boxes.part(0, 4), boxes.part(4, 1), boxes.part(5, 1));

  if (graph.type(rest.front()).dtype != DType::kF32) std::ranges::reverse(rest);
  const Table scores = with_rows(graph, rest.front(), boxes.rows);
  const Table ids = rest.size() == 2 ? with_rows(graph, rest.back(), boxes.rows) : Table{};
  if (!scores.exists() || (rest.size() == 2 && scores.columns * ids.columns != 1))
    return std::nullopt;
  return list_of(subject, boxes, scores, ids);
}

std::optional<Reading> read_boxes(Subject& subject) {
  if (!subject.named && !is_for_deepstream(subject)) return std::nullopt;
  Reading reading;
  if (const Outputs& outputs = read_outputs(subject);
      outputs.follow_cells() || (outputs.hold_boxes() && outputs.layout().class_ids.exists())) {
    adopt_outputs(subject, outputs, reading);
    return reading;
  }
  std::optional<Decoding> decoding = read_box_list(subject);
  if (!decoding) return std::nullopt;
  reading.decoding = *std::move(decoding);
  return reading;
}

}  // namespace besra::heads
