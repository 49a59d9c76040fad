#pragma once

// ONNX Runtime and OpenVINO as back ends. They run the source network, and Besra's CPU back end
// does what comes before and after it.

#include "plan/backend.hpp"

namespace besra {

/// The runtime that Options::backend names. It stands in for the model's layers that Besra cannot
/// lower, so that the head can be read around them.
std::unique_ptr<Backend> make_delegate(const Options& options, Model& model);

}  // namespace besra
