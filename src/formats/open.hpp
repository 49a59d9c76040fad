#pragma once

#include "formats/config/config.hpp"

namespace besra {

/// A model as its importer made it, with what a config file said of it.
struct OpenedModel {
  Model model;
  /// The model's own file, and the options to run it with: the caller's on top of the config's.
  Config config;
};

/// `source` is what load_model() takes, or a Besra or DeepStream config file that names it.
OpenedModel open_model(const fs::path& source, const Options& options);

}  // namespace besra
