// Any network that gives corners and scores. Nothing in it tells its pre-processing, so it must be
// named, or come with a DeepStream config.

#include "heads/families/families.hpp"
#include "heads/read.hpp"

namespace besra::heads {
namespace {

/// DeepStream-Yolo ends every network in rows of corners, best score and its class, and the config
/// that names it has the pre-processing.
bool is_for_deepstream(LoweredModel& lowered) {
  const Outputs& outputs = read_outputs(lowered);
  return lowered.model.head.clustering && lowered.outputs().size() == 1 && outputs.hold_boxes() &&
         outputs.layout().class_ids.exists();
}

/// A sigmoid makes a box's coordinates fractions of the input.
Decoding list_of(LoweredModel& lowered, const Table& boxes, const Table& scores, const Table& ids) {
  Layout layout{
      .boxes = boxes, .classes = scores, .class_ids = ids, .count = lowered.count_of(boxes.value)};
  if (is_probability(Tracer(lowered.graph), boxes.at(0, 0)))
    layout.form.units = fractions_in(lowered.input);
  return decoding_of(lowered, {&layout, 1});
}

}  // namespace

std::optional<Decoding> read_box_list(LoweredModel& lowered) {
  const Graph& graph = lowered.graph;
  std::vector<ValueId> rest = lowered.outputs();
  const auto holder = std::ranges::find_if(rest, [&](ValueId output) {
    const auto table = as_table(graph, output);
    return table && table->columns == (rest.size() == 1 ? 6 : 4);
  });
  if (holder == rest.end() || rest.size() > 3) return std::nullopt;
  const Table boxes = as_table(graph, *holder).value_or(Table{});
  rest.erase(holder);
  if (rest.empty()) return list_of(lowered, boxes.part(0, 4), boxes.part(4, 1), boxes.part(5, 1));

  if (graph.type(rest.front()).dtype != DType::kF32) std::ranges::reverse(rest);
  const Table scores = with_rows(graph, rest.front(), boxes.rows);
  const Table ids = rest.size() == 2 ? with_rows(graph, rest.back(), boxes.rows) : Table{};
  if (!scores.exists() || (rest.size() == 2 && scores.columns * ids.columns != 1))
    return std::nullopt;
  return list_of(lowered, boxes, scores, ids);
}

std::optional<HeadSpec> read_boxes(LoweredModel& lowered) {
  if (!lowered.named && !is_for_deepstream(lowered)) return std::nullopt;
  HeadSpec spec;
  if (const Outputs& outputs = read_outputs(lowered);
      outputs.follow_cells() || (outputs.hold_boxes() && outputs.layout().class_ids.exists())) {
    adopt_outputs(lowered, outputs, spec);
    return spec;
  }
  std::optional<Decoding> decoding = read_box_list(lowered);
  if (!decoding) return std::nullopt;
  spec.decoding = *std::move(decoding);
  return spec;
}

}  // namespace besra::heads
