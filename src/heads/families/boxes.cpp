// Any network that gives corners and scores. Nothing in it tells its pre-processing, so it must be
// named, or come with a DeepStream config.

#include "detect/labels.hpp"
#include "heads/families/families.hpp"
#include "heads/lift.hpp"
#include "heads/selection.hpp"

namespace besra::heads {
namespace {

/// How many classes the ids were picked from, where each is the place of a row's best score.
std::optional<int> classes_behind(const Tracer& tracer, const Table& ids) {
  const Graph& graph = tracer.graph();
  const auto id = tracer.formula(ids.at(0, 0)).as_atom();
  const Node* best = id ? graph.produced_by<op::TopK>(id->element.value) : nullptr;
  if (best == nullptr || best->as<op::TopK>()->k != 1) return std::nullopt;
  return static_cast<int>(graph.shape(best->inputs[0])[best->as<op::TopK>()->axis]);
}

/// DeepStream-Yolo ends every network in rows of corners, best score and its class, and the config
/// that names it has the pre-processing.
bool is_for_deepstream(const Subject& subject) {
  const std::vector<ValueId> outputs = subject.outputs();
  if (!subject.model.head.clustering || outputs.size() != 1) return false;
  const auto rows = as_table(subject.graph, outputs.front());
  return rows && rows->columns == 6 && classes_behind(Tracer(subject.graph), rows->part(5, 1));
}

/// Other lists of ids do not show how many classes there are. A file of names cannot stand in: were
/// it too short, boxes would be lost.
int likely_classes(const Model& model) {
  if (model.head.classes > 0) return model.head.classes;
  return model.labels.empty() ? kUncountedClasses : static_cast<int>(model.labels.size());
}

/// A sigmoid makes a box's coordinates fractions of the input.
Decoding list_of(const Subject& subject, const Table& boxes, const Table& scores,
                 const Table& ids) {
  const Tracer tracer(subject.graph);
  Decoding decoding{
      .classes = ids.exists() ? classes_behind(tracer, ids).value_or(likely_classes(subject.model))
                              : static_cast<int>(scores.columns)};
  const bool fractions = is_probability(tracer, boxes.at(0, 0));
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
  if (!subject.named && !is_for_deepstream(subject)) return std::nullopt;
  Reading reading;
  if (!subject.model.stated_preprocess.std) {
    reading.notes.emplace_back("pre-processing: assumed to be a letterbox of RGB from 0 to 1");
  }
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
