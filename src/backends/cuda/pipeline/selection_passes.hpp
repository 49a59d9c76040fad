#pragma once

#include <vector>

#include "detect/detection_graph.hpp"

namespace besra::cuda {

bool uses_matrix_nms(const Selection& selection);

/// One run of suppress.cu, which sorts candidates and applies NMS and limits to them.
struct SelectionPass {
  /// How the candidates that it keeps get new scores for the next pass.
  enum Rescoring { kNone, kMatrixNms, kCalibration };

  Selection selection;
  Rescoring rescoring = kNone;
};

/// The passes that together select as decode() does. Only the last has no rescoring.
std::vector<SelectionPass> selection_passes(const Decoding& decoding, const Selection& selection);

}  // namespace besra::cuda
