#pragma once

#include "detect/stored_reading.hpp"

namespace besra {

/// Lowers as much of the model's network as the stored decoding needs, with the decoding's outputs.
/// Nothing is recognised or proved.
Graph lower_as_stored(const Model& model, const StoredReading& stored);

}  // namespace besra
