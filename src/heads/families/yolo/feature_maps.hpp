#pragma once

// The outputs of a raw YOLO head, sorted by level.

#include "heads/families/yolo/yolo.hpp"

namespace besra::heads::yolo {

/// Neighbouring columns of an output that come from one convolution.
struct Branch {
  Field field;
  int channels = 0;

  bool is_squashed() const { return field.squash != Field::kAsIs; }
  /// The field, with a sigmoid unless the graph has squashed it.
  Field as_scores() const;
};

/// All that the outputs hold for one feature map, in their order.
struct FeatureMap {
  Grid grid;
  std::vector<Branch> branches;

  Level level(Size input, int classes) const;
};

struct RawOutputs {
  std::vector<FeatureMap> maps;  ///< Finest first. All have branches of the same widths.
  std::optional<Prototypes> prototypes;
};

/// No maps unless every output is made of feature maps, or is the prototypes of masks.
RawOutputs find_feature_maps(const LoweredModel& lowered, const Tracer& tracer);

/// Ultralytics' heads: distances and classes, and perhaps keypoints, mask weights or an angle.
/// Throws kUnsupported where the file does not tell which, or contradicts its maps.
std::optional<Found> read_ultralytics_maps(const LoweredModel& lowered, const RawOutputs& raw);

}  // namespace besra::heads::yolo
