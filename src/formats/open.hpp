#pragma once

#include "besra/frame.hpp"
#include "besra/model_source.hpp"
#include "core/output_guard.hpp"
#include "formats/config/config.hpp"

namespace besra {

/// A model as its importer made it, with what a config or an engine file said of it.
struct OpenedModel {
  Model model;
  /// The model's own file, and the options to run it with: the caller's on top of the file's.
  Config config;
  std::string name;                            ///< For messages.
  std::map<std::string, Bytes> caches;         ///< An engine's.
  std::map<std::string, InputOptions> inputs;  ///< An engine's.
  std::vector<fs::path> files;                 ///< All that were read to open it.

  /// For the errors of calls, which a server passes on to strangers: it has no folder.
  std::string short_name() const;
  /// What `inputs` says of the input that takes the picture in `completed`, which `model` became.
  InputOptions image_options(const Model& completed) const;
};

/// Opens a model, an engine, or a Besra or DeepStream config file that names one of those, and
/// gives its layers the operators of the plug-ins in `options`.
OpenedModel open_model(const ModelSource& source, const Options& options);

/// Puts resolve_if_detector()'s model in place of the imported one, and returns its head problem.
std::string resolve_opened(OpenedModel& opened);

/// A guard that protects the model's files, and overwrites as its options say.
OutputGuard guard_outputs(const OpenedModel& opened);

/// The two halves of open_model().
OpenedModel open_without_plugins(const ModelSource& source, const Options& options);
void bind_plugins(OpenedModel& opened);

}  // namespace besra
