#pragma once

#include "besra/options.hpp"
#include "detect/detection_graph.hpp"
#include "detect/model.hpp"
#include "heads/family.hpp"

namespace besra {

/// What the outputs of a model that has its roles mean at `size`, as its named family reads them,
/// or else as the first that knows them. HeadSpec::family says which. Where the head cannot be
/// told, the error shows the outputs and the flags to choose from. HeadSpec::preprocess is what to
/// feed the graph with, before `chosen` goes on top.
heads::HeadSpec read_head(const Model& model, Size size, const PreprocessOptions& chosen = {});

/// The shapes of a completed model's inputs at `input_size`: for one image, or for its fixed batch.
std::vector<Shape> input_shapes(const Model& model, Size input_size);

/// The declared shapes, with a batch of 1 and `size` in an image's open extents, if that settles
/// all.
std::optional<std::vector<Shape>> declared_shapes(const Network& network, std::optional<Size> size);

/// Specialises a completed model for one image at `input_size`. `lifted` is what resolve() came
/// to for this network. If it has that size, nothing is lowered or proved again.
DetectionGraph make_detection_graph(const Model& model, Size input_size,
                                    const DetectionGraph* lifted = nullptr);

/// The first step of that. The graph is as it was lowered, with the network's own inputs.
DetectionGraph read_detection_graph(const Model& model, Size input_size,
                                    const DetectionGraph* lifted = nullptr);
/// The second: it changes the image input to what pre-processing writes. optimize() is the last.
Graph taking_pixels(const Graph& graph, const Model& model);

}  // namespace besra
