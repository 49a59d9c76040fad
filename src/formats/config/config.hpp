#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "besra/options.hpp"
#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// What a config file, Besra's or DeepStream's, says of a model. Its paths are ready to open.
struct Config {
  fs::path model;
  Options options;
  DetectOptions detect;
  std::vector<std::string> labels;  ///< Names that are given in place of a file.

  // Only DeepStream's files say these.
  std::map<int, ClassThresholds> per_class;
  std::optional<Clustering> clustering;
  bool is_gray = false;
  int every = 1;  ///< Of a video's frames.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

/// Reads a Besra config file, whose relative paths start at `folder`.
Config read_config(const Bytes& bytes, const fs::path& folder);

/// The text of a config file in `folder` that says what `config` says. What `config` leaves open is
/// taken from `found`, a completed model; without one, it is there as comments to fill in.
std::string draft_config(Config config, const Model* found, const fs::path& folder);

}  // namespace besra
