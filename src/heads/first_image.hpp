#pragma once

#include "detect/model.hpp"
#include "lower/lower.hpp"

namespace besra::heads {

/// Lowers a model that has its roles. An export for a fixed batch has that number in its constants,
/// so it is lowered whole and cut down to its first image, or refused if it mixes its images.
/// A graph that resizes its input loses those nodes: see Preprocess::graph_size.
Lowered lower_for_one_image(const Model& model, Size size);

}  // namespace besra::heads
