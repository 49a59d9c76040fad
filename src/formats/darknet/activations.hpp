#pragma once

#include <string>
#include <string_view>

#include "network/builder.hpp"

namespace besra::darknet {

/// Applies one of Darknet's activations to the NCHW value `x`. Throws for an unknown name.
std::string activate(NetworkBuilder& builder, std::string_view name, const std::string& x);

}  // namespace besra::darknet
