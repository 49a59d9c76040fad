#include "backends/delegate/other_runtime.hpp"

#include "core/device.hpp"
#include "core/module.hpp"
#include "core/text.hpp"
#include "core/thread_pool.hpp"
#include "formats/onnx/onnx.hpp"

namespace besra {
namespace {

constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;

std::string runtime_name(std::string_view backend) {
  return lowercase(trim(backend.substr(0, backend.find_first_of(":,"))));
}

const RuntimeModule& load(std::string_view name) {
  const bool is_onnx_runtime = name == kOnnxRuntime;
  return load_module<RuntimeModule>(
      {.name = name,
       .title = is_onnx_runtime ? "ONNX Runtime back end" : "OpenVINO back end",
       .to_build = "run `scripts/setup runtimes`, and build again",
       .to_load = is_onnx_runtime ? "libonnxruntime" : "the libopenvino that it was built with"});
}

/// Reads "NAME:DEVICE,KEY=VALUE,...". OpenVINO's own device names may hold commas and colons.
RuntimeTarget parse_target(std::string_view backend) {
  RuntimeTarget target;
  const std::size_t end = backend.find_first_of(":,");
  if (end == std::string_view::npos) return target;
  std::vector<std::string_view> device;
  for (const std::string_view part : split(backend.substr(end + 1), ',')) {
    if (const std::size_t equals = part.find('='); equals != std::string_view::npos) {
      target.options[std::string(trim(part.substr(0, equals)))] = trim(part.substr(equals + 1));
    } else {
      device.push_back(trim(part));
    }
  }
  target.device = fmt::format("{}", fmt::join(device, ","));
  return target;
}

}  // namespace

bool names_other_runtime(std::string_view backend) {
  return std::ranges::count(kOtherRuntimes, runtime_name(backend)) > 0;
}

OtherRuntime::OtherRuntime(const Options& options) : target_(parse_target(options.backend)) {
  const std::string name = runtime_name(options.backend);
  if (const std::optional<int> gpu = parse_device(options.device)) {
    require(name == kOnnxRuntime, kWrong,
            "OpenVINO names its own devices: give --backend openvino:GPU, and no --device");
    require(lowercase(target_.device) != "cpu", kWrong,
            "the provider is the CPU, so --device cuda does not apply");
    if (target_.device.empty()) target_.device = "cuda";
    target_.options.try_emplace("device_id", std::to_string(*gpu));
  }
  target_.threads = threads_for(options);
  target_.precision = options.precision;
  module_ = &load(name);
}

RunWhole OtherRuntime::open(const Network& network) const {
  return module_->open(write_onnx(network), target_);
}

std::string OtherRuntime::describe() const {
  return fmt::format("{}, on {}", module_->runtime_version(), fmt::join(module_->devices(), ", "));
}

}  // namespace besra
