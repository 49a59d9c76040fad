// Tells the columns of the outputs apart, by what the graph computes for them.

#include "heads/layout.hpp"

#include <set>

namespace besra::heads {
namespace {

struct Column {
  enum Kind { kScore, kClassId, kPlace, kConstant, kCoordinate, kNumber, kOther };
  Table table;
  Kind kind = kOther;
  Formula formula;  ///< In the first sample that is no constant.
};
using Columns = std::vector<Column>;

Column classify(const Table& table, std::span<const Sample> samples) {
  const Tracer& tracer = *samples.front().tracer;
  Column column{table, Column::kScore, samples.front().at(table, 0)};
  // Most columns are plain classes.
  if (is_score(column.formula) && column.formula.constant() == 0 && column.formula.weight() <= 1)
    return column;
  std::vector<Formula> formulas;
  for (const Sample& sample : samples) formulas.push_back(sample.at(table, 0));
  const bool constant = std::ranges::all_of(formulas, &Formula::is_constant);
  if (!constant) std::erase_if(formulas, std::mem_fn(&Formula::is_constant));
  column.formula = formulas.front();
  const bool varies = std::ranges::any_of(formulas, [&](const Formula& other) {
    return other.constant() != column.formula.constant();
  });
  if (constant) {
    column.kind =
        varies && !tracer.picks(table.at(0, 0)).empty() ? Column::kClassId : Column::kConstant;
  } else if (tracer.is_index(column.formula)) {
    const Node* search = tracer.graph().producer(tracer.origin(table.at(0, 0)).value);
    const auto* top = search != nullptr ? search->as<op::TopK>() : nullptr;
    const bool is_place = search != nullptr &&
                          (search->as<op::Nms>() != nullptr ||
                           search->as<op::Compact>() != nullptr || (top != nullptr && top->k > 1));
    column.kind = is_place ? Column::kPlace : Column::kClassId;
  } else if (varies) {
    column.kind = Column::kCoordinate;
  } else if (!is_score(column.formula)) {
    column.kind = column.formula.only_term() != nullptr ? Column::kNumber : Column::kOther;
  }
  return column;
}

Columns classify_all(const Table& table, std::span<const Sample> samples) {
  Columns columns;
  for (int64_t i = 0; i < table.columns; ++i)
    columns.push_back(classify(table.part(i, 1), samples));
  return columns;
}

bool has(const Columns& columns, Column::Kind kind) {
  return std::ranges::count(columns, kind, &Column::kind) > 0;
}

/// Removes the columns of a kind, and gives them.
Columns take(Columns& columns, Column::Kind kind) {
  const auto rest =
      std::ranges::stable_partition(columns, [&](const Column& c) { return c.kind != kind; });
  Columns taken(rest.begin(), rest.end());
  columns.erase(rest.begin(), rest.end());
  return taken;
}

/// The columns as one table, which does not exist unless they are neighbours.
Table joined(std::span<const Column> columns) {
  if (columns.empty()) return {};
  const Table table = columns.front().table.part(0, std::ssize(columns));
  for (int64_t i = 0; i < table.columns; ++i) {
    if (columns[i].table.at(0, 0) != table.at(0, i)) return {};
  }
  return table;
}

/// Gives each of a layout's tables its columns. Each step gives what stands in its way, or nothing.
class ColumnReader {
 public:
  ColumnReader(const LoweredModel& lowered, const Sampler& sampler, Layout& layout, Columns columns)
      : lowered_(lowered),
        sampler_(sampler),
        samples_(sampler.samples(layout.boxes)),
        layout_(layout),
        columns_(std::move(columns)) {}

  /// Adds what the other outputs hold for the same rows. Returns whether there are scores.
  bool add_other_outputs() {
    const bool had_scores = has(columns_, Column::kScore);
    Columns classes;
    for (const ValueId output : lowered_.outputs()) {
      const Table table = with_rows(lowered_.graph, output, layout_.boxes.rows);
      if (output == layout_.boxes.value || !table.exists() || (had_scores && table.columns > 1))
        continue;
      Columns more = classify_all(table, samples_);
      const auto only = [&](std::initializer_list<Column::Kind> kinds) {
        return has(more, *kinds.begin()) && std::ranges::all_of(more, [&](const Column& column) {
                 return std::ranges::count(kinds, column.kind) > 0;
               });
      };
      const bool scores = !had_scores && only({Column::kScore, Column::kConstant});
      if (scores && table.columns > 1) {
        if (more.size() >= classes.size()) classes = std::move(more);
      } else if (scores || (table.columns == 1 && only({Column::kClassId})) ||
                 (only({Column::kNumber}) && find_prototypes(lowered_, table.columns))) {
        columns_.insert(columns_.end(), more.begin(), more.end());
      }
    }
    columns_.insert(columns_.end(), classes.begin(), classes.end());
    return has(columns_, Column::kScore);
  }

