#pragma once

#include "core/isa.hpp"

namespace besra {

/// Whether this processor multiplies BF16 numbers beside the instructions of `isa`.
inline bool has_bf16([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::kAvx512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace besra
