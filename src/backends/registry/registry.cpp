#include "backends/registry/registry.hpp"

#include <charconv>

#include "backends/cpu/cpu.hpp"
#include "backends/delegate/delegate.hpp"
#include "backends/delegate/other_runtime.hpp"
#include "backends/delegate/stand_ins.hpp"
#include "backends/reference/reference_backend.hpp"
#include "backends/registry/cuda_module.hpp"
#include "core/device.hpp"
#include "core/isa.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/thread_pool.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;

void check_batch(const BatchRange& batch) {
  const int highest = batch.max == 0 ? limits::kBatch : batch.max;
  require(
      1 <= batch.min && batch.min <= batch.opt && batch.opt <= highest && highest <= limits::kBatch,
      kWrong, "the batch sizes need 1 <= min <= opt <= max <= {}, not {}, {}, {}", limits::kBatch,
      batch.min, batch.opt, batch.max);
}

/// The back end that "auto" stands for.
std::string choose_automatically(const OpenedModel& opened) {
  const std::string obstacle = find_obstacle(opened.model, opened.config.options);
  if (obstacle.empty()) return {};
  Options options = opened.config.options;
  options.backend = kOnnxRuntime;
  try {
    OtherRuntime(options).describe();
  } catch (const Error& error) {
    warn("{}: ONNX Runtime cannot take over: {}", opened.name, error.what());
    return {};
  }
  warn("{}: runs on ONNX Runtime, since Besra cannot compile it: {}", opened.name, obstacle);
  return options.backend;
}

}  // namespace

std::unique_ptr<Backend> make_backend(const Options& options) {
  const std::optional<int> gpu = parse_device(options.device);
  check_batch(options.batch);
  const bool wants_reference = options.backend == kReferenceBackend;
  require(!names_other_runtime(options.backend), kWrong,
          "this works only with Besra's own back ends, not with '{}'", printable(options.backend));
  require(options.backend.empty() || options.backend == kAutomaticBackend || wants_reference,
          kWrong,
          "there is no back end '{}': leave it out for the device's own, or give {}, {} or {}",
          printable(options.backend), kAutomaticBackend,
          fmt::to_string(fmt::join(kOtherRuntimes, ", ")), kReferenceBackend);
  if (gpu) {
    require(!wants_reference, kWrong, "the reference back end runs only on the CPU");
    return cuda_module().make_backend(options, *gpu);
  }
  require(options.precision != Precision::kFp16, ErrorCode::kUnsupported,
          "the CPU computes in fp32; fp16 needs a GPU");
  return wants_reference ? make_reference_backend() : make_cpu_backend(options);
}

std::unique_ptr<Backend> choose_backend(OpenedModel& opened) {
  Options& options = opened.config.options;
  const bool is_automatic = options.backend == kAutomaticBackend;
  if (is_automatic) options.backend = choose_automatically(opened);
  if (names_other_runtime(options.backend)) {
    check_batch(options.batch);
    return with_context(opened.name, [&] { return make_delegate(options, opened.model); });
  }
  try {
    check_operators(opened.model.network);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}. If a plug-in has it, give --plugin{}", opened.name, error.what(),
         is_automatic ? "" : ". `--backend auto` hands such a model to ONNX Runtime");
  }
  return make_backend(options);
}

DetectionGraph detection_graph_for(const Backend& backend, const Model& model, Size input_size,
                                   const DetectionGraph* lifted) {
  DetectionGraph result = read_detection_graph(model, input_size, lifted);
  result.graph = optimize(taking_pixels(backend.take_over(std::move(result.graph), model), model));
  return result;
}

Model for_description(OpenedModel opened) {
  Options& options = opened.config.options;
  if (find_obstacle(opened.model, options).empty()) return std::move(opened.model);
  options.backend = kOnnxRuntime;
  options.device.clear();
  try {
    make_delegate(options, opened.model);
  } catch (const Error& error) {
    log_at(LogLevel::kDebug, "{}", error.what());  // describe_backends() says it.
  }
  return std::move(opened.model);
}

std::vector<BackendStatus> list_backends() {
  std::vector<BackendStatus> backends{
      {"--device cpu", fmt::format("{}, {} cores", name_of(active_isa()), available_cores())},
      {"--backend reference", "plain loops, for checking"}};
  try {
    int gpu = 0;
    for (const std::string& description : cuda_module().describe_gpus()) {
      backends.push_back({fmt::format("--device cuda:{}", gpu++), description});
    }
  } catch (const Error& error) {
    backends.push_back({"--device cuda", error.what(), false});
  }
  return backends;
}

std::vector<std::string> describe_backends(
    const OpenedModel& opened, const std::function<std::string(std::string_view)>& try_with) {
  std::vector<std::string> lines;
  const auto add = [&](const BackendStatus& status, const std::string& obstacle) {
    const std::string verdict = !status.available  ? "unavailable: " + status.detail
                                : obstacle.empty() ? status.detail
                                                   : "cannot run it: " + obstacle;
    lines.push_back(fmt::format("{}: {}", status.flags, verdict));
  };
  const std::string obstacle = find_obstacle(opened.model, opened.config.options);
  for (const BackendStatus& status : list_backends()) add(status, obstacle);
  for (const std::string_view name : kOtherRuntimes) {
    const std::string flags = fmt::format("--backend {}", name);
    try {
      const std::string detail = OtherRuntime({.backend = std::string(name)}).describe();
      add({flags, detail}, try_with(name));
    } catch (const Error& error) {
      add({flags, error.what(), false}, {});
    }
  }
  return lines;
}

}  // namespace besra
