#pragma once

#include "detect/model.hpp"

namespace besra {

/// Readies a model for a file that leaves this machine. Notes that name a folder are left out,
/// label files keep their names alone, and of the metadata only well-known entries stay.
void forget_local_paths(Model& model);

}  // namespace besra
