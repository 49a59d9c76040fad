#pragma once

// The small maps that an R-CNN's second stage gives for each box, made into masks and keypoints.

#include <span>

#include "besra/detection.hpp"
#include "detect/decoding.hpp"

namespace besra {

/// What a level's `mask_weights` are where they are no weights: row-major maps of each candidate.
struct RoiMaps {
  enum Kind {
    kNone,
    /// Probabilities, padded by a cell and resized to the box in whole pixels: torchvision's.
    kResizedMask,
    /// Probabilities, sampled at each pixel's centre with zeros around them: MMDetection's.
    kSampledMask,
    kInputMask,  ///< The same, but they cover the whole input and not the box.
    kHeatMaps,   ///< One for each keypoint, which lies at its peak: torchvision's.
  };

  Kind kind = kNone;
  int rows = 0;
  int columns = 0;
  /// Heat maps are resized to their box at this many pixels for each of the box's units.
  float density_x = 1;
  float density_y = 1;
};

/// The pixels of an image where a map that lies over `area` is above one half.
Mask paste_mask(const RoiMaps& maps, std::span<const float> values, const Outline& area, int width,
                int height);

/// In the units of `box`.
std::vector<Keypoint> find_peaks(const RoiMaps& maps, std::span<const float> values,
                                 const Outline& box);

}  // namespace besra
