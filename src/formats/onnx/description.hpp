#pragma once

// What an exported ONNX file says of itself: an engine without layers, as an entry of its metadata.

#include "formats/engine/engine.hpp"

namespace besra {

/// The model's metadata, with an entry that holds all that `engine` has besides the network.
std::map<std::string, std::string> with_description(Engine engine);

/// Applies what that entry says of the model. False unless that settles its head.
bool adopt_description(Model& model);

/// Takes the entry out of the metadata, for what it says besides. That of a detector stays if it no
/// longer fits, which keeps the head from being guessed.
std::optional<Engine> take_description(Model& model);

}  // namespace besra
