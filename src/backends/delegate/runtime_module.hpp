#pragma once

// What the library and the module of another runtime know of each other.

#include <string_view>

#include "backends/delegate/run_whole.hpp"
#include "besra/log.hpp"
#include "besra/options.hpp"

namespace besra {

/// Where and how another runtime is to run a network.
struct RuntimeTarget {
  std::string device;  ///< Its own name of a provider or device. Empty for its CPU.
  std::map<std::string, std::string> options;
  int threads = 1;
  Precision precision = Precision::kAuto;
};

struct RuntimeModule {
  /// The rest is private to one release, so nothing else may be used unless this matches.
  std::string_view (*version)();
  void (*set_log_callback)(LogCallback);
  /// Takes the content of an ONNX file.
  RunWhole (*open)(const std::string& onnx, const RuntimeTarget&);
  std::string (*runtime_version)();
  std::vector<std::string> (*devices)();
};

}  // namespace besra
