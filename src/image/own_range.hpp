#pragma once

// The range of the scene in a picture, without its blank borders, hot pixels and other outliers.

#include <vector>

#include "image/raster/raster.hpp"

namespace besra {

struct Reading {
  double value;
  double step;  ///< How far it is from its diagonal neighbour. 0 in a blank or saturated area.
};
using Survey = std::vector<Reading>;

/// An even spread of the colour samples that show.
Survey survey_of(const Raster& raster);

/// The range of the bulk of `survey`, which is not empty, and of what is worth showing beside it.
Levels scene_range(const Survey& survey);

/// Takes in the samples that lie a little outside `scene`: those of `survey`, or all of `raster`.
Levels with_fringe(Levels scene, const Survey& survey);
Levels with_fringe(Levels scene, const Raster& raster);

inline double span_of(Levels range) { return range.high - range.low; }

}  // namespace besra
