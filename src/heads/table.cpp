#include "heads/table.hpp"

namespace besra::heads {
namespace {

std::optional<Element> source_of(const Tracer& tracer, Element element) {
  const Formula formula = tracer.formula(element);
  if (formula.is_constant()) return std::nullopt;
  return formula.terms().rbegin()->first.front().element;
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

std::optional<Table> as_table(const Graph& graph, ValueId value) {
  const Shape& shape = graph.shape(value);
  const int64_t size = element_count(shape);
  if (shape.size() < 2 || size == 0) return std::nullopt;
  const int64_t rows = size / shape.back();
  if (std::find(shape.begin(), shape.end() - 1, rows) == shape.end() - 1) return std::nullopt;
  return Table{.value = value, .rows = rows, .row_stride = shape.back(), .columns = shape.back()};
}

std::vector<int> Grid::sample_cells() const {
  std::vector<int> samples{0, 1, columns - 1, columns, cells() - columns, cells() - 1};
  for (const double share : {0.236, 0.618}) samples.push_back(static_cast<int>(share * cells()));
  std::erase_if(samples, [&](int cell) { return cell >= cells(); });
  return samples;
}

std::vector<Grid> find_grids(const Tracer& tracer, const Table& table) {
  constexpr std::size_t kMostGrids = 64;
  constexpr int kMostAnchors = 128;
  std::vector<Grid> grids;
  for (int64_t row = 0; row < table.rows;) {
    const auto source = source_of(tracer, table.at(row, 0));
    const auto pixel = source ? tracer.pixel(*source) : std::nullopt;
    if (!pixel || pixel->cell != 0 || grids.size() == kMostGrids) return {};
    const auto cell_at = [&](int64_t later) -> int64_t {
      const auto other = later < table.rows ? source_of(tracer, table.at(later, 0)) : std::nullopt;
      return other && other->value == source->value ? tracer.pixel(*other)->cell : -1;
    };
    Grid grid{.first_row = row,
              .rows = static_cast<int>(pixel->rows),
              .columns = static_cast<int>(pixel->columns),
              .anchor_outermost = cell_at(row + 1) == 1};
    while (grid.anchors < kMostAnchors &&
           cell_at(row + int64_t{grid.anchors} * grid.cells()) >= 0) {
      ++grid.anchors;
    }
    for (const int cell : grid.sample_cells()) {
      if (cell_at(grid.row_of(grid.anchors - 1, cell)) != cell) return {};
    }
    row += int64_t{grid.anchors} * grid.cells();
    grids.push_back(grid);
  }
  return grids;
}

std::optional<Field> fit_field(
    const Grid& grid, int64_t channels,
    const std::function<std::optional<Element>(int64_t row, int64_t channel)>& element_at) {
  const auto first = element_at(grid.first_row, 0);
  if (!first) return std::nullopt;
  const auto stride_to = [&](int anchor, int cell, int channel) {
    if (anchor >= grid.anchors || cell >= grid.cells() || channel >= channels) return 0;
    const auto next = element_at(grid.row_of(anchor, cell), channel);
    return next ? static_cast<int>(next->index - first->index) : 0;
  };
  const Field field{first->value, static_cast<int>(first->index), stride_to(1, 0, 0),
                    stride_to(0, 1, 0), stride_to(0, 0, 1)};
  const auto fits = [&](int anchor, int cell, int64_t channel) {
    const int64_t index = field.offset + int64_t{anchor} * field.anchor_stride +
                          int64_t{cell} * field.cell_stride + channel * field.channel_stride;
    return element_at(grid.row_of(anchor, cell), channel) == Element{field.output, index};
  };
  for (int64_t channel = 0; channel < channels; ++channel) {
    if (!fits(0, 0, channel)) return std::nullopt;
  }
  for (int anchor = 0; anchor < grid.anchors; ++anchor) {
    for (const int cell : grid.sample_cells()) {
      if (!fits(anchor, cell, channels - 1)) return std::nullopt;
    }
  }
  return field;
}

std::optional<Field> find_field(const Tracer& tracer, const Table& table, const Grid& grid) {
  const auto first = tracer.formula(table.at(grid.first_row, 0)).as_atom();
  if (!first) return std::nullopt;
  const bool whole_softmax = first->kind == Atom::kSoftmax && first->count == table.columns;
  if (first->kind > Atom::kSigmoid && !whole_softmax) return std::nullopt;
  auto field = fit_field(grid, table.columns, [&](int64_t row, int64_t column) {
    const auto atom = tracer.formula(table.at(row, column)).as_atom();
    return atom && atom->kind == first->kind ? std::optional(atom->element) : std::nullopt;
  });
  if (field && first->kind != Atom::kPlain) {
    field->squash = whole_softmax ? Field::kSoftmax : Field::kSigmoid;
  }
  return field;
}

bool is_probability(const Tracer& tracer, Element element) {
  const Formula formula = tracer.formula(element);
  const auto* term = formula.only_term();
  return term != nullptr && formula.constant() == 0 && std::abs(term->second - 1) < 1e-6 &&
         std::ranges::all_of(
             term->first,
             [](const Atom& atom) {
               return atom.kind == Atom::kSigmoid || atom.kind == Atom::kSoftmax;
             });
}

bool is_score(const Tracer& tracer, Element element) {
  if (is_probability(tracer, element)) return true;
  const Node* node = tracer.graph().produced_by<op::Unary>(tracer.origin(element).value);
  return node != nullptr && node->as<op::Unary>()->kind == op::Unary::kSqrt;
}

}  // namespace besra::heads
