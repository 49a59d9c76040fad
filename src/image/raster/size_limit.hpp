#pragma once

#include <cstdint>

namespace besra {

/// Throws unless the sides are positive, and within the limits on images.
void check_image_size(std::int64_t width, std::int64_t height);

}  // namespace besra
