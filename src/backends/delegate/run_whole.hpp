#pragma once

#include <functional>
#include <span>

#include "network/network.hpp"

namespace besra {

/// Runs a network from its inputs to its outputs, whose shapes may depend on data. Many threads
/// may call it at once.
using RunWhole = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

using OpenNetwork = std::function<RunWhole(const Network&)>;

}  // namespace besra
