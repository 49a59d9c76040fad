// The single-shot detectors of Caffe, TensorFlow and TFLite, whose importers name their
// candidates: the graph alone does not show that class 0 is the background.

#include "detect/ssd_values.hpp"
#include "heads/families/families.hpp"
#include "heads/read.hpp"

namespace besra::heads {
namespace {

/// The list as the importers write it, for boxes that are not seen to follow feature maps. Caffe
/// gives rows of image, class, score and box. TensorFlow gives them apart, and its boxes y first.
std::optional<Layout> find_stated_list(const LoweredModel& lowered) {
  const Graph& graph = lowered.graph;
  Layout list{.form = {.units = fractions_in(lowered.input)}, .picked = true};
  for (const ValueId output : lowered.outputs()) {
    const Table table = as_table(graph, output).value_or(Table{});
    if (table.columns == 7 && graph.type(output).rank() == 4) {
      list.class_ids = table.part(1, 1);
      list.classes = table.part(2, 1);
      list.boxes = table.part(3, 4);
      list.count = lowered.count_of(output);
      return list;
    }
    if (table.columns == 4 && graph.type(output).rank() == 3) list.boxes = table;
  }
  list.form.coding.y_first = true;
  const Tracer tracer(graph, Loosely{});
  for (const ValueId output : lowered.outputs()) {
    const Table table = with_rows(graph, output, list.boxes.rows);
    if (table.columns != 1 || graph.type(output).rank() != 2) continue;
    const Formula first = tracer.formula(table.at(0, 0));
    (first.is_constant() || tracer.is_index(first) ? list.class_ids : list.classes) = table;
  }
  return list.boxes.exists() && list.classes.exists() ? std::optional(list) : std::nullopt;
}

}  // namespace

std::optional<HeadSpec> read_ssd(LoweredModel& lowered) {
  const auto table_named = [&](std::string_view name) -> std::optional<Table> {
    const ValueId value = lowered.find(name);
    return value == kNoValue ? std::nullopt : as_table(lowered.graph, value);
  };
  const auto boxes = table_named(ssd::kBoxes);
  const auto with_background = table_named(ssd::kScoresWithBackground);
  const auto scores = with_background ? with_background : table_named(ssd::kScores);
  if (!boxes || !scores || boxes->columns != 4 || boxes->rows != scores->rows) return std::nullopt;

  Outputs outputs = read_outputs(lowered);
  if (!outputs.follow_cells() || !outputs.layout().picked) {
    const std::optional<Layout> list = find_stated_list(lowered);
    if (!list) return std::nullopt;
    outputs.layouts = {*list};
  }
  outputs.candidates = {.grids = find_grids(Tracer(lowered.graph), *scores),
                        .form = {.units = fractions_in(lowered.input)},
                        .boxes = *boxes,
                        .classes = *scores};
  HeadSpec spec = spec_of("ssd");
  adopt_outputs(lowered, outputs, spec);
  for (Level& level : spec.decoding.levels) level.background = with_background ? 0 : -1;
  return spec;
}

}  // namespace besra::heads
