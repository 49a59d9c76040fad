#include "formats/labels/ids.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::labels {
namespace {

// The surest first.
constexpr std::string_view kIdWords[] = {
    "classid", "categoryid", "labelid",  "classindex", "labelindex", "id",     "index", "idx",
    "class",   "label",      "category", "no",         "nr",         "number", "value"};

/// As "yolo_id" does, which need not be the id of a class.
bool hints_at_ids(const Column& column) {
  const std::string word = as_word(column.heading);
  return std::ranges::any_of(std::array{"id", "idx", "index", "code", "num", "number"},
                             [&](const char* end) { return word.ends_with(end); });
}

/// Pandas writes its index without a heading, and reads that back under this one.
bool is_unheaded(const Column& column) {
  const std::string word = as_word(column.heading);
  return word.empty() || word == "unnamed0";
}

/// A few cells may be spoilt: that makes an error of their rows, not another kind of column.
bool is_distinct(const Column& column, std::size_t rows) {
  const std::vector<std::int64_t>& numbers = column.numbers;
  return 2 * numbers.size() > rows &&
         10 * std::set(numbers.begin(), numbers.end()).size() > 9 * numbers.size();
}

/// A background may have -1.
bool starts_as_ids(const Column& column, std::size_t rows) {
  const std::int64_t least = std::ranges::min(column.numbers);
  return least >= -1 && std::cmp_less_equal(least, 1 + rows - column.numbers.size());
}

/// The rows by their numbers.
std::vector<std::size_t> order_of(const std::vector<std::int64_t>& numbers) {
  std::vector<std::size_t> order(numbers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t row) { return numbers[row]; });
  return order;
}

}  // namespace

std::string as_word(std::string_view heading) {
  std::string word = lowercase(heading);
  std::erase_if(
      word, [](char c) { return std::string_view(" \t_-#.:").find(c) != std::string_view::npos; });
  return word;
}

bool heads_ids(std::string_view heading) {
  const std::string word = as_word(heading);
  return word.empty() || std::ranges::count(kIdWords, word) > 0;
}

bool counts_rows(const Column& column, std::size_t rows) {
  return is_distinct(column, rows) && starts_as_ids(column, rows) &&
         std::cmp_less_equal(std::ranges::max(column.numbers), 2 * rows);
}

std::optional<std::size_t> id_column(std::span<const Column> columns, std::size_t rows) {
  const auto first = [&](const auto& suits) -> std::optional<std::size_t> {
    const auto found = std::ranges::find_if(columns, [&](const Column& column) {
      return 2 * column.numbers.size() > rows && suits(column);
    });
    if (found == columns.end()) return std::nullopt;
    return found - columns.begin();
  };
  for (const std::string_view word : kIdWords) {
    if (const auto found = first([&](const Column& c) { return as_word(c.heading) == word; }))
      return found;
  }
  const auto hinted = first([&](const Column& c) {
    return hints_at_ids(c) && is_distinct(c, rows) && starts_as_ids(c, rows);
  });
  return hinted ? hinted : first(is_unheaded);
}

void refuse_rivals(std::span<const Column> columns, std::size_t rows,
                   std::optional<std::size_t> taken) {
  const bool is_headed = taken && !is_unheaded(columns[*taken]);
  const std::vector<std::size_t> order =
      order_of(taken ? columns[*taken].numbers : std::vector<std::int64_t>(rows));
  // A row without an id is an error of its own.
  if (order.size() < rows) return;
  for (const Column& column : columns) {
    const bool could_be_ids = is_headed ? counts_rows(column, rows) && !is_unheaded(column)
                                        : counts_rows(column, rows) ||
                                              (hints_at_ids(column) && is_distinct(column, rows));
    require(!could_be_ids || order_of(column.numbers) == order,
            "cannot tell whether the classes go by '{}' or by {}: call their ids 'id', and leave "
            "the other numbers out",
            printable(column.heading),
            is_headed ? fmt::format("'{}'", printable(columns[*taken].heading))
            : taken   ? "the first numbers"
                      : "their order in the file");
  }
}

}  // namespace besra::labels
