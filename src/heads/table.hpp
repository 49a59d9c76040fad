#pragma once

// Values that list candidates, and the way from their rows back to the convolutions.

#include <functional>

#include "detect/decoding.hpp"
#include "heads/trace.hpp"

namespace besra::heads {

/// Rows of a table that come from one feature map.
struct Grid {
  int64_t first_row = 0;
  int anchors = 1;
  int rows = 1;
  int columns = 1;
  bool anchor_outermost = false;

  int cells() const { return rows * columns; }
  int64_t row_of(int anchor, int cell) const {
    return first_row +
           (anchor_outermost ? int64_t{anchor} * cells() + cell : int64_t{cell} * anchors + anchor);
  }
};

/// Part of a value, seen as a row for each candidate.
struct Table {
  ValueId value = kNoValue;
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t row_stride = 0;
  int64_t columns = 0;
  int64_t column_stride = 1;

  bool exists() const { return columns > 0; }
  Element at(int64_t row, int64_t column) const {
    return {value, offset + row * row_stride + column * column_stride};
  }
  /// `count` columns, from `first` on.
  Table part(int64_t first, int64_t count) const;
  Table transposed() const { return {value, offset, columns, column_stride, rows, row_stride}; }
  /// For a level of one anchor and one row of `rows` cells, which reads the value as it is.
  Field field(Field::Squash squash = Field::kAsIs) const;
  /// For the level of a grid, which reads its rows as they are. lift() may read them further back.
  Field field(const Grid& grid) const;
};

/// A value of the shape [1..., rows, columns], or [1..., rows, 1..., columns].
std::optional<Table> as_table(const Graph& graph, ValueId value);
/// The value as a table with this many rows, either way round; else one that does not exist.
Table with_rows(const Graph& graph, ValueId value, int64_t rows);

/// The feature maps that the table's first column comes from, in turn; none unless all rows do.
std::vector<Grid> find_grids(const Tracer& tracer, const Table& table);

/// Where a level's field comes from, if each entry is proved to be a copy, a sigmoid or a softmax
/// of elements that lie evenly in one value.
std::optional<Field> find_field(const Tracer& tracer, const Level& level, const Field& own,
                                int channels);
/// The same for a grid's share of a table.
std::optional<Field> find_field(const Tracer& tracer, const Table& table, const Grid& grid);

/// The field that holds the first of these elements and its neighbours. It is a guess, with no
/// squash.
std::optional<Field> fit_field(
    const Level& level, int channels,
    const std::function<std::optional<Element>(int anchor, int cell, int channel)>& element_at);

/// The cell of a feature map that a formula is made from.
std::optional<std::pair<ValueId, Pixel>> source_pixel(const Tracer& tracer, const Formula& formula);

/// Whether the element is a sigmoid, a softmax or a product of those.
bool is_probability(const Tracer& tracer, Element element);
/// The same, or a root, as PicoDet takes of such a product.
bool is_score(const Tracer& tracer, Element element);

}  // namespace besra::heads
