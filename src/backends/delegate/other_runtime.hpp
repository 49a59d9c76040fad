#pragma once

#include <optional>

#include "backends/delegate/runtime_module.hpp"

namespace besra {

constexpr std::string_view kOnnxRuntime = "onnxruntime";
constexpr std::array<std::string_view, 2> kOtherRuntimes{kOnnxRuntime, "openvino"};

/// Whether Options::backend is one of those, with or without a device.
bool names_other_runtime(std::string_view backend);

/// ONNX Runtime or OpenVINO, set up as the options say.
class OtherRuntime {
 public:
  /// Loads its module, or throws kDeviceUnavailable.
  explicit OtherRuntime(const Options& options);

  RunWhole open(const Network& network) const;
  /// Its version, and the devices that it offers here.
  std::string describe() const;

 private:
  const RuntimeModule* module_;
  RuntimeTarget target_;
};

}  // namespace besra
