#include "besra/engine.hpp"

#include "backends/registry/registry.hpp"
#include "besra/version.hpp"
#include "core/log.hpp"
#include "detect/allowed_shapes.hpp"
#include "formats/encryption.hpp"
#include "formats/engine/engine.hpp"
#include "formats/open.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"
#include "quantize/quantize.hpp"
#include "runtime/image_runner.hpp"
#include "runtime/network_runner.hpp"

namespace besra {
namespace {

void check_allowed(const Model& model) {
  for (const auto [min, max] : model.allowed.batches) {
    require(1 <= min && min <= max, ErrorCode::kInvalidArgument, "{} to {} is no range of batches",
            min, max);
  }
  for (const auto [min, max] : model.allowed.sizes) {
    require(1 <= min.width && min.width <= max.width && 1 <= min.height && min.height <= max.height,
            ErrorCode::kInvalidArgument, "{}x{} to {}x{} is no range of sizes", min.width,
            min.height, max.width, max.height);
    require(model.settled, ErrorCode::kInvalidArgument,
            "sizes apply only to a model that takes images");
    for (const Size size : {min, max}) {
      with_context(fmt::format("size {}x{}", size.width, size.height), [&] {
        Model sized = model;
        complete_model(sized, {.preprocess = {.size = size}});
        make_detection_graph(sized, size);
      });
    }
  }
}

void quantize_if_asked(OpenedModel& opened, const Calibration& calibration) {
  Model& model = opened.model;
  const Options& options = opened.config.options;
  const bool is_given = !calibration.images.empty() || !calibration.table.empty();
  if (is_quantized(model.network)) {
    return require(!is_given, ErrorCode::kInvalidArgument,
                   "is quantised already, so it takes no calibration");
  }
  if (options.precision != Precision::kInt8) {
    return require(!is_given, ErrorCode::kInvalidArgument, "calibration needs --precision int8");
  }
  require(model.settled, ErrorCode::kUnsupported,
          "calibration needs to know the model's head and pre-processing");
  make_backend(options);  // A missing GPU shows now, and not after the calibration.
  quantize_model(model, opened.image_options(model), calibration,
                 *make_backend({.threads = options.threads}), options.threads);
}

void list_plugin_operator(const CustomOperator* custom, std::vector<std::string>& names) {
  if (custom != nullptr && std::ranges::count(names, custom->name()) == 0)
    names.push_back(custom->name());
}

void list_plugin_operators(const Network& network, std::vector<std::string>& names) {
  for (const Layer& layer : network.layers) {
    list_plugin_operator(layer.custom.get(), names);
    for (const auto& [name, attribute] : layer.attributes) {
      if (const auto* branch = std::get_if<std::shared_ptr<const Network>>(&attribute))
        list_plugin_operators(**branch, names);
    }
  }
}

void list_plugin_operators(const Model& model, std::vector<std::string>& names) {
  list_plugin_operators(model.network, names);
  list_plugin_operator(model.custom_head.get(), names);
}

/// Specialises a network as far as its inputs' shapes are known, which throws if it cannot run, and
/// tells whether that leaves layers to the plain kernels.
bool has_slow_layers(const Network& network) {
  std::vector<Shape> shapes;
  for (const TensorInfo& input : network.inputs) {
    Shape& shape = shapes.emplace_back(input.shape);
    if (!shape.empty() && shape[0] < 0) shape[0] = 1;
    if (shape.empty() || std::ranges::count(shape, -1) > 0) return false;
  }
  return lower(network, shapes).tail.has_value();
}

/// Throws if the model cannot run.
void examine(OpenedModel& opened, Compatibility& result) {
  Model& model = opened.model;
  const Options& options = opened.config.options;
  check_operators(model.network);
  check_precision(model.network, options.precision);
  if (options.batch.max > 0) check_batch(model.allowed, options.batch.opt);
  result.head_problem = complete_if_detector(model, options);
  if (!result.head_problem.empty()) {
    result.has_slow_layers = has_slow_layers(model.network);
    return;
  }
  const Preprocess preprocess =
      overridden(*model.preprocess, opened.image_options(model).preprocess);
  const Size size = place(preprocess, {640, 480}).input;
  if (preprocess.size != Size{}) check_size(model.allowed, size.width, size.height);
  result.has_slow_layers = static_cast<bool>(make_detection_graph(model, size).decoding.on_host);
}

std::vector<std::byte> engine_of(OpenedModel opened, const BuildOptions& build) {
  const Options options = opened.config.options;
  Model& model = opened.model;
  with_context(opened.name, [&] {
    check_operators(model.network);
    if (!build.allowed.batches.empty()) model.allowed.batches = build.allowed.batches;
    if (!build.allowed.sizes.empty()) model.allowed.sizes = build.allowed.sizes;
    const std::string head_problem = settle(model, options);
    if (!head_problem.empty()) {
      has_slow_layers(model.network);  // Throws if it cannot even give those.
      warn("the engine will give bare tensors only: {}", head_problem);
    }
    for (const auto& [name, fixed] : build.inputs) {
      require(std::ranges::count(model.network.inputs, name, &TensorInfo::name) > 0,
              ErrorCode::kInvalidArgument, "there is no input '{}'", name);
      overridden(Preprocess{}, fixed.preprocess);  // Throws if they make no sense.
      opened.inputs[name] = fixed;
    }
    model.head.defaults = overridden(model.head.defaults, build.defaults);
    check_allowed(model);
    quantize_if_asked(opened, build.calibration);
  });

  // Compiling proves that the engine runs, and has the device work out what the file is to keep.
  Engine engine{std::string(version()), model, opened.inputs, options.batch, options.precision};
  if (model.settled) {
    ImageRunner runner(std::move(opened));
    runner.detect(std::span<const Frame>(), build.defaults);  // Checks the class ids.
    engine.caches = runner.backend().caches();
  } else {
    const NetworkRunner runner(std::move(opened));
  }
  std::vector<std::byte> bytes = encode_engine(engine);
  if (const std::optional<Key> key = key_of(options)) return key->encrypt(bytes);
  return bytes;
}

}  // namespace

std::vector<std::byte> build_engine(const ModelSource& model, const Options& options,
                                    const BuildOptions& build) {
  return engine_of(open_model(model, options), build);
}

void write_engine(const fs::path& path, const ModelSource& model, const Options& options,
                  const BuildOptions& build) {
  AtomicFile file(path);  // First, so that a wrong path does not cost a whole build.
  OpenedModel opened = open_model(model, options);
  refuse_to_replace(opened.files, path);
  refuse_to_replace({opened.config.options.labels, options.key_file, build.calibration.table},
                    path);
  file.write(engine_of(std::move(opened), build));
  file.commit();
}

Compatibility check_compatibility(const ModelSource& source, const Options& options) {
  Compatibility result;
  try {
    OpenedModel opened = open_without_plugins(source, options);
    // An engine knows what it needs, even if that is missing; another model shows it once it is
    // bound.
    list_plugin_operators(opened.model, result.plugin_operators);
    bind_plugins(opened);
    list_plugin_operators(opened.model, result.plugin_operators);
    make_backend(opened.config.options);
    with_context(opened.name, [&] { examine(opened, result); });
    result.runs = true;
  } catch (const Error& error) {
    result.reason = error.what();
  }
  return result;
}

}  // namespace besra
