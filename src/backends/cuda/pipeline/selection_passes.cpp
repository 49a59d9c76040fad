#include "backends/cuda/pipeline/selection_passes.hpp"

#include "detect/stages.hpp"

namespace besra::cuda {
namespace {

/// The thresholds and the limits on detections alone.
Selection without_nms(Selection selection) {
  selection.nms = NmsMode::kNone;
  selection.top_k = 0;
  return selection;
}

/// The candidates that enter Matrix NMS.
Selection before_matrix_nms(Selection selection, int classes) {
  const MatrixNms matrix = *selection.matrix;
  const bool by_class = selection.nms == NmsMode::kClass;
  selection.score = std::max(selection.score, matrix.least_score);
  selection.max_detections = by_class ? 0 : matrix.top_k;
  for (int id = 0; id < classes; ++id) {
    ClassThresholds& own = selection.per_class[id];
    if (own.score) own.score = std::max(*own.score, matrix.least_score);
    own.top_k = by_class ? matrix.top_k : 0;
  }
  return selection;
}

}  // namespace

bool uses_matrix_nms(const Selection& selection) {
  return selection.matrix && selection.nms != NmsMode::kNone;
}

std::vector<SelectionPass> selection_passes(const Decoding& decoding, const Selection& selection) {
  const auto& calibration = decoding.calibration;
  std::vector<SelectionPass> passes;
  Selection raw = calibration ? before_calibration(selection, *calibration) : selection;
  if (uses_matrix_nms(raw)) {
    passes.push_back({before_matrix_nms(raw, decoding.classes), SelectionPass::kMatrixNms});
    raw = without_nms(raw);
  }
  passes.push_back({raw, calibration ? SelectionPass::kCalibration : SelectionPass::kNone});
  if (calibration) {
    Selection last = without_nms(selection);
    for (auto& [id, own] : last.per_class) own.top_k.reset();
    passes.push_back({last});
  }
  return passes;
}

}  // namespace besra::cuda
