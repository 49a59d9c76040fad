#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "besra/api.hpp"
#include "besra/calibration.hpp"
#include "besra/frame.hpp"
#include "besra/model_source.hpp"
#include "besra/options.hpp"

namespace besra {

/// What goes into an engine besides the model and its Options.
struct BuildOptions {
  DetectOptions defaults{};  ///< They take the place of the model's own.
  AllowedShapes allowed{};
  std::map<std::string, InputOptions> inputs{};  ///< By the input's name.
  Calibration calibration{};  ///< For Precision::kInt8, unless the model comes quantised.
};

/// An engine: one file that holds the model with its pre-processing, head, labels and thresholds.
/// It opens on any device and in every later release. If `options` has a key, it is encrypted.
BESRA_API std::vector<std::byte> build_engine(const ModelSource& model, const Options& options = {},
                                              const BuildOptions& build = {});
/// The same, as a file that appears whole or not at all.
BESRA_API void write_engine(const std::filesystem::path& path, const ModelSource& model,
                            const Options& options = {}, const BuildOptions& build = {});

struct Compatibility {
  bool runs = false;
  std::string reason{};  ///< Why not.
  /// The operators and heads that plug-ins must provide, as "domain::Name".
  std::vector<std::string> plugin_operators{};
  /// Some layers run on the host's plain kernels, since their shapes depend on data.
  bool has_slow_layers = false;
  /// Why it gives bare tensors only, and no detections. Empty where its head is known.
  std::string head_problem{};
};

/// Whether an engine or any other model would run with `options`. Nothing is compiled.
BESRA_API Compatibility check_compatibility(const ModelSource& model, const Options& options = {});

}  // namespace besra
