#pragma once

#include "detect/detection_graph.hpp"

namespace besra {

/// What a network's outputs mean at one input size, in a form that outlasts a release: it names
/// values of the network, and nothing of a lowered graph.
struct StoredReading {
  Size size;
  /// Its inputs have the names of values of the model's network. Its outputs are those that the
  /// decoding's fields point into. Mostly it only transposes and reshapes.
  Network adapter;
  Decoding decoding;
};

/// Throws unless the decoders can follow it within their memory. It came from a file.
void check_stored(const StoredReading& stored, const Head& head);

/// Whether two decodings of one network differ only in what follows from the input's size.
bool are_of_one_kind(const Decoding& a, const Decoding& b);

}  // namespace besra
