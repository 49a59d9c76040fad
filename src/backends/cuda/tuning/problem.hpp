#pragma once

// What is tuned: a layer, or a chain of them.

#include <variant>

#include "backends/cuda/attention/attention.hpp"
#include "backends/cuda/chain/family.hpp"

namespace besra::cuda {

using TunedProblem = std::variant<ConvProblem, AttentionProblem, ChainProblem>;

inline bool is_chain(const TunedProblem& problem) {
  return std::holds_alternative<ChainProblem>(problem);
}

inline std::string describe(const TunedProblem& problem) {
  return std::visit([](const auto& held) { return to_string(held); }, problem);
}

inline std::vector<conv::Candidate> candidates_of(const TunedProblem& problem,
                                                  const DeviceInfo& device) {
  if (const auto* conv = std::get_if<ConvProblem>(&problem))
    return conv::all_candidates(*conv, device);
  return is_chain(problem) ? chain::all_candidates(std::get<ChainProblem>(problem), device)
                           : attention_candidates(std::get<AttentionProblem>(problem), device);
}

inline Launch kernel_of(const TunedProblem& problem, const ConvTactic& tactic) {
  if (const auto* conv = std::get_if<ConvProblem>(&problem)) return conv_kernel(*conv, tactic);
  return is_chain(problem) ? chain_kernel(std::get<ChainProblem>(problem), tactic)
                           : attention_kernel(std::get<AttentionProblem>(problem), tactic);
}

}  // namespace besra::cuda
