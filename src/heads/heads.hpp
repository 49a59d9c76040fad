#pragma once

#include "besra/options.hpp"
#include "detect/detection_graph.hpp"
#include "detect/model.hpp"
#include "network/run_whole.hpp"

namespace besra {

/// Works out whatever the importer left open (the head, the inputs' roles, pre-processing, labels)
/// from the metadata and from what the graph computes, and applies the user's choices. Where the
/// head cannot be told, the error shows the outputs and the flags to choose from.
void complete_model(Model& model, const Options& options);

/// The same, but a model whose head cannot be told stays as it is. Returns why, or nothing.
std::string complete_if_detector(Model& model, const Options& options);
/// The same, and makes the result final, as an engine holds it.
std::string settle(Model& model, const Options& options);

/// Throws if the network's input is fixed at another size.
void check_input_size(const Model& model, Size size);

/// The shapes of a completed model's inputs at `input_size`: for one image, or for its fixed batch.
std::vector<Shape> input_shapes(const Model& model, Size input_size);

/// The declared shapes, with a batch of 1 and `size` in an image's open extents, if that settles
/// all.
std::optional<std::vector<Shape>> declared_shapes(const Network& network, std::optional<Size> size);

/// Specialises a completed model for one image at `input_size`.
DetectionGraph make_detection_graph(const Model& model, Size input_size);

/// The first step of that. The graph is as it was lowered, with the network's own inputs.
/// `open_tail` takes the place of the reference kernels for an ending that cannot be lifted.
DetectionGraph read_detection_graph(const Model& model, Size input_size,
                                    const OpenNetwork& open_tail = {});
/// The second: it changes the image input to what pre-processing writes. optimize() is the last.
Graph taking_pixels(const Graph& graph, const Model& model);

}  // namespace besra
