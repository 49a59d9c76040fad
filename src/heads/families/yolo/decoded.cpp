#include <numeric>

#include "heads/families/yolo/yolo.hpp"

namespace besra::heads::yolo {
namespace {

std::vector<Table> tables_of(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<Table> tables;
  for (const ValueId value : values) {
    if (graph.constant(value) || graph.type(value).dtype != DType::kF32) continue;
    if (const auto table = as_table(graph, value)) {
      tables.insert(tables.end(), {*table, table->transposed()});
    }
  }
  return tables;
}

ValueId source_value(const Tracer& tracer, Element element) {
  return tracer.formula(element).terms().rbegin()->first.front().element.value;
}

/// Whether the centres depend on an angle, without which the boxes would be wrong.
bool is_turned(const Tracer& tracer, const Table& boxes) {
  return std::ranges::any_of(tracer.formula(boxes.at(0, 0)).terms(), [](const auto& term) {
    return std::ranges::count(term.first, Atom::kCos, &Atom::kind) > 0;
  });
}

/// Tells the columns that follow the box apart, by what the graph computes for them.
class ColumnReader {
 public:
  ColumnReader(const Tracer& tracer, const Table& table, const Grid& grid)
      : table_(table), kinds_(4, kOther) {
    const int64_t last = grid.row_of(0, grid.cells() - 1);
    for (int64_t column = 4; column < table.columns; ++column) {
      const Formula near = tracer.formula(table.at(0, column));
      if (near.is_constant()) {
        kinds_.push_back(near.constant() == 1 ? kOne : kOther);
      } else if (is_probability(tracer, table.at(0, column))) {
        kinds_.push_back(kProbability);
      } else if (tracer.formula(table.at(last, column)).constant() != near.constant()) {
        kinds_.push_back(kCoordinate);
      } else {
        const bool from_layer =
            tracer.pixel(near.terms().rbegin()->first.front().element).has_value();
        kinds_.push_back(from_layer ? kNumber : kOther);
      }
    }
  }

  enum Kind { kOne, kProbability, kCoordinate, kNumber, kOther };

  bool next_is(Kind kind, int64_t ahead = 0) const {
    return next_ + ahead < table_.columns && kinds_[next_ + ahead] == kind;
  }
  bool done() const { return next_ == table_.columns; }
  Table take(int64_t count) { return table_.part(std::exchange(next_, next_ + count), count); }
  Table take_all(Kind kind) {
    int64_t count = 0;
    while (next_is(kind, count)) ++count;
    return take(count);
  }
  Table take_keypoints(int values) {
    int64_t count = 0;
    while (next_is(kCoordinate, count) && next_is(kCoordinate, count + 1) &&
           (values == 2 || next_is(kProbability, count + 2))) {
      count += values;
    }
    return take(count);
  }

