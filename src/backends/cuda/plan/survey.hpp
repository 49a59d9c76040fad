#pragma once

// An image whose FP16 run overflowed is run again in FP32. That run gives its results, and measures
// every value that was FP16, so that one new plan moves all that are too large to FP32.

#include <span>

#include "backends/cuda/plan/network_plan.hpp"

namespace besra::cuda {

/// The plan's graph in FP32, for one image, and with one more output: the grades.
NetworkPlan plan_survey(const NetworkPlan& plan);

struct SurveyResult {
  std::vector<ValueName> large;  ///< Too large to stay in FP16, in the graph's order.
  bool has_non_finite = false;   ///< Even in FP32.
};

/// `plan` is the one that was surveyed.
SurveyResult read_grades(const NetworkPlan& plan, std::span<const float> grades);

}  // namespace besra::cuda
