#pragma once

#include "detect/model.hpp"

namespace besra {

/// Readies a model for a file that leaves this machine. Notes that name a folder are left out, and
/// label files and the paths in the metadata keep their files' names alone.
void forget_local_paths(Model& model);

}  // namespace besra
