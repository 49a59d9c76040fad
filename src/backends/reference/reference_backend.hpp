#pragma once

#include "plan/backend.hpp"

namespace besra {

/// Runs graphs on the reference kernels: slow, and the measure of right.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace besra
