#pragma once

// The kernels that the tuner checks others with.

#include "backends/cuda/conv/conv.hpp"

namespace besra::cuda::conv {

/// A thread for each element, of a kernel in `folder`/kernels/plain.cu, without its arguments.
Launch plain_launch(std::string_view folder, std::string entry, int64_t elements);

/// Fills the channels of an image with seeded values between -1 and 1, or over all of INT8.
Launch randomize_launch(const Shape& shape, const ConvOperand& operand, Address address,
                        unsigned seed);

/// Sets the int at `differs` unless the output is what the plain kernel would give, with weights
/// packed for that. Of a large output it computes a sample, and only looks for NaNs in the rest.
Launch verify_launch(const ConvProblem& problem, const ConvAddresses& addresses, Address differs);

}  // namespace besra::cuda::conv
