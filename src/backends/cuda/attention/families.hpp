#pragma once

#include "backends/cuda/attention/attention.hpp"

namespace besra::cuda::attention {

using Constants = std::initializer_list<std::pair<std::string_view, int64_t>>;

/// kernels/`family`.cu, after the problem's constants, these, and `code`.
KernelSource specialize(const AttentionProblem& problem, std::string_view family,
                        Constants constants, std::string_view code = {});

/// Of shared memory, in which one warp hands its sums to another.
inline int share_bytes(const AttentionProblem& problem) {
  return (problem.padded_columns() / 2 + 4) * 32 * 4;
}

/// The cycles that memory needs, whatever the kernel.
double memory_cycles(const AttentionProblem& problem, const DeviceInfo& device);

std::vector<conv::Candidate> mma_candidates(const AttentionProblem& problem,
                                            const DeviceInfo& device);
Launch mma_kernel(const AttentionProblem& problem, const ConvTactic& tactic);

std::vector<conv::Candidate> wgmma_candidates(const AttentionProblem& problem,
                                              const DeviceInfo& device);
Launch wgmma_kernel(const AttentionProblem& problem, const ConvTactic& tactic);
Arguments wgmma_arguments(const AttentionProblem& problem, const ConvTactic& tactic,
                          const AttentionAddresses& addresses);

}  // namespace besra::cuda::attention
