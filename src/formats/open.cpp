#include "formats/open.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/deepstream/deepstream.hpp"
#include "formats/engine/engine.hpp"
#include "formats/hub/hub.hpp"
#include "formats/label_files.hpp"
#include "formats/load.hpp"
#include "formats/onnx/description.hpp"
#include "formats/plugins/plugins.hpp"
#include "formats/text_files.hpp"
#include "resolve/explain.hpp"
#include "resolve/resolve.hpp"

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

OpenedModel read_model(const ModelFiles& files, Config config, bool requires_labels = true) {
  OpenedModel opened{.config = std::move(config), .name = files.model().name};
  Options& options = opened.config.options;
  const auto adopt = [&](Engine& engine) {
    for (const auto& [name, fixed] : engine.inputs)
      opened.inputs[name] = over_engine(options, fixed);
    record(engine.options, {Evidence::kGiven, kStoredWithTheModel}, opened.model.evidence);
    options = over_engine(options, engine.options);
  };
  if (files.kind() == FileKind::kEngine) {
    require(!files.has_weights(), ErrorCode::kInvalidArgument, "{}: an engine has its own weights",
            opened.name);
    Engine engine = with_context(opened.name, [&] { return read_engine(files.model().bytes); });
    opened.model = std::move(engine.model);
    opened.model.notes.push_back("engine: built by Besra " + engine.built_by);
    opened.caches = std::move(engine.caches);
    adopt(engine);
  } else {
    opened.model = import_model(files, options);
    if (std::optional<Engine> described = take_description(opened.model)) adopt(*described);
  }
  find_text_model(opened.model, files, options.text_model);
  if (options.levels == kAutoLevels) options.levels.reset();
  if (const auto& spread = options.preprocess.std; spread && std::ranges::max(*spread) < 1) {
    warn("mean and std are for pixels from 0 to 255: multiply those for 0 to 1 by 255");
  }
  if (!options.labels.empty())
    opened.model.label_files = read_given_labels(options.labels, requires_labels);
  return opened;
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
  if (!options.labels.empty()) config->labels.clear();
  Config chosen = *config;
  chosen.options = over_config(options, config->options);
  OpenedModel opened = with_context(name, [&] {
    const ModelFiles named = find_model(config->model, chosen.options);
    require(!read_any_config(named, options), "{}: is another config file, not a model",
            named.model().name);
    return read_model(named, chosen,
                      !options.labels.empty() || files.kind() != FileKind::kBesraConfig);
  });
  const auto takes_colour = [](const TensorInfo& input) {
    return input.shape.size() == 4 && (input.shape[1] == 3 || input.shape[3] == 3);
  };
  require(!config->is_gray || std::ranges::none_of(opened.model.network.inputs, takes_colour),
          "{}: model-color-format=2 is grey, but the model takes colour", name);
  opened.name = name;
  adopt_config(*config, name, opened.model);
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
  record(options, {Evidence::kGiven, kFromTheCaller}, opened.model.evidence);
  opened.files = log.files();
  std::ranges::copy(options.plugins, std::back_inserter(opened.files));
  return opened;
}

std::string resolve_opened(OpenedModel& opened) {
  Resolved resolved = with_context(
      opened.name, [&] { return resolve_if_detector(opened.model, opened.config.options); });
  opened.model = std::move(resolved.model);
  return resolved.head_problem;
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
