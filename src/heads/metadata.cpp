#include "heads/metadata.hpp"

#include <yaml-cpp/yaml.h>

#include "core/log.hpp"
#include "core/python_literal.hpp"
#include "core/text.hpp"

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

/// The task of one of Ultralytics' modules with a dense head; empty for any other name.
std::string_view task_of_module(const std::string& name) {
  // YOLOESegment and WorldDetect have the task last, and Pose26 has it first.
  for (const std::string_view task : {"segment", "pose", "obb", "detect"}) {
    if (lowercase(name).find(task) != std::string::npos) return task;
  }
  return "";
}

}  // namespace

void adopt_metadata(Model& model) {
  const auto adopt = [&](const std::string& key, const auto& use) {
    if (!read_entry(model, key, use)) warn("the metadata's '{}' cannot be read", key);
  };
  adopt("names", [&](const YAML::Node& node) {
    if (!model.labels.empty()) return;
    model.labels = names_in(node);
    model.evidence.try_emplace("labels", Evidence{Evidence::kStated, "from the metadata"});
  });
  adopt("imgsz", [&](const YAML::Node& node) {
    if (model.stated_preprocess.size) return;
    const auto sides = node.IsScalar() ? std::vector{node.as<int>()} : node.as<std::vector<int>>();
    model.stated_preprocess.size = {sides.at(sides.size() - 1), sides.front()};
    model.evidence.try_emplace("size", Evidence{Evidence::kStated, "from the metadata"});
  });
}

bool UltralyticsHead::is_consistent() const {
  return task_of_module(name).empty() || task_of_module(name) == task;
}

UltralyticsHead ultralytics_head(const Model& model) {
  UltralyticsHead head;
  std::string task;
  read_entry(model, "head", [&](const YAML::Node& node) { head.name = node.as<std::string>(); });
  read_entry(model, "task", [&](const YAML::Node& node) { task = node.as<std::string>(); });
  head.task = task_of_module(task.empty() ? head.name : task);
  read_entry(model, "names",
             [&](const YAML::Node& node) { head.classes = static_cast<int>(node.size()); });
  const bool readable = read_entry(model, "kpt_shape", [&](const YAML::Node& node) {
    head.keypoint_shape = node.as<std::array<int, 2>>();
  });
  if (!readable) head.keypoint_shape.emplace();  // It fits no head.
  return head;
}

}  // namespace besra::heads
