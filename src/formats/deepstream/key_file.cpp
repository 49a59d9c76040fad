#include "formats/deepstream/key_file.hpp"

#include <ini.h>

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

KeyFile parse_key_file(const Bytes& bytes) {
  Parser parser{split_lines(as_text(bytes))};
  const int failed = ini_parse_stream(read_line, &parser, add_entry, &parser);
  require(failed == 0, "line {}: expected [group] or key=value", failed);
  return std::move(parser.file);
}

}  // namespace besra::deepstream
