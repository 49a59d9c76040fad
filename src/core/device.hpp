#pragma once

#include <optional>
#include <string_view>

#include "besra/options.hpp"

namespace besra {

/// The GPU's number, or nothing for the CPU.
std::optional<int> parse_device(std::string_view given);

/// How many threads a model with these options works on.
int threads_for(const Options& options);

}  // namespace besra
