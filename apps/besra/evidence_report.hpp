#pragma once

// How `besra inspect` shows where a model's settings come from.

#include "resolve/explain.hpp"
#include "survey.hpp"

namespace besra::cli {

/// One line for the settings that share their evidence: "mean, std: from the metadata (stated)".
std::vector<std::string> describe_evidence(const std::vector<Explained>& settings);

std::string as_json(const Survey& found, const std::vector<Explained>& settings);

}  // namespace besra::cli
