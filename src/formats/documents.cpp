#include "formats/documents.hpp"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "core/numbers.hpp"

namespace besra {
namespace {

using nlohmann::json;

std::string with_nulls(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i);
    if (!in_string && (rest.starts_with("NaN") || rest.starts_with("Infinity"))) {
      if (result.ends_with('-')) result.pop_back();
      result += "null";
      i += rest.starts_with("NaN") ? 2 : 7;
      continue;
    }
    result += text[i];
    if (text[i] == '"') in_string = !in_string;
    if (text[i] == '\\' && rest.size() > 1) result += text[++i];
  }
  return result;
}

bool is_quoted(const YAML::Node& node) { return node.Tag() == "!"; }

/// Aliases let a small file stand for a vast tree, so each node takes from `budget`.
json converted(const YAML::Node& node, int depth, std::int64_t& budget) {
  budget -= 1 + std::ssize(node.Scalar());
  require(depth <= limits::kNesting && budget >= 0, ErrorCode::kLimitExceeded,
          "line {}: lists are nested too deeply, or repeated too often", node.Mark().line + 1);
  if (node.IsScalar()) return node.Scalar();
  json tree;
  if (node.IsSequence()) {
    tree = json::array();
    for (const YAML::Node& item : node) tree.push_back(converted(item, depth + 1, budget));
  } else if (node.IsMap()) {
    tree = json::object();
    for (const auto& entry : node) {
      const std::string& key = entry.first.Scalar();
      budget -= std::ssize(key);
      json value = converted(entry.second, depth + 1, budget);
      const auto number = to_number<std::int64_t>(entry.second.Scalar());
      if (number && is_quoted(entry.first) && !is_quoted(entry.second)) value = *number;
      if (to_number<std::int64_t>(key) && tree.contains(key)) {
        fail(ErrorCode::kInvalidData, "line {}: {} is there twice", entry.first.Mark().line + 1,
             key);
      }
      tree[key] = std::move(value);
    }
  }
  return tree;
}

}  // namespace

json parse_python_json(std::string_view text) {
  const bool has_words =
      text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos;
  try {
    return has_words ? json::parse(with_nulls(text)) : json::parse(text);
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    fail(ErrorCode::kInvalidData, "is not valid JSON: {}",
         printable(message.substr(message.find(' ') + 1, 300)));
  }
}

json parse_yaml(std::string_view text) {
  std::int64_t budget = 4 * std::ssize(text) + 65536;
  try {
    // The library takes a lone CR for part of a line.
    return converted(YAML::Load(fmt::format("{}\n", fmt::join(split_lines(text), "\n"))), 0,
                     budget);
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::kInvalidData, "line {}: {}", error.mark.line + 1, printable(error.msg));
  }
}

}  // namespace besra
