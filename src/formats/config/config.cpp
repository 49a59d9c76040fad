#include "formats/config/config.hpp"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "resolve/settings.hpp"

namespace besra {
namespace {

std::string scalar(const YAML::Node& value) {
  require(value.IsScalar(), "expected a single value");
  return std::string(trim(value.Scalar()));
}

/// A lone value, or the items of a list. Lists within it are joined, as for YOLOv5's anchors.
std::vector<std::string> items_of(const YAML::Node& value) {
  // Aliases can repeat an item, so the file's size is no bound.
  constexpr std::size_t kLongest = std::size_t{1} << 22;
  std::vector<std::string> items;
  std::size_t length = 0;
  const auto each = [](const YAML::Node& list, const auto& visit) {
    if (!list.IsSequence()) return visit(list);
    for (const YAML::Node& item : list) visit(item);
  };
  const auto add = [&](const YAML::Node& item) {
    length += items.emplace_back(scalar(item)).size() + 1;
    require(length <= kLongest, ErrorCode::kLimitExceeded, "is past the limit of {} characters",
            kLongest);
  };
  each(value, [&](const YAML::Node& row) { each(row, add); });
  return items;
}

fs::path located(const std::string& name, const fs::path& folder) {
  return name.starts_with("hf:") ? fs::path(name) : folder / name;
}

void read_setting(Config& config, const std::string& key, const YAML::Node& value,
                  const fs::path& folder) {
  std::vector<std::string> keys{"version", "model"};
  for (const Setting& setting : settings_of(config.options)) {
    if (setting.name == key) {
      const OptionValue& field = setting.field;
      if (field.repeats) {
        for (const std::string& item : items_of(value)) field.read(item);
      } else {
        field.read(field.is_path ? located(scalar(value), folder).string()
                                 : fmt::to_string(fmt::join(items_of(value), ",")));
      }
      return;
    }
    keys.push_back(setting.name);
  }
  fail(ErrorCode::kInvalidData, "is not a key of a Besra config file. The keys are {}",
       fmt::to_string(fmt::join(keys, ", ")));
}

void read_entry(Config& config, const std::string& key, const YAML::Node& value,
                const fs::path& folder) {
  require(!value.IsNull(), "has no value");
  // Configs are downloaded with their models, and told by content, not by name.
  require(key != "plugin" && key != "plugins", ErrorCode::kUnsupported,
          "a config file never loads code. If you trust the library, name it with --plugin");
  if (key == "version") {
    require(scalar(value) == "1", ErrorCode::kUnsupported,
            "this release of Besra reads config files of version 1, not '{}'",
            printable(scalar(value)));
  } else if (key == "model") {
    config.model = located(scalar(value), folder);
  } else if (key == "labels" && value.IsSequence()) {
    config.labels = items_of(value);
  } else {
    read_setting(config, key, value, folder);
    require(config.options.backend.find('=') == std::string::npos, ErrorCode::kUnsupported,
            "a config file cannot give options to another runtime, since some load code or write "
            "files. If you trust them, give them with --backend");
  }
}

YAML::Node parse(const Bytes& bytes) {
  // The library takes a lone CR for part of a line.
  const std::string lines = fmt::format("{}\n", fmt::join(split_lines(as_text(bytes)), "\n"));
  try {
    const YAML::Node root = YAML::Load(lines);
    require(root.IsMap(), "expected lines of the form 'key: value'");
    return root;
  } catch (const YAML::DeepRecursion& error) {
    fail(ErrorCode::kLimitExceeded, "line {}: lists are nested too deeply", error.mark.line + 1);
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::kInvalidData, "line {}: {}", error.mark.line + 1, error.msg);
  }
}

}  // namespace

Config read_config(const Bytes& bytes, const fs::path& folder) {
  Config config;
  std::set<std::string> seen;
  for (const auto& entry : parse(bytes)) {
    std::string key = lowercase(entry.first.Scalar());
    std::ranges::replace(key, '_', '-');
    with_context(fmt::format("line {}: {}", entry.first.Mark().line + 1, printable(key)), [&] {
      require(seen.insert(key).second, "is given twice");
      read_entry(config, key, entry.second, folder);
    });
  }
  require(!config.model.empty(), "names no model: add a line 'model: FILE'");
  return config;
}

}  // namespace besra