  std::string_view read() {
    for (const auto step : {&ColumnReader::read_angles, &ColumnReader::read_keypoints,
                            &ColumnReader::read_masks, &ColumnReader::read_scores}) {
      if (const std::string_view problem = (this->*step)(); !problem.empty()) return problem;
    }
    return has(columns_, Column::kOther) ? "a column is no part of a box, no score and no class"
                                         : "";
  }

 private:
  std::string_view read_angles() {
    const std::vector<Atom> atoms = samples_.front().at(layout_.boxes, 0).atoms();
    const auto cosine = std::ranges::find(atoms, Atom::kCos, &Atom::kind);
    if (cosine == atoms.end()) return "";
    const Formula angle = sampler_.tracer().formula(cosine->element);
    const auto column = std::ranges::find_if(columns_, [&](const Column& other) {
      // The whole box may have been turned.
      return (other.formula - angle).is_constant() && !other.formula.is_constant();
    });
    if (column == columns_.end())
      return "the boxes are turned, but no column holds their angles in radians";
    layout_.angles = column->table;
    columns_.erase(column);
    return "";
  }

  std::string_view read_keypoints() {
    const auto first =
        std::ranges::find(columns_, Column::kCoordinate, &Column::kind) - columns_.begin();
    const auto is = [&](int64_t at, Column::Kind kind) {
      return at < std::ssize(columns_) && columns_[at].kind == kind;
    };
    if (!is(first, Column::kCoordinate)) return "";
    // YOLOv5-face has its classes after its points, so a score after the only point is a class.
    const bool scored = is(first + 2, Column::kScore) &&
                        (is(first + 3, Column::kCoordinate) || !is(first + 3, Column::kScore));
    const int values = layout_.keypoint_values = scored ? 3 : 2;
    int64_t end = first;
    while (is(end, Column::kCoordinate) && is(end + 1, Column::kCoordinate) &&
           (!scored || is(end + 2, Column::kScore))) {
      end += values;
    }
    layout_.keypoints = joined(std::span(columns_).subspan(first, end - first));
    columns_.erase(columns_.begin() + first, columns_.begin() + end);
    const auto units =
        layout_.keypoints.exists() ? find_point_units(sampler_, layout_.keypoints) : std::nullopt;
    if (!units || units->space != layout_.form.units.space || has(columns_, Column::kCoordinate)) {
      return "some columns hold coordinates, but no keypoints in pixels or fractions of the input";
    }
    layout_.keypoint_units = *units;
    return "";
  }

  std::string_view read_masks() {
    const Columns numbers = take(columns_, Column::kNumber);
    if (numbers.empty()) return "";
    layout_.mask_weights = joined(numbers);
    const auto maps = find_prototypes(lowered_, layout_.mask_weights.columns);
    if (!maps) return "some columns are neither scores from 0 to 1 nor the weights of masks";
    layout_.prototypes = *maps;
    return "";
  }

  std::string_view read_scores() {
    read_constants();
    Columns scores = take(columns_, Column::kScore);
    if (scores.empty()) return "no column holds a class's score";
    if (!drop_best_score(scores)) return "one score is the best of others that are not its own";
    if (scores.size() > 1 && !layout_.objectness.exists()) read_objectness(scores);
    layout_.classes = joined(scores);
    if (!layout_.classes.exists()) return "the scores are not side by side";
    if (scores.size() > 1) return "";
    // The number of the image may stand in the same row, but further from the score.
    const Columns ids = take(columns_, Column::kClassId);
    const auto nearest = std::ranges::min_element(ids, {}, [&](const Column& column) {
      return column.table.value == layout_.classes.value
                 ? std::abs(column.table.offset - layout_.classes.offset)
                 : std::numeric_limits<int64_t>::max();
    });
    if (nearest != ids.end()) layout_.class_ids = nearest->table;
    return "";
  }

