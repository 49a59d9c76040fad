#pragma once

#include "eval/evaluate.hpp"

namespace besra {

/// Throws if the job's results or plot would replace what they must not.
void check_outputs(const Detector& detector, const EvalJob& job, const DataSet& data);

}  // namespace besra
