#pragma once

#include "detect/detection_graph.hpp"

namespace besra::quantize {

/// What a network found in one image.
struct ImageDetections {
  Detections objects;    ///< The confident ones, after NMS.
  Detections proposals;  ///< Every box that might be another network's match for an object.
};

ImageDetections decode_detections(Decoding decoding, std::span<const Tensor> outputs,
                                  const Placement& placement, const Selection& defaults);

/// In Movement::loss(). More draws a warning.
constexpr double kFarLoss = 0.01;

/// How far two networks' detections are apart. Each object of either is paired with the nearest
/// proposal of the other, so one that only crosses a threshold, or loses NMS, moves little.
class Movement {
 public:
  void add(const ImageDetections& a, const ImageDetections& b);

  int objects() const { return objects_; }
  double mean_score_change() const { return mean(score_changes_); }
  double mean_overlap() const { return mean(overlaps_); }
  /// The mean of (score change)^2 + (1 - overlap)^2. Small causes add up in it.
  double loss() const { return mean(losses_); }

 private:
  void add_pairs(const Detections& objects, const Detections& proposals);
  double mean(double sum) const { return objects_ > 0 ? sum / objects_ : 0; }

  int objects_ = 0;
  double score_changes_ = 0;
  double overlaps_ = 0;
  double losses_ = 0;
};

}  // namespace besra::quantize
