#pragma once

// The stages of decode().

#include <span>
#include <vector>

#include "detect/detection_graph.hpp"
#include "detect/rescoring.hpp"
#include "detect/to_source.hpp"

namespace besra {

struct Candidates {
  std::vector<Candidate> items;
  bool truncated = false;  ///< A limit left some out.
};

/// The score that each class id must exceed: infinity for the classes that are not wanted. A box's
/// best class is chosen among all, and then meets its threshold.
std::vector<float> score_thresholds(const Selection& selection, int classes);

OverlapRule overlap_rule(const Selection& selection, const Placement& placement);

ToSource way_to_source(Decoding::Space space, const Placement& placement);
/// The columns and the rows.
std::pair<InputAxis, InputAxis> input_axes(const Placement& placement);

/// What a decoding's detections have besides a box, a score and a class.
struct ResultParts {
  int keypoint_count = 0;
  bool has_masks = false;
  bool has_rotated_boxes = false;
};
ResultParts parts_of(const Decoding& decoding);

/// All that pass their thresholds and have finite boxes, in no particular order.
std::vector<Candidate> find_candidates(const Decoding& decoding,
                                       std::span<const float* const> outputs,
                                       const Selection& selection);

/// Sorts by ranks_before(), and applies top_k, NMS and the limits on detections.
Candidates suppress(std::vector<Candidate> candidates, const Selection& selection,
                    const OverlapRule& rule);

/// With a calibration, the stages above go by before_calibration(), and calibrate() follows them.
Selection before_calibration(Selection selection, const ScoreCalibration& calibration);
void calibrate(Candidates& kept, const ScoreCalibration& calibration, const Selection& selection,
               int classes);
CalibrationCurve curve_of(const ScoreCalibration& calibration, int class_id);

/// Maps to the source image and makes the masks. `extras` has what read_extras() gives for each
/// candidate in turn, and `prototypes` is the output that decoding.prototypes names, if any.
Detections to_detections(const Decoding& decoding, const Candidates& kept,
                         std::span<const float> extras, const float* prototypes,
                         const Placement& placement);

/// A class that has no name goes by its id.
inline void set_label(Detection& detection, std::span<const std::string> labels) {
  const int id = detection.class_id;
  if (id >= 0 && id < std::ssize(labels)) {
    detection.label = labels[id];
  } else {
    detection.label = std::to_string(id);
  }
}

}  // namespace besra