 private:
  Table table_;
  std::vector<Kind> kinds_;
  int64_t next_ = 4;
};

struct Match {
  Layout layout;
  Prototypes prototypes;
  bool constant_objectness = false;
  int64_t columns = 0;
};

/// A table whose rows hold a box, scores and perhaps more.
std::optional<Match> match_table(const Subject& subject, const Tracer& tracer, const Table& table) {
  if (table.columns < 5) return std::nullopt;
  const bool constant = tracer.formula(table.at(0, 4)).is_constant();
  const int first_score = constant && table.columns > 5 ? 5 : 4;
  if (!is_probability(tracer, table.at(0, first_score))) return std::nullopt;
  Layout layout{.grids = find_grids(tracer, table.part(first_score, 1)), .boxes = table.part(0, 4)};
  if (layout.grids.empty()) return std::nullopt;
  const auto form = find_box_form(tracer, layout.boxes, layout.grids.front(), subject.input);
  if (!form) return std::nullopt;
  layout.form = *form;

  using enum ColumnReader::Kind;
  ColumnReader columns(tracer, table, layout.grids.front());
  const bool from_distances = form->origin == BoxForm::kDistances;
  const bool from_priors =
      form->origin == BoxForm::kSquared || form->origin == BoxForm::kExponential;
  if (columns.next_is(kOne)) {
    columns.take(1);
  } else if (columns.next_is(kProbability, 1) &&
             (from_priors || layout.grids.front().anchors > 1 ||
              source_value(tracer, table.at(0, 4)) != source_value(tracer, table.at(0, 5)))) {
    layout.objectness = columns.take(1);
  }
  layout.classes = columns.take_all(kProbability);
  if (columns.next_is(kCoordinate)) {
    layout.keypoint_values = columns.next_is(kProbability, 2) ? 3 : 2;
    layout.keypoints = columns.take_keypoints(layout.keypoint_values);
    if (!layout.keypoints.exists()) return std::nullopt;
    layout.keypoint_scale =
        find_keypoint_scale(tracer, layout.keypoints, layout.grids.front(), subject.input);
    // YOLOv5-face has its classes last.
    if (columns.next_is(kProbability) && layout.classes.columns == 1 &&
        !layout.objectness.exists()) {
      layout.objectness = std::exchange(layout.classes, columns.take_all(kProbability));
    }
  }
  Prototypes prototypes;
  if (const Table numbers = columns.take_all(kNumber); numbers.exists()) {
    if (const auto maps = find_prototypes(subject, numbers.columns)) {
      layout.mask_weights = numbers;
      prototypes = *maps;
    } else if (numbers.columns == 1 && from_distances && !form->corners) {
      layout.angles = numbers;
    } else {
      return std::nullopt;
    }
  }
  if (!columns.done() || !layout.classes.exists()) return std::nullopt;
  if (!layout.angles.exists() && is_turned(tracer, layout.boxes)) return std::nullopt;
  return Match{layout, prototypes, constant, table.columns};
}

/// Boxes and scores in values of their own. Of several, the last scores have the objectness in.
std::optional<Match> match_pair(const Subject& subject, const Tracer& tracer,
                                const std::vector<Table>& tables) {
  Layout layout;
  for (const Table& scores : tables) {
    if (std::pair(scores.rows, scores.columns) <
            std::pair(layout.classes.rows, layout.classes.columns) ||
        !is_probability(tracer, scores.at(0, 0)) ||
        !is_probability(tracer, scores.at(0, scores.columns - 1))) {
      continue;
    }
    if (std::vector<Grid> grids = find_grids(tracer, scores); !grids.empty()) {
      layout = {.grids = std::move(grids), .classes = scores};
    }
  }
  for (const Table& boxes : tables) {
    if (boxes.columns != 4 || boxes.rows != layout.classes.rows || is_turned(tracer, boxes))
      continue;
    if (const auto form = find_box_form(tracer, boxes, layout.grids.front(), subject.input)) {
      layout.form = *form;
      layout.boxes = boxes;
      return Match{.layout = layout};
    }
  }
  return std::nullopt;
}

/// The tables that between them list every candidate once, each the widest of its kind.
std::vector<Match> match_tables(const Subject& subject, const Tracer& tracer,
                                const std::vector<Table>& tables) {
  std::vector<Match> all;
  for (const Table& table : tables) {
    if (auto match = match_table(subject, tracer, table)) all.push_back(*std::move(match));
  }
  std::ranges::stable_sort(all, std::greater(), [](const Match& match) {
    return std::pair(match.layout.boxes.rows, match.columns);
  });
  // This also leaves out a second head on the same grids.
  std::vector<int> covered;
  std::vector<Match> chosen;
  for (const Match& match : all) {
    const std::vector<Grid>& grids = match.layout.grids;
    if (std::ranges::count(covered, grids.front().cells()) > 0) continue;
    if (match.columns != all.front().columns) return {};
    std::ranges::transform(grids, std::back_inserter(covered), &Grid::cells);
    chosen.push_back(match);
  }
  return chosen;
}

std::vector<Match> find_matches(const Subject& subject, const Tracer& tracer) {
  const std::vector<Table> outputs = tables_of(subject.graph, subject.outputs());
  // From the last: YOLOv9 gives its auxiliary head before the one that it is judged by.
  std::vector<Match> matches = match_tables(subject, tracer, {outputs.rbegin(), outputs.rend()});
  if (!matches.empty()) return matches;

  std::vector<ValueId> values(subject.graph.values().size());
  std::iota(values.begin(), values.end(), 0);
  const std::vector<Table> everything = tables_of(subject.graph, values);
  matches = match_tables(subject, tracer, everything);
  if (!matches.empty()) return matches;
  for (const auto* tables : {&outputs, &everything}) {
    if (const auto pair = match_pair(subject, tracer, *tables)) return {*pair};
  }
  return {};
}

/// Empty where detectors with another pre-processing decode in the same way.
std::string_view member_for(const Subject& subject, const Match& match) {
  const Layout& layout = match.layout;
  const bool anchored = layout.grids.front().anchors > 1;
  const bool joined = match.columns > 0;
  switch (layout.form.origin) {
    case BoxForm::kSquared:
      return layout.keypoints.exists() ? "yolov5" : anchored_member(subject);
    case BoxForm::kExponential:
      return anchored ? "yolov3" : "yolox";
    case BoxForm::kDistances:
      if (match.constant_objectness) return "yolov6";
      if (joined || layout.form.bins == 16 || !subject.metadata("task").empty()) return "yolov8";
      return layout.form.bins == 17 && layout.classes.column_stride == 1 ? "yolo-nas" : "";
    default:
      if (!joined) return "";
      if (anchored) return "yolov5";
      return layout.objectness.exists() ? "" : "yolov8";
  }
}

}  // namespace

std::optional<Prototypes> find_prototypes(const Subject& subject, int64_t channels) {
  // In a raw head, each level's mask weights are maps with as many channels.
  std::optional<Prototypes> finest;
  for (const ValueId output : subject.graph.outputs()) {
    const Shape& shape = subject.graph.shape(output);
    if (shape.size() != 4) continue;
    for (const bool last : {false, true}) {
      const auto rows = static_cast<int>(shape[last ? 1 : 2]);
      const auto columns = static_cast<int>(shape[last ? 2 : 3]);
      if (shape[last ? 3 : 1] != channels || rows * columns == 0 ||
          stride_of(subject.input.width, columns) != stride_of(subject.input.height, rows)) {
        continue;
      }
      const Table maps =
          last ? Table{output, 0, int64_t{rows} * columns, channels, channels, 1}
               : Table{output, 0, int64_t{rows} * columns, 1, channels, int64_t{rows} * columns};
      if (!finest || rows > finest->rows) finest = Prototypes{maps.field(), rows, columns};
    }
  }
  return finest;
}

std::optional<Found> find_decoded(const Subject& subject, const Tracer& tracer) {
  std::vector<Match> matches = find_matches(subject, tracer);
  if (matches.empty()) return std::nullopt;
  Found found{.member = member_for(subject, matches.front())};
  if (found.member.empty() && !subject.named) return std::nullopt;
  bool lifted = true;
  for (const Match& match : matches) lifted &= add_levels(found.decoding, tracer, match.layout);
  found.decoding.prototypes = matches.front().prototypes;
  found.note = lifted ? "head: its decoding is lifted out of the graph"
                      : "head: the graph decodes the boxes";
  return found;
}

}  // namespace besra::heads::yolo
