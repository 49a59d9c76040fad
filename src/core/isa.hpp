#pragma once

#include <string_view>
#include <vector>

namespace besra {

/// The instruction sets that SIMD code is built for, from the weakest to the strongest.
enum class Isa { kBaseline, kNeon, kAvx2, kAvx512 };

/// "baseline", "neon", "avx2" or "avx512".
std::string_view name_of(Isa isa);

/// Those that this processor runs, the best first.
std::vector<Isa> supported_isas();

/// The best supported one that is not above $BESRA_ISA. Throws if the variable names none.
Isa active_isa();

/// Whether this processor multiplies BF16 numbers beside the instructions of `isa`.
bool has_bf16(Isa isa);

}  // namespace besra
