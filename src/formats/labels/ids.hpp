#pragma once

// Which column of a table, or which key of a list's items, has the classes' ids.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace besra::labels {

struct Column {
  std::string heading;                ///< Empty if only its place says that it may have the ids.
  std::vector<std::int64_t> numbers;  ///< Its cells that are whole numbers, in their order.
};

/// A heading without case, spaces and punctuation.
std::string as_word(std::string_view heading);
/// Whether it is one of the usual headings of ids.
bool heads_ids(std::string_view heading);

/// Whether nearly each row has another number, and they count from 0 or 1 with few gaps.
bool counts_rows(const Column& column, std::size_t rows);

/// The column that is surest to have the ids, if any is.
std::optional<std::size_t> id_column(std::span<const Column> columns, std::size_t rows);

/// Throws if another column could be the ids, and has the rows in another order than `taken` has,
/// or without that, than the file has.
void refuse_rivals(std::span<const Column> columns, std::size_t rows,
                   std::optional<std::size_t> taken);

}  // namespace besra::labels
