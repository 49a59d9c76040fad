#include "formats/open.hpp"

#include "core/device.hpp"
#include "core/error.hpp"
#include "core/isa.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/config/settings.hpp"
#include "formats/deepstream/deepstream.hpp"
#include "formats/engine/engine.hpp"
#include "formats/hub/hub.hpp"
#include "formats/label_files.hpp"
#include "formats/load.hpp"
#include "formats/onnx/description.hpp"
#include "formats/plugins/plugins.hpp"
#include "image/placed_image.hpp"

namespace besra {
namespace {

/// Nothing if the file is not a config file.
std::optional<Config> read_any_config(const ModelFiles& files, const Options& options) {
  const Bytes& bytes = files.model().bytes;
  const fs::path folder = files.path().empty() ? files.folder() : files.path().parent_path();
  const FileKind kind = files.kind();
  return with_context(files.model().name, [&]() -> std::optional<Config> {
    if (kind == FileKind::kBesraConfig) return read_config(bytes, folder);
    if (kind != FileKind::kDeepStreamConfig) return std::nullopt;
    return read_deepstream_config(bytes, folder, options);
  });
}

/// A precision that the device lacks is left to the device, so that an engine runs anywhere.
bool suits(Precision precision, const Options& options) {
  const bool on_gpu = parse_device(options.device).has_value();
  if (precision == Precision::kBf16) return !on_gpu && has_bf16(active_isa());
  return on_gpu || precision != Precision::kFp16;
}

OpenedModel read_model(const ModelFiles& files, Config config, bool requires_labels = true) {
  OpenedModel opened{.config = std::move(config), .name = files.model().name};
  Options& options = opened.config.options;
  const auto adopt = [&](Engine& engine) {
    opened.inputs = std::move(engine.inputs);
    for (auto& [name, fixed] : opened.inputs)
      fixed.preprocess = with_defaults({.preprocess = options.preprocess}, fixed).preprocess;
    if (options.precision == Precision::kAuto && suits(engine.precision, options))
      options.precision = engine.precision;
    if (!options.levels) options.levels = engine.levels;
  };
  if (files.kind() == FileKind::kEngine) {
    require(!files.has_weights(), ErrorCode::kInvalidArgument, "{}: an engine has its own weights",
            opened.name);
    Engine engine = with_context(opened.name, [&] { return read_engine(files.model().bytes); });
    opened.model = std::move(engine.model);
    opened.model.notes.push_back("engine: built by Besra " + engine.built_by);
    opened.caches = std::move(engine.caches);
    if (options.batch.max == 0 && options.batch.opt == 1) options.batch = engine.batch;
    adopt(engine);
  } else {
    opened.model = import_model(files, options);
    if (std::optional<Engine> described = take_description(opened.model)) adopt(*described);
  }
  if (options.levels == kAutoLevels) options.levels.reset();
  if (const auto& spread = options.preprocess.std; spread && std::ranges::max(*spread) < 1) {
    warn("mean and std are for pixels from 0 to 255: multiply those for 0 to 1 by 255");
  }
  if (!options.labels.empty())
    opened.model.label_files = read_given_labels(options.labels, requires_labels);
  return opened;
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
  state(head.stated.tile, config.detect.tile);
  state(head.stated.tile_overlap, config.detect.tile_overlap);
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

OpenedModel open_files(const ModelSource& source, const Options& options) {
  const ModelFiles files = find_model(source, options);
  const std::string& name = files.model().name;
  std::optional<Config> config = read_any_config(files, options);
  if (!config) return read_model(files, {.model = ModelFiles::path_of(source), .options = options});

  // A config names files anywhere, so only one that the user named is followed.
  require(files.path().empty() || files.path() == ModelFiles::path_of(source),
          ErrorCode::kUnsupported, "{}: is a config file. If you trust it, name it by its path",
          name);
  // A download may be a config under a model's name, and cannot agree to a loss for its user.
  const std::string extension = lowercase(files.path().extension().string());
  require(config->options.overwrite != true || extension == ".yaml" || extension == ".yml",
          ErrorCode::kUnsupported,
          "{}: is a config file that allows overwriting. If you trust it, name it .yaml", name);
  Options flags = options;
  // A bare "cuda" leaves the choice of GPU to the file.
  if (lowercase(trim(flags.device)) == "cuda" && parse_device(config->options.device)) {
    flags.device = config->options.device;
  }
  config->options = merged(flags, config->options);
  if (!flags.labels.empty()) config->labels.clear();
  OpenedModel opened = with_context(name, [&] {
    const ModelFiles named = find_model(config->model, config->options);
    require(!read_any_config(named, flags), "{}: is another config file, not a model",
            named.model().name);
    return read_model(named, *config,
                      !flags.labels.empty() || files.kind() != FileKind::kBesraConfig);
  });
  const auto takes_colour = [](const TensorInfo& input) {
    return input.shape.size() == 4 && (input.shape[1] == 3 || input.shape[3] == 3);
  };
  require(!config->is_gray || std::ranges::none_of(opened.model.network.inputs, takes_colour),
          "{}: model-color-format=2 is grey, but the model takes colour", name);
  opened.name = name;
  apply(*config, name, opened.model);
  return opened;
}

}  // namespace

std::string OpenedModel::short_name() const { return fs::path(name).filename().string(); }

InputOptions OpenedModel::image_options(const Model& completed) const {
  for (std::size_t i = 0; i < completed.input_roles.size(); ++i) {
    const auto found = inputs.find(completed.network.inputs[i].name);
    if (completed.input_roles[i] <= InputRole::kImageChannelsLast && found != inputs.end())
      return found->second;
  }
  return {};
}

OpenedModel open_without_plugins(const ModelSource& source, const Options& options) {
  const ReadLog log;
  OpenedModel opened;
  try {
    opened = open_files(source, options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kIo) doubt_downloads(log.files());
    throw;
  }
  opened.files = log.files();
  std::ranges::copy(options.plugins, std::back_inserter(opened.files));
  return opened;
}

OutputGuard guard_outputs(const OpenedModel& opened) {
  OutputGuard guard;
  guard.set_overwrite(opened.config.options.overwrite);
  guard.protect(opened.files);
  return guard;
}

void bind_plugins(OpenedModel& opened) {
  const Options& options = opened.config.options;
  const Plugins plugins(options.plugins);
  with_context(opened.name, [&] { plugins.bind(opened.model, options.head); });
}

OpenedModel open_model(const ModelSource& source, const Options& options) {
  OpenedModel opened = open_without_plugins(source, options);
  bind_plugins(opened);
  return opened;
}

}  // namespace besra
