#include "formats/labels/names.hpp"

#include <cmath>

#include "core/numbers.hpp"
#include "detect/labels.hpp"

namespace besra::labels {

void add_name(Names& names, std::int64_t id, std::string_view name) {
  name = trim(name);
  if (id == -1 && names_the_background(name)) return;
  require(id >= 0, "the id {} is negative", id);
  require(id < kMostNames, ErrorCode::kLimitExceeded, "is past the limit of {} class names",
          kMostNames);
  if (name.empty()) return;
  if (id >= std::ssize(names)) names.resize(id + 1);
  if (!names[id].empty() && names[id] != name) {
    fail(ErrorCode::kInvalidData, "'{}' and '{}' both have the id {}", printable(names[id]),
         printable(name), id);
  }
  names[id] = name;
}

std::string_view unquoted(std::string_view name) {
  const std::string_view rest = name.ends_with(',') ? name.substr(0, name.size() - 1) : name;
  const bool is_quoted = rest.size() > 2 && (rest[0] == '"' || rest[0] == '\'') &&
                         rest.find(rest[0], 1) == rest.size() - 1;
  return is_quoted ? rest.substr(1, rest.size() - 2) : name;
}

std::optional<std::int64_t> to_id(std::string_view text) {
  text = trim(text);
  if (const auto whole = to_number<std::int64_t>(text)) return whole;
  constexpr double kLargestExact = 1e15;
  const std::optional<double> number = to_number<double>(text);
  if (!number || *number != std::floor(*number) || std::abs(*number) > kLargestExact)
    return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

}  // namespace besra::labels
