#include "formats/deepstream/key_file.hpp"

#include <ini.h>
#include <yaml-cpp/yaml.h>

#include "core/numbers.hpp"

namespace besra::deepstream {
namespace {

struct Parser {
  std::vector<std::string_view> lines;
  int count = 0;  ///< Of the lines read.
  KeyFile file;
};

char* read_line(char* buffer, int size, void* state) {
  auto& parser = *static_cast<Parser*>(state);
  if (parser.count == std::ssize(parser.lines)) return nullptr;
  // Trimmed, or the library would take an indented line as more of the value before it.
  buffer[trim(parser.lines[parser.count++]).copy(buffer, size - 3)] = '\0';
  return buffer;
}

int add_entry(void* state, const char* group, const char* key, const char*) {
  auto& parser = *static_cast<Parser*>(state);
  // The library's own value ends with its line buffer, or at a list's " ;".
  std::string_view value = parser.lines[parser.count - 1];
  value.remove_prefix(value.find_first_of("=:") + 1);
  value = trim(value.substr(0, std::min(value.find(" #"), value.find("\t#"))));
  parser.file[lowercase(trim(group))].entries[lowercase(key)] = {std::string(value), parser.count};
  return 1;
}

KeyFile parse_ini(std::vector<std::string_view> lines) {
  Parser parser{std::move(lines)};
  const int failed = ini_parse_stream(read_line, &parser, add_entry, &parser);
  require(failed == 0, "line {}: expected [group] or key=value", failed);
  return std::move(parser.file);
}

KeyFile parse_maps(const std::string& text) {
  KeyFile file;
  // Aliases can repeat a group, so the file's size is no bound.
  std::int64_t budget = 4 * std::ssize(text) + 65536;
  const YAML::Node root = YAML::Load(text);
  require(root.IsMap(), "expected groups such as 'property:'");
  for (const auto& group : root) {
    require(group.second.IsMap() || group.second.IsNull(),
            "line {}: expected indented lines of 'key: value' under {}",
            group.first.Mark().line + 1, printable(group.first.Scalar()));
    auto& entries = file[lowercase(group.first.Scalar())].entries;
    for (const auto& entry : group.second) {
      const int line = entry.first.Mark().line + 1;
      const std::string& key = entry.first.Scalar();
      require(entry.second.IsScalar() || entry.second.IsNull(),
              "line {}: {}: expected one value, with semicolons between a list's items", line,
              printable(key));
      budget -= 1 + std::ssize(key) + std::ssize(entry.second.Scalar());
      require(budget >= 0, ErrorCode::kLimitExceeded, "line {}: is repeated too often", line);
      entries[lowercase(key)] = {std::string(trim(entry.second.Scalar())), line};
    }
  }
  return file;
}

/// Removes a key, and parses its value.
template <class Parse>
auto take(Group& group, std::string_view key, Parse parse) -> std::optional<decltype(parse(key))> {
  const auto found = group.entries.find(key);
  if (found == group.entries.end()) return std::nullopt;
  const Group::Entry entry = found->second;
  group.entries.erase(found);
  return with_context(fmt::format("line {}: {}", entry.line, key),
                      [&] { return parse(entry.value); });
}

}  // namespace

std::optional<std::string> Group::text(std::string_view key) {
  return take(*this, key, [](std::string_view text) { return std::string(text); });
}

std::vector<float> Group::numbers(std::string_view key, float least, float most) {
  const auto parse = [&](std::string_view list) {
    if (list.ends_with(';')) list.remove_suffix(1);
    return parse_numbers(list, least, most, ';');
  };
  return take(*this, key, parse).value_or(std::vector<float>());
}

std::optional<float> Group::number(std::string_view key, float least, float most) {
  return take(*this, key, [&](std::string_view text) { return parse_number(text, least, most); });
}

std::optional<int> Group::integer(std::string_view key, int least, int most) {
  return take(*this, key, [&](std::string_view text) { return parse_number(text, least, most); });
}

bool Group::flag(std::string_view key) {
  const auto parse = [](std::string_view text) {
    const std::string word = lowercase(text);
    require(word == "1" || word == "true" || word == "0" || word == "false",
            "expected 1, 0, true or false, not '{}'", printable(text));
    return word == "1" || word == "true";
  };
  return take(*this, key, parse).value_or(false);
}

KeyFile parse_key_file(const Bytes& bytes) {
  const auto text = as_text(bytes);
  const std::vector<std::string_view> lines = split_lines(text);
  if (std::ranges::any_of(lines, [](std::string_view line) { return trim(line).starts_with('['); }))
    return parse_ini(lines);
  try {
    // The library takes a lone CR for part of a line.
    return parse_maps(fmt::format("{}\n", fmt::join(lines, "\n")));
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::kInvalidData, "line {}: {}", error.mark.line + 1, printable(error.msg));
  }
}

}  // namespace besra::deepstream
