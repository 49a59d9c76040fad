#include "formats/open.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "formats/config/settings.hpp"
#include "formats/deepstream/deepstream.hpp"
#include "formats/file_kind.hpp"
#include "formats/load.hpp"

namespace besra {
namespace {

/// Nothing if `path` is not a config file.
std::optional<Config> read_any_config(const fs::path& path, const Options& options) {
  std::error_code ignored;  // The importer says what is wrong with the path.
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  const Bytes bytes = map_file(path);
  return with_context(path.string(), [&]() -> std::optional<Config> {
    const FileKind kind = identify(bytes);
    if (kind == FileKind::kBesraConfig) return read_config(bytes, path.parent_path());
    if (kind != FileKind::kDeepStreamConfig) return std::nullopt;
    return read_deepstream_config(bytes, path.parent_path(), options.device);
  });
}

void apply(const Config& config, const fs::path& source, Model& model) {
  Head& head = model.head;
  const auto state = [](auto& target, const auto& value) {
    if (value) target = value;
  };
  state(head.stated.score, config.detect.score);
  state(head.stated.iou, config.detect.iou);
  state(head.stated.top_k, config.detect.top_k);
  state(head.stated.max_detections, config.detect.max_detections);
  state(head.stated.nms, config.detect.nms);
  state(head.stated.multi_label, config.detect.multi_label);
  if (!config.detect.classes.empty()) head.stated.classes = config.detect.classes;
  if (config.clustering) {
    head.clustering = config.clustering;
    head.defaults.per_class = config.per_class;
    head.defaults.overlap = Overlap::kIou;  // DeepStream ignores a cfg's nms_kind.
  }
  if (!config.labels.empty()) {
    model.label_files = {{source.string(), config.labels, LabelFile::Origin::kGiven}};
  }
  model.notes.push_back("model: from " + config.model.string());
  std::ranges::copy(config.notes, std::back_inserter(model.notes));
  for (const std::string& warning : config.warnings) {
    warn("{}", model.notes.emplace_back(source.string() + ": " + warning));
  }
}

}  // namespace

OpenedModel open_model(const fs::path& source, const Options& options) {
  std::optional<Config> config = read_any_config(source, options);
  if (!config) return {load_model(source, options), {.model = source, .options = options}};

  Options flags = options;
  // A bare "cuda" leaves the choice of GPU to the file.
  if (flags.device == "cuda" && config->options.device.starts_with("cuda")) {
    flags.device = config->options.device;
  }
  config->options = merged(flags, config->options);
  if (!flags.labels.empty()) config->labels.clear();
  Model model = with_context(source.string(), [&] {
    require(!read_any_config(config->model, flags), "{}: is another config file, not a model",
            config->model.string());
    return load_model(config->model, config->options);
  });
  apply(*config, source, model);
  return {std::move(model), std::move(*config)};
}

}  // namespace besra
