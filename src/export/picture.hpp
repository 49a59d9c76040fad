#pragma once

#include "export/term.hpp"
#include "image/preprocess.hpp"

namespace besra {

/// A picture made ready for the network, and where it came to lie. Pairs are x, y.
struct Picture {
  Term pixels;  ///< [1, channels, H, W]
  Term source_size;
  Term offset;
  Term scale;
};

/// Writes place() and the pre-processing pass for `image`, which is u8 [1, ?, ?, 3] in RGB order.
Picture write_preprocess(const Term& image, const Preprocess& preprocess);

}  // namespace besra
