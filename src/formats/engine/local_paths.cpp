#include "formats/engine/local_paths.hpp"

#include <yaml-cpp/yaml.h>

#include <set>

#include "core/file.hpp"
#include "core/python_literal.hpp"
#include "detect/exported_values.hpp"
#include "resolve/explain.hpp"

namespace besra {
namespace {

/// Trainers write where their data lay into any other entry, and even into keys.
bool is_kept(std::string_view key) {
  static const std::set<std::string_view> kKept{
      // What Besra reads.
      exported::kDescription, kNoHead, "args", "end2end", "head", "imgsz", "kpt_shape", "names",
      "stride", "task",
      // What other tools read, and whose model it is.
      "batch", "channels", "kpt_names", "labels", "author", "copyright", "date", "licence",
      "license", "version"};
  return kKept.contains(key);
}

/// Of the arguments of an Ultralytics export, those that are true or false.
std::string switches_in(const std::string& arguments) {
  std::vector<std::string> kept;
  try {
    const YAML::Node all = YAML::Load(python_as_yaml(arguments));
    for (const char* name : {"dynamic", "half", "int8", "nms"}) {
      if (bool on = false; all[name] && YAML::convert<bool>::decode(all[name], on))
        kept.push_back(fmt::format("'{}': {}", name, all[name].Scalar()));
    }
  } catch (const std::exception&) {
    kept.clear();  // No one else could read them either.
  }
  return fmt::format("{{{}}}", fmt::join(kept, ", "));
}

}  // namespace

void forget_local_paths(Model& model) {
  std::erase_if(model.notes, [](const std::string& note) { return note.find('/') != note.npos; });
  for (auto& [name, evidence] : model.evidence) {
    if (evidence.source == Evidence::kGiven) evidence.reason = kStoredWithTheModel;
    if (evidence.reason.find('/') != std::string::npos)
      evidence.reason = "from the source model's files";
  }
  for (LabelFile& file : model.label_files) file.path = fs::path(file.path).filename().string();
  std::erase_if(model.metadata, [](const auto& entry) { return !is_kept(entry.first); });
  if (const auto arguments = model.metadata.find("args"); arguments != model.metadata.end())
    arguments->second = switches_in(arguments->second);
}

}  // namespace besra
