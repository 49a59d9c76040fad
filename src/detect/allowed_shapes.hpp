#pragma once

#include <string>

#include "besra/options.hpp"

namespace besra {

/// As "1, 4-8" and "320x320, 480x480-640x640".
std::string describe(const std::vector<Range<int>>& batches);
std::string describe(const std::vector<Range<Size>>& sizes);

/// These throw kInvalidArgument, saying what is allowed.
void check_batch(const AllowedShapes& allowed, std::int64_t batch);
void check_size(const AllowedShapes& allowed, std::int64_t width, std::int64_t height);

}  // namespace besra
