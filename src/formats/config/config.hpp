#pragma once

#include <string>

#include "resolve/choices.hpp"

namespace besra {

/// Reads a Besra config file, whose relative paths start at `folder`.
Config read_config(const Bytes& bytes, const fs::path& folder);

/// The text of a config file in `folder` that says what `config` says. What `config` leaves open is
/// taken from `found`, a completed model; without one, it is there as comments to fill in.
std::string draft_config(Config config, const Model* found, const fs::path& folder);

}  // namespace besra
