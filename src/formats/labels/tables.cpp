// Names in CSV and its like, and in one line of the form a;b;c.

#include <csv.h>

#include <algorithm>
#include <span>

#include "core/numbers.hpp"
#include "formats/labels/ids.hpp"
#include "formats/labels/names.hpp"

namespace besra::labels {
namespace {

using Row = std::vector<std::string>;
using Rows = std::span<const Row>;

// The words that head the names, the surest first.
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
    const std::string_view content = trim({static_cast<const char*>(data), size});
    // The library knows only double quotes.
    own.rows.back().emplace_back(content.starts_with('\'') ? unquoted(content) : content);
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

bool heads_names(std::string_view heading) {
  return std::ranges::count(kNameWords, as_word(heading)) > 0;
}

/// Columns past the end of the `header` are called by their places.
std::vector<Column> numbers_in(const Row& header, Rows body) {
  std::vector<Column> columns;
  for (const std::string& heading : header) columns.push_back({heading});
  for (const Row& row : body) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (i == columns.size()) columns.push_back({fmt::format("column {}", i + 1)});
      if (const auto number = to_id(row[i])) columns[i].numbers.push_back(*number);
    }
  }
  return columns;
}

std::optional<std::size_t> name_column(const Row& header, std::optional<std::size_t> id) {
  Row headings;
  std::ranges::transform(header, std::back_inserter(headings), as_word);
  for (const std::string_view word : kNameWords) {
    const std::size_t column = std::ranges::find(headings, word) - headings.begin();
    if (column < headings.size() && column != id) return column;
  }
  return std::nullopt;
}

std::optional<Columns> columns_by_header(const Row& header, Rows body) {
  std::vector<Column> columns = numbers_in(header, body);
  const std::optional<std::size_t> id = id_column(columns, body.size());
  std::optional<std::size_t> name = name_column(header, id);
  if (!name && id && header.size() == 2 && columns[*id].numbers.size() == body.size() &&
      !header[1 - *id].empty())
    name = 1 - *id;
  if (!name) return std::nullopt;
  columns[*name].numbers.clear();  // Names may be numbers.
  refuse_rivals(columns, body.size(), id);
  return Columns{*name, id};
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
  if (has_words.size() < 2) return std::nullopt;
  std::vector<Column> columns = numbers_in({}, rows);
  const auto is_whole = [&](const Column& column) { return column.numbers.size() == rows.size(); };
  std::size_t name = std::ranges::find(has_words, true) - has_words.begin();
  if (is_whole(columns[0]) && has_words.size() == 2) name = 1;
  if (name == has_words.size() ||
      (!is_whole(columns[0]) && std::ranges::count(has_words, true) != 1)) {
    return std::nullopt;
  }
  columns[name].numbers.clear();

  auto ids = std::ranges::find_if(columns, is_whole);
  if (ids != columns.begin() && std::ranges::count_if(columns, is_whole) == 1) {
    // Numbers after the names could as well count objects.
    require(std::ranges::any_of(ids->numbers, [](std::int64_t id) { return id == 0 || id == 1; }),
            "cannot tell whether its {} has ids: give the columns the headings 'name' and 'id'",
            ids->heading);
  } else if (ids != columns.begin()) {
    ids = std::ranges::find_if(columns,
                               [&](const Column& one) { return counts_rows(one, rows.size()); });
  }
  if (ids == columns.end()) return Columns{name};
  ids->heading.clear();
  const std::size_t id = ids - columns.begin();
  refuse_rivals(columns, rows.size(), id);
  return Columns{name, id};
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
    if ((to_id(rows[top][0]) || to_id(rows[top][1])) && !rows[top][0].empty()) break;
    if (const auto columns = columns_by_header(rows[top], rows.subspan(top + 1)))
      return names_in_columns(rows.subspan(top + 1), *columns);
  }
  // A header in other words stands out by having no id.
  const Rows body = rows.subspan(1);
  const std::vector<Column> numbers = numbers_in({}, body);
  for (std::size_t i = 0; rows[0].size() > 1 && i < numbers.size(); ++i) {
    if (numbers[i].numbers.size() == body.size() && i < rows[0].size() && !to_id(rows[0][i])) {
      rows = body;
      break;
    }
  }
  const auto is_wide = [](const Row& row) { return row.size() > 1; };
  if (2 * std::ranges::count_if(rows, is_wide) <= std::ssize(rows)) return std::nullopt;
  const auto columns = columns_by_content(rows);
  return columns ? std::optional(names_in_columns(rows, *columns)) : std::nullopt;
}

Names names_in_one_column(Rows rows) {
  if (!rows.empty() && heads_names(rows[0][0])) rows = rows.subspan(1);
  return names_in_columns(rows, {});
}

}  // namespace

bool is_header(std::string_view id, std::string_view name) {
  return heads_ids(id) && heads_names(name);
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