  /// The best of the classes' scores is no class. Returns false if it has a factor that they lack.
  bool drop_best_score(Columns& scores) const {
    // It stands at an end, at most beyond an objectness.
    const auto size = std::ssize(scores);
    for (const int64_t at : {int64_t{0}, int64_t{1}, size - 1}) {
      if (size < 3) break;
      const std::vector<Pick> picks = sampler_.tracer().picks(scores[at].table.at(0, 0));
      const auto best = std::ranges::find(picks, true, &Pick::best);
      if (best == picks.end()) continue;
      const int64_t first = at == size - 1 ? at - best->extent : at + 1;
      if (first < 0 || first + best->extent > size || scores[first].formula.is_constant()) continue;
      if (scores[first].formula.terms() == scores[at].formula.terms()) {
        scores.erase(scores.begin() + at);
        return true;
      }
      if (std::ranges::includes(source_atoms(scores[at].formula),
                                source_atoms(scores[first].formula)))
        return false;
    }
    return true;
  }

  /// The atoms of a head's maps that a score is made of, also through a curve such as a
  /// calibration. Those that lead to no map stay as they are.
  std::set<Atom> source_atoms(const Formula& formula) const {
    constexpr int kMostSteps = 64;
    const Tracer& tracer = sampler_.tracer();
    std::set<Atom> found;
    for (const Atom& own : formula.atoms()) {
      std::set<Atom> sources;
      std::vector pending{own};
      for (int step = 0; !pending.empty() && step < kMostSteps; ++step) {
        const Atom atom = pending.back();
        pending.pop_back();
        const Element at = tracer.origin(atom.element);
        const Node* node = tracer.graph().producer(at.value);
        if (tracer.pixel(atom.element)) {
          sources.insert(atom);
        } else if (node != nullptr &&
                   (node->as<op::Unary>() != nullptr || node->as<op::Binary>() != nullptr)) {
          for (int input = 0; input < std::ssize(node->inputs); ++input) {
            std::ranges::copy(tracer.formula(tracer.operand(*node, input, at.index)).atoms(),
                              std::back_inserter(pending));
          }
        }
      }
      if (sources.empty()) sources = {own};
      found.merge(sources);
    }
    return found;
  }

  /// A constant among scores is an objectness or a class that is switched off. In a list of best
  /// classes, it is the number of the only image or of the only class.
  void read_constants() {
    const bool is_list =
        has(columns_, Column::kClassId) ||
        (layout_.picked && std::ranges::count(columns_, Column::kScore, &Column::kind) == 1);
    const Element after_box = layout_.boxes.at(0, 4);
    for (Column& column : columns_) {
      if (column.kind != Column::kConstant) continue;
      const double value = column.formula.constant();
      if (is_list) {
        if (value >= 1) column.kind = Column::kClassId;
      } else if (column.table.at(0, 0) == after_box && (value > 0 || has_priors())) {
        layout_.objectness = column.table;
        layout_.constant_objectness = true;
      } else if (column.table.value != layout_.boxes.value ||
                 column.table.offset > layout_.boxes.offset) {
        column.kind = value >= 0 && value <= 1 ? Column::kScore : Column::kOther;
      }
    }
  }

  bool has_priors() const {
    return layout_.form.is_raw || layout_.form.sizing == Sizing::kSquared ||
           layout_.form.sizing == Sizing::kExponential;
  }

  /// Whether the atom is a head's objectness: the channel after the box's, or a map of its own.
  /// Nothing if it comes from no convolution.
  std::optional<bool> is_objectness(const Atom& atom) const {
    const Tracer& tracer = sampler_.tracer();
    const auto source = source_pixel(tracer, Formula(atom));
    if (!source) return std::nullopt;
    const auto size_at = [&](int column) {
      const std::vector<Atom> atoms = samples_.front().at(layout_.boxes, column).atoms();
      return atoms.empty() ? Element{} : std::ranges::max(atoms, {}, &Atom::element).element;
    };
    const auto [width, height] = std::minmax({size_at(2), size_at(3)});
    if (source->first == height.value && has_priors()) {
      if (atom.element.value != height.value) return std::nullopt;
      return atom.element.index - height.index == height.index - width.index;
    }
    return tracer.graph().type(source->first).size() ==
           source->second.rows * source->second.columns;
  }

