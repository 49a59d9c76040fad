#pragma once

#include "besra/image.hpp"
#include "network/network.hpp"

// Inputs for when the user gives none.
namespace besra::cli {

/// Blocks of colour. Noise or a flat picture gives some detectors thousands of candidates.
Image made_up_picture();

/// Floats from 0 to 1, and ones for the other types.
std::vector<Tensor> made_up_inputs(const Network& network, std::vector<Shape> shapes, int batch);

}  // namespace besra::cli
