#pragma once

// The first half of resolving: flags over a config file over an engine. The second is resolve().

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "besra/frame.hpp"
#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// What a config file, Besra's or DeepStream's, says of a model. Its paths are ready to open.
struct Config {
  fs::path model;
  Options options;
  std::vector<std::string> labels;  ///< Names that are given in place of a file.

  // Only DeepStream's files say these.
  DetectOptions detect;  ///< Unlike those of `options`, they leave `per_class` in force.
  std::map<int, ClassThresholds> per_class;
  std::optional<Clustering> clustering;
  bool is_gray = false;
  int every = 1;  ///< Of a video's frames.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

/// `preferred`, with the settings that it leaves open taken from `fallback`.
Options merged(Options preferred, Options fallback);

Options over_config(Options flags, const Options& config);
Options over_engine(const Options& chosen, Options engine);
InputOptions over_engine(const Options& chosen, const InputOptions& engine);

/// Gives the model what a config file of this name says beyond its options.
void adopt_config(const Config& config, const std::string& name, Model& model);

}  // namespace besra