  void read_objectness(Columns& scores) {
    for (const std::size_t at : {std::size_t{0}, scores.size() - 1}) {
      const std::set<Atom> atoms = source_atoms(scores[at].formula);
      for (const Atom& atom : atoms) {
        if (!is_objectness(atom).value_or(at == 0 && has_priors())) continue;
        const bool in_all = std::ranges::all_of(scores, [&](const Column& column) {
          return column.formula.is_constant() || source_atoms(column.formula).contains(atom);
        });
        if (in_all && atoms.size() > 1) continue;
        // Where the classes have been multiplied by it already, it must not count twice.
        if (!in_all) layout_.objectness = scores[at].table;
        scores.erase(scores.begin() + static_cast<std::ptrdiff_t>(at));
        return;
      }
    }
  }

  const LoweredModel& lowered_;
  const Sampler& sampler_;
  std::vector<Sample> samples_;
  Layout& layout_;
  Columns columns_;
};

/// Sets the layout's boxes and their form, and gives the place of their first column.
std::optional<int64_t> find_boxes(const Sampler& sampler, const Table& table, Layout& layout,
                                  std::string& problem) {
  const Tracer& tracer = sampler.tracer();
  std::optional<int64_t> unknown;
  // An image's number, a class and a score may come first, or all of the scores.
  for (const int64_t first : {int64_t{0}, int64_t{1}, int64_t{2}, int64_t{3}, table.columns - 4}) {
    if (first < 0 || first + 4 > table.columns) continue;
    const Formula x = tracer.formula(table.at(0, first));
    if (tracer.is_index(x)) continue;
    BoxForm form = find_box_form(sampler, table.part(first, 4));
    if (form.source != BoxForm::kUnknown) {
      layout.form = std::move(form);
      return first;
    }
    if (problem.empty()) problem = form.problem;
    if (unknown || x.is_constant() || is_score(x)) continue;
    unknown = first;
    layout.form = std::move(form);
  }
  layout.form.problem = problem;
  return unknown;
}

}  // namespace

bool is_score(const Formula& formula) {
  // Percentages are no scores, and neither is one less a score.
  return formula.is_squashed() && formula.weight() > 0 && formula.constant() <= 0.5 &&
         std::ranges::all_of(formula.terms(),
                             [](const auto& term) { return std::abs(term.second) <= 8; });
}

std::optional<Layout> find_layout(const LoweredModel& lowered, const Sampler& sampler,
                                  const Table& table, std::string& problem) {
  Layout layout;
  std::string about_boxes;
  const auto first = find_boxes(sampler, table, layout, about_boxes);
  if (problem.empty()) problem = layout.form.problem;
  if (!first) return std::nullopt;
  layout.boxes = table.part(*first, 4);
  layout.picked = sampler.is_picked(layout.boxes);
  // A table the wrong way round has thousands of columns.
  const bool known = layout.form.source != BoxForm::kUnknown;
  if (!known && table.columns > std::max<int64_t>(7, layout.form.is_raw ? table.rows : 0))
    return std::nullopt;

  const std::vector<Sample> samples = sampler.samples(layout.boxes);
  Columns columns = classify_all(table.part(0, *first), samples);
  std::ranges::move(classify_all(table.part(*first + 4, table.columns - *first - 4), samples),
                    std::back_inserter(columns));
  ColumnReader reader(lowered, sampler, layout, std::move(columns));
  const std::string_view obstacle =
      reader.add_other_outputs() ? reader.read() : "the boxes have no scores from 0 to 1";
  if (!obstacle.empty()) {
    if (known) problem = obstacle;
    return std::nullopt;
  }
  layout.count = lowered.count_of(table.value);
  return layout;
}

std::optional<Prototypes> find_prototypes(const LoweredModel& lowered, int64_t channels) {
  // In a raw head, each level's mask weights are maps with as many channels.
  std::optional<Prototypes> finest;
  for (const ValueId output : lowered.outputs()) {
    const Shape& shape = lowered.graph.shape(output);
    if (shape.size() != 4) continue;
    for (const bool last : {false, true}) {
      const auto rows = static_cast<int>(shape[last ? 1 : 2]);
      const auto columns = static_cast<int>(shape[last ? 2 : 3]);
      if (shape[last ? 3 : 1] != channels || rows * columns == 0 ||
          stride_of(lowered.input.width, columns) != stride_of(lowered.input.height, rows)) {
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

}  // namespace besra::heads
