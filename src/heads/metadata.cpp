#include "heads/metadata.hpp"

#include <yaml-cpp/yaml.h>

#include "core/log.hpp"
#include "core/python_literal.hpp"

namespace besra::heads {
namespace {

/// The values are Python literals. Returns false for a bad one.
bool read_entry(const Model& model, const std::string& key,
                const std::function<void(const YAML::Node&)>& use) {
  const auto entry = model.metadata.find(key);
  if (entry == model.metadata.end()) return true;
  try {
    use(YAML::Load(python_as_yaml(entry->second)));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

std::vector<std::string> names_in(const YAML::Node& node) {
  if (!node.IsMap()) return node.as<std::vector<std::string>>();
  std::vector<std::string> names(node.size());
  for (const auto& entry : node) {
    names.at(entry.first.as<std::size_t>()) = entry.second.as<std::string>();
  }
  return names;
}

}  // namespace

void adopt_metadata(Model& model) {
  const auto adopt = [&](const std::string& key, const auto& use) {
    if (!read_entry(model, key, use)) warn("the metadata's '{}' cannot be read", key);
  };
  adopt("names", [&](const YAML::Node& node) {
    if (!model.labels.empty()) return;
    model.labels = names_in(node);
    model.notes.emplace_back("labels: from the metadata");
  });
  adopt("imgsz", [&](const YAML::Node& node) {
    if (model.stated_preprocess.size) return;
    const auto sides = node.IsScalar() ? std::vector{node.as<int>()} : node.as<std::vector<int>>();
    model.stated_preprocess.size = {sides.at(sides.size() - 1), sides.front()};
  });
}

std::string export_argument(const Model& model, const std::string& name) {
  std::string value;
  read_entry(model, "args", [&](const YAML::Node& node) { value = node[name].as<std::string>(); });
  return value;
}

}  // namespace besra::heads
