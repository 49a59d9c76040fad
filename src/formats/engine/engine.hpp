#pragma once

#include "besra/frame.hpp"
#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// All that an engine file holds.
struct Engine {
  std::string built_by;  ///< Besra's version.
  Model model;           ///< Plug-ins' operators are SavedOperators.
  std::map<std::string, InputOptions> inputs;
  Options options;  ///< The file keeps those whose rows are marked Setting::is_stored.
  /// What a device worked out for the model, by keys that name the device and the release.
  std::map<std::string, Bytes> caches;
};

/// The weights stay in `bytes`.
Engine read_engine(const Bytes& bytes);
/// Leaves out all that names a folder. `least_version` keeps older releases from reading the file.
std::vector<std::byte> encode_engine(const Engine& engine, std::uint32_t least_version = 1);

}  // namespace besra
