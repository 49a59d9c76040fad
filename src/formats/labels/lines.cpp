// One name a line, which may have a number before or after it.

#include <algorithm>
#include <set>

#include "core/numbers.hpp"
#include "detect/labels.hpp"
#include "formats/labels/names.hpp"

namespace besra::labels {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kBlanks = " \t";

struct Line {
  int number = 0;
  std::string_view text;
};

struct Numbered {
  std::int64_t id = 0;
  std::string_view name;
  bool is_marked = false;  ///< More than one space sets the number apart, so it is not of the name.
};

/// "7 cat", "7: cat", "7. cat", "7) cat", "[7] cat" or "7 - cat"; but not "7up", "1.5 l", "4:3" or
/// "4-way".
std::optional<Numbered> with_number_first(std::string_view line) {
  if (line.find_first_of("[(#") == 0) line.remove_prefix(1);
  const std::size_t end = std::min(line.find_first_not_of(kDigits), line.size());
  const auto id = to_number<std::int64_t>(line.substr(0, end));
  if (!id) return std::nullopt;
  const std::string_view after = line.substr(end);
  const std::string_view rest = trim(after);
  if (rest.empty()) return Numbered{*id};
  const bool has_mark =
      rest.starts_with("- ") || std::string_view(":.)]=").find(rest[0]) != std::string_view::npos;
  if (has_mark && rest.find_first_of(kDigits) != 1)
    return Numbered{*id, trim(rest.substr(1)), true};
  if (rest.size() == after.size()) return std::nullopt;
  return Numbered{*id, rest, after.size() > rest.size() + 1 || after[0] == '\t'};
}

/// "cat 7", "cat: 7", "cat = 7", "cat - 7", "cat (7)" or "cat  # 7"; but not "R2" or "F-16".
std::optional<Numbered> with_number_last(std::string_view line) {
  if (line.ends_with(')') || line.ends_with(']')) line.remove_suffix(1);
  std::size_t start = line.find_last_not_of(kDigits) + 1;
  if (line.ends_with(" -1")) --start;
  const auto id = to_number<std::int64_t>(line.substr(start));
  const std::string_view before = line.substr(0, start);
  const std::string_view name = before.substr(0, before.find_last_not_of(" \t:=#-([") + 1);
  const bool is_apart = before.find_first_of(" \t:=", name.size()) != std::string_view::npos;
  return id && is_apart && !name.empty() && !to_id(name) ? std::optional(Numbered{*id, name})
                                                         : std::nullopt;
}

/// Whether the numbers count the lines, unlike those of "10 mph" or of "1 finger, 2 fingers".
bool are_ids(const std::vector<Numbered>& lines) {
  std::set<std::int64_t> ids;
  std::set<std::string_view> stems;
  std::size_t named = 0;
  for (const Numbered& line : lines) {
    ids.insert(line.id);
    if (line.name.empty() || names_the_background(line.name)) continue;
    ++named;
    stems.insert(line.name.substr(0, line.name.size() - (line.name.ends_with('s') ? 1 : 0)));
  }
  const auto has_name = [](const Numbered& line) { return !line.name.empty(); };
  if (2 * std::ranges::count_if(lines, has_name) <= std::ssize(lines)) return false;
  if (std::ranges::any_of(lines, &Numbered::is_marked)) return true;
  // Large lists, such as ImageNet's, repeat a few names.
  if (ids.size() < lines.size() || 4 * stems.size() <= 3 * named) return false;
  constexpr std::int64_t kManyLines = 10;
  const std::int64_t count = std::ssize(ids);
  const std::int64_t last = *ids.rbegin();
  return *ids.begin() == 0 ||
         (*ids.begin() == 1 && (last == count || (count >= kManyLines && last <= 2 * count)));
}

std::optional<Names> numbered_names(std::vector<Line> lines, decltype(with_number_first) read) {
  std::erase_if(lines, [](const Line& line) { return line.text.empty(); });
  if (lines.empty()) return std::nullopt;
  const std::string_view first = lines[0].text;
  const std::size_t gap = std::min(first.find_first_of(kBlanks), first.size());
  const std::string_view left = first.substr(0, gap);
  const std::string_view right = first.substr(gap);
  if (is_header(left, right) || (!right.empty() && is_header(right, left)))
    lines.erase(lines.begin());
  std::vector<Numbered> numbered;
  const Line* odd = nullptr;
  for (const Line& line : lines) {
    if (const auto parts = read(line.text)) {
      numbered.push_back(*parts);
    } else if (odd == nullptr) {
      odd = &line;
    }
  }
  // Even one name may have a number, so it takes most of several lines to blame the others.
  const bool has_enough =
      odd == nullptr || (numbered.size() > 1 && 2 * numbered.size() > lines.size());
  if (!has_enough || !are_ids(numbered)) return std::nullopt;
  if (odd != nullptr) {
    fail(ErrorCode::kInvalidData, "line {}: '{}' has no number, unlike most lines", odd->number,
         printable(odd->text));
  }
  Names names;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    with_context(fmt::format("line {}", lines[i].number),
                 [&] { add_name(names, numbered[i].id, unquoted(numbered[i].name)); });
  }
  return names;
}

/// An empty line after every name is spacing, and stands for no id.
bool is_double_spaced(const std::vector<Line>& lines) {
  return std::ranges::adjacent_find(lines, [](const Line& a, const Line& b) {
           return !a.text.empty() && !b.text.empty();
         }) == lines.end();
}

}  // namespace

Names names_in_lines(std::string_view text) {
  std::vector<Line> lines;
  int number = 0;
  for (const std::string_view line : split_lines(text)) {
    require(++number <= 2 * kMostNames, ErrorCode::kLimitExceeded,
            "is past the limit of {} class names", kMostNames);
    if (!line.starts_with("# ") || trim(line).size() == 1) lines.push_back({number, trim(line)});
  }
  for (const auto read : {with_number_first, with_number_last}) {
    if (std::optional<Names> names = numbered_names(lines, read)) return *std::move(names);
  }
  const auto named =
      std::ranges::count_if(lines, [](const Line& line) { return !line.text.empty(); });
  const bool skips_blanks = named > 1 && is_double_spaced(lines);
  Names names;
  std::int64_t id = 0;
  for (const Line& line : lines) {
    if (!line.text.empty()) add_name(names, id, unquoted(line.text));
    if (!line.text.empty() || !skips_blanks) ++id;
  }
  return names;
}

}  // namespace besra::labels
