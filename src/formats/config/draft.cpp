#include <yaml-cpp/yaml.h>

#include "formats/config/config.hpp"
#include "resolve/explain.hpp"

namespace besra {
namespace {

template <class T>
std::string as_yaml(const T& value) {
  YAML::Emitter emitter;
  emitter << YAML::Flow << value;
  return emitter.c_str();
}

std::string seen_from(const fs::path& folder, const fs::path& path) {
  if (path.string().starts_with("hf:")) return path.string();
  // Only the folders are resolved: side files lie beside a link, not beside its target.
  const fs::path parent =
      with_context(fmt::format("from {} to {}", folder.string(), path.string()), [&] {
        return fs::proximate(fs::absolute(path).parent_path(), folder.empty() ? "." : folder);
      });
  return (parent / path.filename()).lexically_normal().string();
}

}  // namespace

std::string draft_config(Config config, const Model* found, const fs::path& folder) {
  std::string text = "# Name this file wherever Besra takes a model. Flags override it.\n";
  if (found != nullptr) {
    Options own = options_of(*found);
    own.detect.max_detections
        .reset();  // The model's own holds for each tile, and a given one for all.
    config.options = merged(config.options, own);
  } else {
    text += "# The head could not be told. Choose one from docs/models.md, and check the input.\n";
  }
  config.options.overwrite.reset();  // That flag was for the draft itself.
  text += fmt::format("version: 1\nmodel: {}\n", as_yaml(seen_from(folder, config.model)));

  auto group = Setting::Group::kModel;
  for (const Setting& setting : settings_of(config.options)) {
    const OptionValue& field = setting.field;
    const std::string value = field.written();
    if (std::exchange(group, setting.group) != setting.group) text += '\n';
    std::string entry = setting.name + ": ";
    if (setting.name == "prompt" && !value.empty()) {
      entry += as_yaml(config.options.detect.prompt);
    } else if (!value.empty()) {
      entry += as_yaml(field.is_path ? seen_from(folder, value) : value);
    } else if (setting.name == "labels" && !config.labels.empty()) {
      entry += as_yaml(config.labels);
    } else {
      entry = fmt::format("# {}{}", entry, field.form.empty() ? "true" : field.form);
    }
    text += fmt::format("{:<30}  # {}\n", entry, setting.help);
  }
  return text;
}

}  // namespace besra
