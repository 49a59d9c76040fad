#pragma once

#include "eval/evaluate.hpp"

namespace besra {

/// Throws if the job's results or plot would replace what they must not. `read` are the files that
/// `data` came from.
void check_outputs(const Detector& detector, const EvalJob& job, const DataSet& data,
                   std::span<const fs::path> read);

}  // namespace besra
