#pragma once

#include "besra/detection.hpp"
#include "detect/head.hpp"
#include "image/preprocess.hpp"

namespace besra {

/// `clustering` without the rules that a call's own settings take the place of.
Clustering overridden(Clustering clustering, const DetectOptions& options);

/// Merges and filters detections, and keeps the best `limit` of them, or all if that is 0.
/// `selection` gives the IoU thresholds.
void cluster(Detections& found, const Clustering& clustering, const Selection& selection,
             const Placement& placement, int limit);

}  // namespace besra
