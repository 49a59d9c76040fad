#pragma once

#include "detect/detection_graph.hpp"
#include "network/term.hpp"

namespace besra {

/// All the candidates of one image, in the shapes of detect/exported_values.hpp.
struct Decoded {
  int64_t count = 0;
  std::vector<int64_t> level_counts;  ///< They add up to `count`.
  int classes = 0;
  bool in_source = false;  ///< Coordinates are in pixels of the source, not of the input.
  Term boxes;
  Term scores;
  // These exist if the head has them.
  Term angles;
  Term keypoints;
  int keypoint_count = 0;
  Term mask_weights;
  int mask_channels = 0;
  Term prototypes;
  Size prototype_size;
};

/// The arithmetic of detect/candidate.hpp in ONNX's operators, on the graph's written `outputs`.
/// `names_levels` lets a head find each level's scores.
/// Boxes in fractions of a padded picture need `source_size`, a [1, 1, 2] of width and height.
Decoded write_decoding(Writer& writer, const DetectionGraph& source, const Names& outputs,
                       bool names_levels, const Term& source_size);

}  // namespace besra
