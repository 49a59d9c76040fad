// Any network that gives corners and scores. Nothing tells its pre-processing, so it must be named.

#include "heads/families/families.hpp"
#include "heads/lift.hpp"
#include "heads/selection.hpp"

namespace besra::heads {
namespace {

/// A list of ids does not show how many classes there are.
int likely_classes(const Model& model) {
  constexpr int kWithoutLabels = 10000;
  if (model.head.classes > 0) return model.head.classes;
  for (const LabelFile& file : model.label_files) {
    if (file.origin == LabelFile::Origin::kGiven) return static_cast<int>(file.lines.size());
  }
  return model.labels.empty() ? kWithoutLabels : static_cast<int>(model.labels.size());
}

/// A sigmoid makes a box's coordinates fractions of the input.
Decoding list_of(const Subject& subject, const Table& boxes, const Table& scores,
                 const Table& ids) {
  Decoding decoding{.classes = ids.exists() ? likely_classes(subject.model)
                                            : static_cast<int>(scores.columns)};
  const bool fractions = is_probability(Tracer(subject.graph), boxes.at(0, 0));
  decoding.add({.columns = static_cast<int>(boxes.rows),
                .classes = scores.field(),
                .class_channels = static_cast<int>(scores.columns),
                .class_ids = ids.field(),
                .boxes = boxes.field()},
               fractions ? fractions_of(subject.input) : Prior{});
  return decoding;
}

/// The value as a table with this many rows.
Table with_rows(const Graph& graph, ValueId value, int64_t rows) {
  if (graph.type(value).size() == rows) return {value, 0, rows, 1, 1, 1};
  const Table table = as_table(graph, value).value_or(Table{});
  if (table.rows == rows) return table;
  return table.columns == rows ? table.transposed() : Table{};
}

}  // namespace

std::optional<Decoding> read_box_list(const Subject& subject) {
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
  if (!subject.named) return std::nullopt;
  Reading reading{.notes = {"pre-processing: assumed to be a letterbox of RGB / 255"}};
  if (const auto nms = find_nms(subject); nms && nms->boxes.exists()) {
    reading.decoding = list_of(subject, nms->boxes, nms->scores, {});
    reading.defaults = nms->selection;
    Level& level = reading.decoding.levels.front();
    level.classes.squash = nms->squash;
    level.background = nms->background;
    if (nms->center_size) level.box_coding.form = BoxCoding::kCenterSize;
    return reading;
  }
  std::optional<Decoding> decoding = read_box_list(subject);
  if (!decoding) return std::nullopt;
  reading.decoding = *std::move(decoding);
  return reading;
}

}  // namespace besra::heads
