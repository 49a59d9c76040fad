#pragma once

// What an exported ONNX file says of itself: an engine without layers, as an entry of its metadata.

#include "detect/model.hpp"

namespace besra {

/// The model's metadata, with an entry that holds its pre-processing, head and labels.
std::map<std::string, std::string> with_description(const Model& model);

/// Takes that entry out of the metadata, and applies it. False if there is none that fits.
bool adopt_description(Model& model);

}  // namespace besra
