#pragma once

// A network's inputs: which is the image, and what the others want.

#include "heads/family.hpp"

namespace besra::heads {

/// Throws kUnsupported unless there is one image, and a known role for each other input.
std::vector<InputRole> find_input_roles(const Network& network);

/// The image input of a model that has its roles.
struct ImageInput {
  int index = 0;
  bool channels_last = false;
  int channels = 3;
  int64_t batch = 1;  ///< More where the export is fixed at more.
  Size size;          ///< With 0 for a side that is not fixed.
};
ImageInput image_input(const Model& model);

/// Changes the image input to what pre-processing writes: f32 [1, H, W, C].
Graph with_pixel_input(const Graph& graph, const ImageInput& image);

/// An input of signed bytes is no pixels, but codes for the numbers that this node gives.
const Node* signed_coding(const Graph& graph, ValueId input);

}  // namespace besra::heads
