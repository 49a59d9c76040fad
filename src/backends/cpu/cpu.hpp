#pragma once

#include <memory>

#include "plan/backend.hpp"

namespace besra {

/// The tuned back end, with `options.threads` threads and the kernels of active_isa().
std::unique_ptr<Backend> make_cpu_backend(const Options& options);

}  // namespace besra
