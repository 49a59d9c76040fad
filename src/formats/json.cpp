#include "formats/json.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra {

Json Json::parse(std::string_view text) {
  try {
    return {std::make_shared<const nlohmann::json>(nlohmann::json::parse(text)), ""};
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail(ErrorCode::kInvalidData, "is not valid JSON: {}",
         printable(message.substr(message.find(' ') + 1, 300)));
  }
}

Json Json::read(const fs::path& path) {
  const std::string text = read_text(path);
  return with_context(path.string(), [&] { return parse(text); });
}

Json::operator bool() const { return value_ && !value_->is_null(); }
bool Json::is_object() const { return value_ && value_->is_object(); }
bool Json::is_array() const { return value_ && value_->is_array(); }

void Json::expect(bool holds, std::string_view kind) const {
  if (holds) return;
  const std::string place = place_.empty() ? "the document" : printable(place_);
  require(static_cast<bool>(*this), "{} is missing", place);
  fail(ErrorCode::kInvalidData, "{} must be {}", place, kind);
}

Json Json::operator[](const std::string& key) const {
  std::string place = place_.empty() ? key : place_ + "." + key;
  if (*this) expect(is_object(), "an object");
  if (!*this || !value_->contains(key)) return {nullptr, std::move(place)};
  return {{value_, &value_->at(key)}, std::move(place)};
}

std::vector<std::string> Json::keys() const {
  expect(is_object(), "an object");
  std::vector<std::string> keys;
  for (const auto& member : value_->items()) keys.push_back(member.key());
  return keys;
}

std::vector<Json> Json::items() const {
  expect(is_array(), "a list");
  std::vector<Json> items;
  for (const nlohmann::json& item : *value_) {
    items.push_back({{value_, &item}, fmt::format("{}[{}]", place_, items.size())});
  }
  return items;
}

std::string Json::text() const {
  expect(value_ && value_->is_string(), "a string");
  return value_->get<std::string>();
}

double Json::number() const {
  expect(value_ && value_->is_number(), "a number");
  return value_->get<double>();
}

std::int64_t Json::integer(std::int64_t least, std::int64_t most) const {
  expect(value_ && value_->is_number_integer() && number() >= static_cast<double>(least) &&
             number() <= static_cast<double>(most),
         fmt::format("a whole number from {} to {}", least, most));
  return value_->get<std::int64_t>();
}

bool Json::flag() const {
  expect(value_ && value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

}  // namespace besra
