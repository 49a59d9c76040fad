#pragma once

// Exporters keep the names of a framework's modules, which tell apart heads that compute alike.

#include <optional>

#include "network/network.hpp"

namespace besra::heads {

/// Whether `text` is part of the name of a convolution, of its weights or of its result.
bool has_convolution_named(const Network& network, std::string_view text);

/// Whether the last convolution for classes has the name that Ultralytics' Detect module gives it.
bool has_ultralytics_names(const Network& network);

/// The N in "model.N.m.0.weight": the place of the Detect module among the layers of a model in
/// the style of YOLOv5.
std::optional<int> detect_module_index(const Network& network);

}  // namespace besra::heads
