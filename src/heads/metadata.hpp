#pragma once

#include <optional>
#include <string>

#include "detect/model.hpp"

namespace besra::heads {

/// Takes the labels and the input's size from the metadata that Ultralytics' exporters write, where
/// the model has none yet. An entry that cannot be read is a warning.
void adopt_metadata(Model& model);

/// One of the arguments of an Ultralytics export, as Python prints it; empty if it is not there.
std::string export_argument(const Model& model, const std::string& name);

}  // namespace besra::heads
