#pragma once

#include "heads/family.hpp"

namespace besra::heads {

std::optional<Reading> read_darknet(Subject& subject);
std::optional<Reading> read_detr(Subject& subject);

/// For a model with a `custom_head`.
Reading read_plugin_head(Subject& subject);

}  // namespace besra::heads
