#include "heads/table.hpp"

#include "heads/proof.hpp"

namespace besra::heads {
namespace {

/// The cells on which a grid is checked: the corners, and some spread between them.
std::vector<int> sample_cells(const Grid& grid) {
  const int cells = grid.cells();
  std::vector<int> samples{0, 1, grid.columns - 1, grid.columns, cells - grid.columns, cells - 1};
  for (const double share : {0.236, 0.618}) samples.push_back(static_cast<int>(share * cells));
  std::erase_if(samples, [&](int cell) { return cell >= cells; });
  return samples;
}

}  // namespace

Table Table::part(int64_t first, int64_t count) const {
  return {value, offset + first * column_stride, rows, row_stride, count, column_stride};
}

Field Table::field(Field::Squash squash) const {
  if (!exists()) return {};
  return {.output = value,
          .offset = static_cast<int>(offset),
          .cell_stride = static_cast<int>(row_stride),
          .channel_stride = static_cast<int>(column_stride),
          .squash = squash};
}

Field Table::field(const Grid& grid) const {
  if (!exists()) return {};
  Field own = field();
  own.offset = static_cast<int>(at(grid.first_row, 0).index);
  own.anchor_stride = own.cell_stride * (grid.anchor_outermost ? grid.cells() : 1);
  own.cell_stride *= grid.anchor_outermost ? 1 : grid.anchors;
  return own;
}

std::optional<Table> as_table(const Graph& graph, ValueId value) {
  const Shape& shape = graph.shape(value);
  const int64_t size = element_count(shape);
  if (shape.size() < 2 || size == 0) return std::nullopt;
  const int64_t rows = size / shape.back();
  if (std::find(shape.begin(), shape.end() - 1, rows) == shape.end() - 1) return std::nullopt;
  return Table{.value = value, .rows = rows, .row_stride = shape.back(), .columns = shape.back()};
}

Table with_rows(const Graph& graph, ValueId value, int64_t rows) {
  if (graph.type(value).size() == rows) return {value, 0, rows, 1, 1, 1};
  const Table table = as_table(graph, value).value_or(Table{});
  if (table.rows == rows) return table;
  return table.columns == rows ? table.transposed() : Table{};
}

std::optional<std::pair<ValueId, Pixel>> source_pixel(const Tracer& tracer,
                                                      const Formula& formula) {
  if (formula.is_constant()) return std::nullopt;
  Atom atom = formula.terms().rbegin()->first.front();
  // Logits may be scaled, by a variance or a temperature, after the maps have been joined.
  if (atom.kind != Atom::kPlain && !tracer.pixel(atom.element)) {
    const std::vector<Atom> inner = tracer.formula(atom.element).atoms();
    if (!inner.empty()) atom = inner.back();
  }
  const auto pixel = tracer.pixel(atom.element);
  return pixel ? std::optional(std::pair(atom.element.value, *pixel)) : std::nullopt;
}

std::vector<Grid> find_grids(const Tracer& tracer, const Table& table) {
  constexpr std::size_t kMostGrids = 64;
  constexpr int kMostAnchors = 128;
  std::vector<Grid> grids;
  for (int64_t row = 0; row < table.rows;) {
    const auto source_of = [&](int64_t which) {
      return which < table.rows ? source_pixel(tracer, tracer.formula(table.at(which, 0)))
                                : std::nullopt;
    };
    const auto source = source_of(row);
    if (!source || source->second.cell != 0 || grids.size() == kMostGrids) return {};
    const auto cell_at = [&](int64_t later) -> int64_t {
      const auto other = source_of(later);
      return other && other->first == source->first ? other->second.cell : -1;
    };
    Grid grid{.first_row = row,
              .rows = static_cast<int>(source->second.rows),
              .columns = static_cast<int>(source->second.columns),
              .anchor_outermost = cell_at(row + 1) == 1};
    while (grid.anchors < kMostAnchors &&
           cell_at(row + int64_t{grid.anchors} * grid.cells()) >= 0) {
      ++grid.anchors;
    }
    for (const int cell : sample_cells(grid)) {
      if (cell_at(grid.row_of(grid.anchors - 1, cell)) != cell) return {};
    }
    row += int64_t{grid.anchors} * grid.cells();
    grids.push_back(grid);
  }
  return grids;
}

std::optional<Field> fit_field(
    const Level& level, int channels,
    const std::function<std::optional<Element>(int anchor, int cell, int channel)>& element_at) {
  const auto first = element_at(0, 0, 0);
  if (!first) return std::nullopt;
  const auto stride_to = [&](int anchor, int cell, int channel) {
    if (anchor >= level.anchors || cell >= level.rows * level.columns || channel >= channels)
      return 0;
    const auto next = element_at(anchor, cell, channel);
    return next ? static_cast<int>(next->index - first->index) : 0;
  };
  return Field{first->value, static_cast<int>(first->index), stride_to(1, 0, 0), stride_to(0, 1, 0),
               stride_to(0, 0, 1)};
}

std::optional<Field> find_field(const Tracer& tracer, const Level& level, const Field& own,
                                int channels) {
  const auto first = tracer.formula({own.output, own.offset}).as_atom();
  if (!first) return std::nullopt;
  const bool whole_softmax = first->kind == Atom::kSoftmax && first->count == channels;
  if (first->kind > Atom::kSigmoid && !whole_softmax) return std::nullopt;
  auto field = fit_field(level, channels, [&](int anchor, int cell, int channel) {
    const auto atom = tracer.formula({own.output, own.at(anchor, cell, channel)}).as_atom();
    return atom ? std::optional(atom->element) : std::nullopt;
  });
  if (!field) return std::nullopt;
  if (first->kind != Atom::kPlain)
    field->squash = whole_softmax ? Field::kSoftmax : Field::kSigmoid;
  return proves_field(tracer, level, channels, own, std::array{*field}) ? field : std::nullopt;
}

std::optional<Field> find_field(const Tracer& tracer, const Table& table, const Grid& grid) {
  return find_field(tracer, {.anchors = grid.anchors, .rows = grid.rows, .columns = grid.columns},
                    table.field(grid), static_cast<int>(table.columns));
}

bool is_probability(const Tracer& tracer, Element element) {
  const Formula formula = tracer.formula(element);
  return formula.only_term() != nullptr && formula.constant() == 0 &&
         std::abs(formula.weight() - 1) < 1e-6 && formula.is_squashed();
}

bool is_score(const Tracer& tracer, Element element) {
  if (is_probability(tracer, element)) return true;
  const Node* node = tracer.graph().produced_by<op::Unary>(tracer.origin(element).value);
  return node != nullptr && node->as<op::Unary>()->kind == op::Unary::kSqrt;
}

}  // namespace besra::heads
