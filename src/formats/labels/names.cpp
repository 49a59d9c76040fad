#include "formats/labels/names.hpp"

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

std::optional<std::int64_t> to_id(std::string_view text) {
  text = trim(text);
  const std::size_t point = text.find('.');
  if (point != std::string_view::npos && point + 1 < text.size() &&
      text.find_first_not_of('0', point + 1) == std::string_view::npos) {
    text = text.substr(0, point);
  }
  return to_number<std::int64_t>(text);
}

}  // namespace besra::labels
