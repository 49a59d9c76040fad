#include "formats/transformers/config.hpp"

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::transformers {
namespace {

constexpr std::int64_t kLargestSize = 1 << 16;
constexpr std::size_t kLongestList = 256;

}  // namespace

std::int64_t Config::size(const std::string& key, std::int64_t absent) const {
  return integer(key, absent, 1, kLargestSize);
}

std::int64_t Config::integer(const std::string& key, std::int64_t absent, std::int64_t least,
                             std::int64_t most) const {
  return has(key) ? json_[key].integer(least, most) : absent;
}

std::int64_t Config::multiple(const std::string& key, double absent, std::int64_t base) const {
  const double product = (has(key) ? json_[key].number() : absent) * static_cast<double>(base);
  require(product >= 1 && product <= kLargestSize, "{} gives a size of {}, which is out of range",
          key, product);
  return static_cast<std::int64_t>(product);
}

float Config::number(const std::string& key, float absent) const {
  return has(key) ? static_cast<float>(json_[key].number()) : absent;
}

std::string Config::text(const std::string& key, const std::string& absent) const {
  std::string value = json_[key].text_or(absent);
  require(!value.empty() || !has(key), "{} is empty", key);
  return value;
}

Ints Config::sizes(const std::string& key, Ints absent) const {
  return integers(key, std::move(absent), 1, kLargestSize);
}

Ints Config::integers(const std::string& key, Ints absent, std::int64_t least,
                      std::int64_t most) const {
  if (!has(key)) return absent;
  Ints list;
  for (const Json& item : json_[key].items()) list.push_back(item.integer(least, most));
  require(list.size() <= kLongestList, ErrorCode::kLimitExceeded,
          "{} is past the limit of {} values", key, kLongestList);
  return list;
}

Ints Config::pair(const std::string& key, Ints absent) const {
  if (!has(key)) return absent;
  Ints sides = json_[key].is_array() ? sizes(key, {}) : Ints(2, size(key, 0));
  require(sides.size() == 2, "{} must hold a height and a width", key);
  return sides;
}

void Config::expect_text(const std::string& key, const std::string& supported) const {
  const std::string value = text(key, supported);
  if (value != supported) refuse(fmt::format("{} '{}'", key, printable(value)));
}

void Config::expect_flag(const std::string& key, bool supported) const {
  if (flag(key, supported) != supported) refuse(fmt::format("{} {}", key, !supported));
}

void Config::expect_integer(const std::string& key, std::int64_t supported) const {
  const std::int64_t value = integer(key, supported, -kLargestSize, kLargestSize);
  if (value != supported) refuse(fmt::format("{} {}", key, value));
}

void refuse(const std::string& what) {
  fail(ErrorCode::kUnsupported, "{} is not supported; export the model to ONNX", what);
}

}  // namespace besra::transformers
