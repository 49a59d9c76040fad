#include "besra/engine.hpp"

#include "backends/registry/registry.hpp"
#include "besra/version.hpp"
#include "core/device.hpp"
#include "core/log.hpp"
#include "formats/encryption.hpp"
#include "formats/engine/container.hpp"
#include "formats/engine/engine.hpp"
#include "formats/open.hpp"
#include "heads/heads.hpp"
#include "image/formats.hpp"
#include "lower/lower.hpp"
#include "quantize/quantize.hpp"
#include "quantize/samples.hpp"
#include "resolve/explain.hpp"
#include "resolve/resolve.hpp"
#include "runtime/compatibility.hpp"
#include "runtime/image_runner.hpp"
#include "runtime/network_runner.hpp"
#include "runtime/store_readings.hpp"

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
        make_detection_graph(outline_of(resolve(model, {.preprocess = {.size = size}})), size);
      });
    }
  }
}

/// The input sizes that an engine is built for. One that follows the image stands for a square's.
std::vector<Size> sizes_to_store(const OpenedModel& opened) {
  const Model& model = opened.model;
  const Preprocess preprocess =
      overridden(*model.preprocess, opened.image_options(model).preprocess);
  std::vector sizes{place(preprocess, {640, 640}).input};
  for (const auto [min, max] : model.allowed.sizes) sizes.insert(sizes.end(), {min, max});
  return sizes;
}

void quantize_if_asked(OpenedModel& opened, const Calibration& calibration) {
  Model& model = opened.model;
  const Options& options = opened.config.options;
  const bool is_given =
      !calibration.images.empty() || !calibration.table.empty() || calibration.method;
  if (is_quantized(model.network)) {
    return require(!is_given, ErrorCode::kInvalidArgument,
                   "is quantised already, so it takes no calibration");
  }
  if (options.precision != Precision::kInt8) {
    return require(!is_given, ErrorCode::kInvalidArgument, "calibration needs --precision int8");
  }
  require(model.settled, ErrorCode::kUnsupported,
          "calibration needs to know the model's head and pre-processing");
  make_backend(options);   // A missing GPU shows now, and not after the calibration.
  model.readings.clear();  // They name values that quantisation changes.
  Calibration listed = calibration;
  listed.images = quantize::list_samples(calibration.images, options.recursive.value_or(false));
  const auto quantize = [&](Model& detector) {
    quantize_model(detector, opened.image_options(detector), listed, {options.levels},
                   *make_backend({.threads = options.threads}), threads_for(options));
  };
  if (!takes_prompts(model)) return quantize(model);
  // The text part runs seldom, so it stays as it is.
  Model detector = specialized_for_defaults(model, options);
  quantize(detector);
  model.network = rejoined(model, std::move(detector.network));
  model.notes = std::move(detector.notes);
}

std::vector<std::byte> engine_of(OpenedModel opened, const BuildOptions& build) {
  const Options options = opened.config.options;
  Model& model = opened.model;
  with_context(opened.name, [&] { check_operators(model.network); });
  const std::string head_problem = resolve_opened(opened);
  with_context(opened.name, [&] {
    if (!build.allowed.batches.empty()) model.allowed.batches = build.allowed.batches;
    if (!build.allowed.sizes.empty()) model.allowed.sizes = build.allowed.sizes;
    if (!head_problem.empty()) {
      has_slow_layers(model.network);  // Throws if it cannot even give those.
      require(options.detect.prompt.empty(), ErrorCode::kUnsupported, "{}", head_problem);
      require(!has_callers_thresholds(model), ErrorCode::kUnsupported,
              "thresholds and tiles need a model that gives detections: {}", head_problem);
      warn("the engine will give bare tensors only: {}", head_problem);
    }
    for (const auto& [name, fixed] : build.inputs) {
      require(std::ranges::count(model.network.inputs, name, &TensorInfo::name) > 0,
              ErrorCode::kInvalidArgument, "there is no input '{}'", name);
      overridden(Preprocess{}, fixed.preprocess);  // Throws if they make no sense.
      opened.inputs[name] = fixed;
    }
    // A letterbox that follows each picture's shape would leave the allowed sizes.
    if (model.settled && !model.allowed.sizes.empty()) model.preprocess->pad_stride = 0;
    check_allowed(model);
    quantize_if_asked(opened, build.calibration);
    if (!model.head.stated.prompt.empty()) model = with_fixed_prompts(std::move(model), options);
    // The readings of a model that takes prompts would depend on their number.
    if (model.settled && !takes_prompts(model)) store_readings(model, sizes_to_store(opened));
  });

  // Compiling proves that the engine runs, and has the device work out what the file is to keep.
  Engine engine{std::string(version()), model, opened.inputs, options};
  if (model.settled) {
    engine.caches = ImageRunner(std::move(opened)).backend().caches();
  } else {
    const NetworkRunner runner(std::move(opened));
  }
  std::vector<std::byte> bytes = encode_engine(engine);
  if (const std::optional<Key> key = key_of(options)) return key->encrypt(bytes);
  return bytes;
}

OpenedModel open_for(const ModelSource& model, Options options, const BuildOptions& build) {
  require(options.recursive != true || !build.calibration.images.empty(),
          ErrorCode::kInvalidArgument, "recursive is for the folders of --calibration");
  options.detect = merged({.detect = build.defaults}, options).detect;
  return open_model(model, options);
}

}  // namespace

std::vector<std::byte> build_engine(const ModelSource& model, const Options& options,
                                    const BuildOptions& build) {
  return engine_of(open_for(model, options, build), build);
}

void write_engine(const fs::path& path, const ModelSource& model, const Options& options,
                  const BuildOptions& build) {
  AtomicFile file(path);  // First, so that a wrong path does not cost a whole build.
  OpenedModel opened = open_for(model, options, build);
  OutputGuard guard = guard_outputs(opened);
  guard.protect(build.calibration.images);
  if (has_picture_signature(start_of(path))) {
    guard.protect(quantize::list_samples(build.calibration.images,
                                         opened.config.options.recursive.value_or(false)));
  }
  guard.protect({&build.calibration.table, 1});
  require(build.calibration.table.empty() ||
              fs::weakly_canonical(fs::absolute(build.calibration.table)) !=
                  fs::weakly_canonical(fs::absolute(path)),
          ErrorCode::kInvalidArgument, "{}: cannot be both the engine and its calibration table",
          path.string());
  guard.check(path, [&](const Bytes& old) {
    return old.size() == 0 || engine::is_engine(old) || (is_encrypted(old) && key_of(options));
  });
  file.write(engine_of(std::move(opened), build));
  file.commit();
}

}  // namespace besra
