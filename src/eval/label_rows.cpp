#include "eval/label_rows.hpp"

#include <algorithm>

#include "core/encoding.hpp"
#include "core/numbers.hpp"
#include "eval/data_set.hpp"

namespace besra {
namespace {

constexpr std::size_t kDotaCoordinates = 8;
constexpr std::size_t kShortestRow = 5;

std::vector<std::string> split_at(std::string_view line, std::string_view separators) {
  std::vector<std::string> words;
  while (!line.empty()) {
    const std::size_t end = std::min(line.find_first_of(separators), line.size());
    if (end > 0) words.emplace_back(line.substr(0, end));
    line.remove_prefix(std::min(end + 1, line.size()));
  }
  return words;
}

/// None for a comment, or for the lines with which DOTA's files start.
std::vector<std::string> words_of(std::string_view line) {
  line = trim(line.substr(0, line.find('#')));
  const std::string start = lowercase(line.substr(0, 12));
  if (start.starts_with("imagesource") || start.starts_with("gsd")) return {};
  std::vector<std::string> words = split_at(line, " \t;");
  // Tools that follow the locale write 0,5 for a half.
  const auto has_no_list = [](const std::string& word) {
    return word.find('.') == std::string::npos && !word.starts_with(',') && !word.ends_with(',') &&
           std::ranges::count(word, ',') <= 1;
  };
  if (words.size() < kShortestRow || !std::ranges::all_of(words, has_no_list))
    return split_at(line, " \t;,");
  for (std::string& word : words) std::ranges::replace(word, ',', '.');
  return words;
}

std::vector<double> leading_numbers(const std::vector<std::string>& words) {
  std::vector<double> values;
  for (const std::string& word : words) {
    const auto value = to_number<double>(word);
    if (!value) break;
    values.push_back(*value);
  }
  return values;
}

LabelRow parse_row(const std::vector<std::string>& words) {
  LabelRow row{.values = leading_numbers(words)};
  std::ranges::for_each(row.values, checked_coordinate);
  // Ten numbers in pixels are DOTA's, with a number for a name.
  if (row.values.size() == kDotaCoordinates + 2 && words.size() == row.values.size() &&
      std::any_of(&row.values[1], &row.values[kDotaCoordinates], [](double x) { return x > 2; }) &&
      words[kDotaCoordinates].find('.') == std::string::npos && words.back().size() == 1) {
    row.values.resize(kDotaCoordinates);
  }
  if (row.values.size() == words.size() && words.size() >= kShortestRow) {
    const auto is_whole = [](const std::string& word) {
      return to_number<std::int64_t>(word).has_value();
    };
    row.ends_in_count =
        is_whole(words.back()) && std::none_of(words.begin() + 1, words.end() - 1, is_whole);
    return row;
  }
  require(row.values.size() == kDotaCoordinates && words.size() <= kDotaCoordinates + 2,
          "expected 'class cx cy width height' or a polygon, as for YOLO, or DOTA's eight "
          "coordinates and a name");
  row.name = words[kDotaCoordinates];
  if (words.size() == kDotaCoordinates + 2) {
    const double flag = to_number<double>(words.back()).value_or(-1);
    require(
        flag == 0 || flag == 1 || flag == 2,
        "'{}' is no mark of difficulty. If it is a score, these are predictions, not ground truth",
        printable(words.back()));
    row.difficult = flag != 0;
  }
  return row;
}

}  // namespace

std::vector<LabelRow> read_label_rows(const fs::path& file) {
  const std::string text = read_text(file);
  std::vector<LabelRow> rows;
  int number = 0;
  for (const std::string_view line : split_lines(text)) {
    ++number;
    const std::vector<std::string> words = words_of(line);
    if (words.empty()) continue;
    rows.push_back(with_context(fmt::format("{}: line {}", file.string(), number),
                                [&] { return parse_row(words); }));
    rows.back().line = number;
  }
  return rows;
}

bool holds_label_rows(const fs::path& file) {
  const Bytes bytes = as_utf8(map_file(file), file.string());
  const std::string_view text = without_byte_order_mark(bytes.text());
  return std::ranges::any_of(split_lines(text), [](std::string_view line) {
    return leading_numbers(words_of(line)).size() >= kShortestRow;
  });
}

}  // namespace besra
