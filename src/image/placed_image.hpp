#pragma once

#include "besra/frame.hpp"
#include "image/preprocess.hpp"

namespace besra {

/// A frame with all that pre-processing needs to know of it.
struct PlacedImage {
  /// It is resolved(), and ends where the frame's crop does. It starts there too, or one pixel
  /// before where that pixel shares its chroma with the crop's first.
  ImageView view;
  Preprocess preprocess;
  Placement placement;  ///< Its source is the crop.
};

/// `frame` with what an engine fixes for its input. The frame's own settings win.
Frame with_defaults(Frame frame, const InputOptions& fixed);

/// `base` is the model's pre-processing.
PlacedImage place(const Preprocess& base, const Frame& frame);

}  // namespace besra
