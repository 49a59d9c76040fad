#pragma once

// The layers that are tuned.

#include <variant>

#include "backends/cuda/attention/attention.hpp"

namespace besra::cuda {

using TunedProblem = std::variant<ConvProblem, AttentionProblem>;

inline std::string describe(const TunedProblem& problem) {
  return std::visit([](const auto& held) { return to_string(held); }, problem);
}

inline std::vector<conv::Candidate> candidates_of(const TunedProblem& problem,
                                                  const DeviceInfo& device) {
  const auto* conv = std::get_if<ConvProblem>(&problem);
  return conv != nullptr ? conv::all_candidates(*conv, device)
                         : attention_candidates(std::get<AttentionProblem>(problem), device);
}

inline Launch kernel_of(const TunedProblem& problem, const ConvTactic& tactic) {
  const auto* conv = std::get_if<ConvProblem>(&problem);
  return conv != nullptr ? conv_kernel(*conv, tactic)
                         : attention_kernel(std::get<AttentionProblem>(problem), tactic);
}

}  // namespace besra::cuda
