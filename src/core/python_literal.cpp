#include "core/python_literal.hpp"

#include "core/numbers.hpp"

namespace besra {
namespace {

bool is_any(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

/// The half of a surrogate pair that is escaped at `at`, counted from `first`; or nothing.
std::optional<unsigned> surrogate(std::string_view text, std::size_t at, unsigned first) {
  if (text.size() < at + 6 || text.substr(at, 2) != "\\u") return std::nullopt;
  const unsigned offset = to_number<unsigned>(text.substr(at + 2, 4), 16).value_or(0) - first;
  return offset < 0x400 ? std::optional(offset) : std::nullopt;
}

/// Moves the string at the start of `rest` to `yaml`, in double quotes.
void move_string(std::string_view& rest, std::string& yaml) {
  const char quote = rest.front();
  yaml += '"';
  for (std::size_t i = 1; i < rest.size(); ++i) {
    const char c = rest[i];
    const char next = i + 1 < rest.size() ? rest[i + 1] : ' ';
    const auto high = surrogate(rest, i, 0xD800);
    const auto low = surrogate(rest, i + 6, 0xDC00);
    if (high && low) {
      yaml += fmt::format("\\U{:08x}", 0x10000 + (*high << 10) + *low);
      i += 11;
    } else if (next == '\'' && (c == '\\' || (c == '\'' && quote == '\''))) {
      yaml += rest[++i];
    } else if (c == '\\' && is_any(next, "\\\"/abfnrtvxuU")) {
      yaml += rest.substr(i++, 2);
    } else if (c == quote) {
      yaml += '"';
      return rest.remove_prefix(i + 1);
    } else {
      if (c == '"' || c == '\\') yaml += '\\';
      yaml += c;
    }
  }
  // The YAML parser would take a string that is never closed.
  fail(ErrorCode::kInvalidData, "a string is never closed");
}

}  // namespace

std::string python_as_yaml(std::string_view literal) {
  std::string yaml;
  char last = ',';  // The last character that is not white space.
  int tuples = 0;
  while (!literal.empty()) {
    const bool starts_value = is_any(last, "[{,:");
    if (starts_value && (literal.starts_with("u'") || literal.starts_with("u\"")))
      literal.remove_prefix(1);
    char c = literal.front();
    if (starts_value && is_any(c, "'\"")) {
      yaml += ' ';
      move_string(literal, yaml);
      last = '"';
    } else if (c == '#' && (starts_value || is_any(yaml.back(), " \n"))) {
      literal.remove_prefix(std::min(literal.find_first_of("\r\n"), literal.size()));
    } else {
      if (c == '(' && starts_value) {
        c = '[';
        ++tuples;
      } else if (c == ')' && tuples > 0) {
        c = ']';
        --tuples;
      }
      yaml += c == '\t' ? ' ' : c;
      if (!is_any(c, " \t\r\n")) last = c;
      literal.remove_prefix(1);
    }
  }
  return yaml;
}

}  // namespace besra
