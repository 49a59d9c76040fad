// Names in CSV and its like, and in one line of the form a;b;c.

#include <csv.h>

#include <algorithm>
#include <span>

#include "core/numbers.hpp"
#include "formats/labels/names.hpp"

namespace besra::labels {
namespace {

using Row = std::vector<std::string>;
using Rows = std::span<const Row>;
using Words = std::span<const std::string_view>;

// The words that head a column, the surest first.
constexpr std::string_view kIdWords[] = {
    "classid", "categoryid", "labelid",  "classindex", "labelindex", "id",     "index", "idx",
    "class",   "label",      "category", "no",         "nr",         "number", "value", ""};
constexpr std::string_view kNameWords[] = {
    "displayname", "classname", "categoryname", "labelname", "name",       "names",
    "classnames",  "label",     "labels",       "class",     "classes",    "category",
    "categories",  "object",    "signname",     "title",     "description"};

/// Spreadsheets may have a title above the header.
constexpr std::size_t kMostTitleRows = 5;

struct Columns {
  std::size_t name = 0;
  std::optional<std::size_t> id;
};

/// Rows without their empty last cells, and none that is all empty. Nothing if a quote is left
/// open.
std::optional<std::vector<Row>> parse_rows(std::string_view text, char separator) {
  struct State {
    std::vector<Row> rows{1};
    std::int64_t cells = 0;
  } state;
  constexpr std::int64_t kMostCells = 4 * kMostNames;
  const auto add_cell = [](void* data, std::size_t size, void* user) {
    State& own = *static_cast<State*>(user);
    if (++own.cells > kMostCells) return;
    own.rows.back().emplace_back(trim({static_cast<const char*>(data), size}));
  };
  const auto end_row = [](int /*character*/, void* user) {
    std::vector<Row>& rows = static_cast<State*>(user)->rows;
    while (!rows.back().empty() && rows.back().back().empty()) rows.back().pop_back();
    if (!rows.back().empty()) rows.emplace_back();
  };
  csv_parser parser{};
  csv_init(&parser, 0);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, text.size() + 1);
  const bool is_read =
      csv_parse(&parser, text.data(), text.size(), add_cell, end_row, &state) == text.size();
  // A quote within a cell is taken as it is, so only the end is checked strictly.
  csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
  const bool is_closed = csv_fini(&parser, add_cell, end_row, &state) == 0;
  csv_free(&parser);
  require(state.cells <= kMostCells, ErrorCode::kLimitExceeded,
          "is past the limit of {} class names", kMostNames);
  state.rows.pop_back();
  return is_read && is_closed ? std::optional(std::move(state.rows)) : std::nullopt;
}

std::string_view cell(const Row& row, std::size_t column) {
  return column < row.size() ? row[column] : std::string_view();
}

std::string as_word(std::string_view heading) {
  std::string word = lowercase(heading);
  std::erase_if(
      word, [](char c) { return std::string_view(" \t_-#.:").find(c) != std::string_view::npos; });
  return word;
}

bool is_among(Words words, std::string_view heading) {
  return std::ranges::count(words, as_word(heading)) > 0;
}

std::ptrdiff_t count_ids(Rows rows, std::size_t column) {
  return std::ranges::count_if(
      rows, [&](const Row& row) { return to_id(cell(row, column)).has_value(); });
}

/// The column that has the surest of `words` above it, among those that `suits`.
std::optional<std::size_t> headed(const Row& header, Words words, const auto& suits) {
  Row headings;
  std::ranges::transform(header, std::back_inserter(headings), as_word);
  for (const std::string_view word : words) {
    const std::size_t column = std::ranges::find(headings, word) - headings.begin();
    if (column < headings.size() && suits(column)) return column;
  }
  return std::nullopt;
}

std::optional<Columns> columns_by_header(const Row& header, Rows body) {
  std::optional<std::size_t> id;
  if (header.size() > 1) {
    id = headed(header, kIdWords,
                [&](std::size_t column) { return 2 * count_ids(body, column) > std::ssize(body); });
  }
  const auto name = headed(header, kNameWords, [&](std::size_t column) { return column != id; });
  if (name) return Columns{*name, id};
  if (id && header.size() == 2 && count_ids(body, *id) == std::ssize(body) &&
      !header[1 - *id].empty())
    return Columns{1 - *id, id};
  return std::nullopt;
}

/// Numbers, colours, and the keys of Open Images and WordNet.
bool is_code(std::string_view text) {
  const auto is_key = [&](char first, std::size_t size, int base) {
    return text.size() == size && text[0] == first && to_number<std::int64_t>(text.substr(1), base);
  };
  return text.empty() || to_number<double>(text) || is_key('#', 7, 16) || is_key('n', 9, 10) ||
         text.starts_with("/m/") || text.starts_with("/g/");
}

/// A table without a header shows its names by having nothing else that could be names.
std::optional<Columns> columns_by_content(Rows rows) {
  std::vector<bool> has_words;
  for (const Row& row : rows) {
    has_words.resize(std::max(has_words.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) has_words[i] = has_words[i] || !is_code(row[i]);
  }
  const auto are_ids = [&](std::size_t column) {
    return count_ids(rows, column) == std::ssize(rows);
  };
  const std::size_t name = std::ranges::find(has_words, true) - has_words.begin();
  if (has_words.size() < 2) return std::nullopt;
  if (are_ids(0) && (name < has_words.size() || has_words.size() == 2))
    return Columns{name < has_words.size() ? name : 1, 0};
  if (std::ranges::count(has_words, true) != 1) return std::nullopt;
  if (has_words.size() > 2 || name != 0 || !are_ids(1)) return Columns{name};
  // Numbers after the names could as well count objects.
  const auto is_first = [](const Row& row) { return to_id(row[1]) == 0 || to_id(row[1]) == 1; };
  require(std::ranges::any_of(rows, is_first),
          "cannot tell whether its second column has ids: give the columns the headings 'name' and "
          "'id'");
  return Columns{0, 1};
}

Names names_in_columns(Rows rows, Columns columns) {
  Names names;
  for (std::int64_t place = 0; place < std::ssize(rows); ++place) {
    const Row& row = rows[place];
    const auto id = columns.id ? to_id(cell(row, *columns.id)) : place;
    if (!id) {
      fail(ErrorCode::kInvalidData, "the row '{}' has no id",
           printable(fmt::format("{}", fmt::join(row, ", "))));
    }
    add_name(names, *id, cell(row, columns.name));
  }
  return names;
}

Names names_in_row(const Row& row, char separator) {
  if (row.size() == 2 && is_header(row[0], row[1])) return {};
  if (separator != ';' && row.size() == 2 && to_id(row[0]) && !to_id(row[1]))
    return names_in_columns({&row, 1}, {1, 0});
  Names names;
  for (std::int64_t id = 0; id < std::ssize(row); ++id) add_name(names, id, row[id]);
  return names;
}

std::optional<Names> names_in_rows(Rows rows) {
  for (std::size_t top = 0; top <= kMostTitleRows && top + 1 < rows.size(); ++top) {
    if (rows[top].size() < 2) continue;
    if (count_ids(rows.subspan(top, 1), 0) + count_ids(rows.subspan(top, 1), 1) > 0 &&
        !rows[top][0].empty())
      break;
    if (const auto columns = columns_by_header(rows[top], rows.subspan(top + 1)))
      return names_in_columns(rows.subspan(top + 1), *columns);
  }
  // A header in other words stands out by having no id.
  const Rows body = rows.subspan(1);
  for (const std::size_t column : {0, 1}) {
    if (rows[0].size() > 1 && count_ids(rows, column) == std::ssize(body) &&
        count_ids(body, column) == std::ssize(body)) {
      rows = body;
    }
  }
  const auto is_wide = [](const Row& row) { return row.size() > 1; };
  if (2 * std::ranges::count_if(rows, is_wide) <= std::ssize(rows)) return std::nullopt;
  const auto columns = columns_by_content(rows);
  return columns ? std::optional(names_in_columns(rows, *columns)) : std::nullopt;
}

Names names_in_one_column(Rows rows) {
  if (!rows.empty() && is_among(kNameWords, rows[0][0])) rows = rows.subspan(1);
  return names_in_columns(rows, {});
}

}  // namespace

bool is_header(std::string_view id, std::string_view name) {
  return is_among(kIdWords, id) && is_among(kNameWords, name);
}

std::optional<Names> names_in_table(std::string_view text, bool is_csv) {
  const auto is_narrow = [](const Row& row) { return row.size() == 1; };
  bool has_columns = false;
  for (const char separator : {'\t', ';', ',', '|'}) {
    if (text.find(separator) == std::string_view::npos) continue;
    const auto rows = parse_rows(text, separator);
    if (!rows || rows->empty()) continue;
    if (rows->size() == 1 && (separator == ';' || !is_narrow(rows->front())))
      return names_in_row(rows->front(), separator);
    if (auto names = names_in_rows(*rows)) return names;
    const bool is_one_column = std::ranges::all_of(*rows, is_narrow);
    has_columns |= std::ranges::none_of(*rows, is_narrow);
    // Each line ends in the separator, as in "a;".
    if (is_one_column &&
        std::ranges::count(text, separator) + 1 >= std::max<std::ptrdiff_t>(std::ssize(*rows), 3) &&
        separator != '\t')
      return is_csv
                 ? names_in_one_column(*rows)
                 : names_in_lines(fmt::format("{}", fmt::join(names_in_columns(*rows, {}), "\n")));
  }
  if (!is_csv) return std::nullopt;
  const auto rows = parse_rows(text, '\t');
  if (!rows) fail(ErrorCode::kInvalidData, "a quote is never closed");
  require(!has_columns, "cannot tell which column has the names: give it the heading 'name'");
  return names_in_one_column(*rows);
}

}  // namespace besra::labels
