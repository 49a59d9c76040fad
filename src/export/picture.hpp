#pragma once

#include "detect/model.hpp"
#include "network/term.hpp"

namespace besra {

/// A picture made ready for the network, and where it came to lie. Pairs are x, y.
struct Picture {
  Term pixels;  ///< [1, channels, H, W]
  Term source_size;
  Term resized_size;
  Term offset;
  Term scale;
};

/// Writes place() and the pre-processing pass for `image`, which is u8 [1, ?, ?, 3] in RGB order.
Picture write_preprocess(const Term& image, const Preprocess& preprocess);

/// For `pixels` that the caller has made ready: a source of the input's own size.
Picture filling_picture(const Term& pixels, Size size);

/// Writes side_input().
Term write_side_input(InputRole role, const TensorType& type, const Picture& picture, Size input);

}  // namespace besra
