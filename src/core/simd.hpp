#pragma once

// Include this before any Highway header. It limits foreach_target.h to the instruction sets of
// isa.hpp, and picks between them without Highway's library:
//
//   #include "core/simd.hpp"
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "folder/this_file.cpp"
//   #include <hwy/foreach_target.h>
//   #include <hwy/highway.h>
//   ... scale_row(), inside HWY_NAMESPACE ...
//   #if HWY_ONCE
//   const auto function = BESRA_FOR_ISA(active_isa(), scale_row);
//   #endif
//
// The x86 baseline has vectors of one lane.

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#define HWY_BROKEN_EMU128 1

#include <type_traits>

#include "core/isa.hpp"

namespace besra {

/// A build for a higher minimum than the default leaves out the lower sets, which are then null.
template <class Function>
Function* function_for(Isa isa, Function* lowest, std::type_identity_t<Function>* avx2,
                       std::type_identity_t<Function>* avx512) {
  if (isa >= Isa::kAvx512 && avx512 != nullptr) return avx512;
  return isa >= Isa::kAvx2 && avx2 != nullptr ? avx2 : lowest;
}

}  // namespace besra

/// The address of the version of `function` for `isa`. On AArch64 the baseline is NEON itself.
#define BESRA_FOR_ISA(isa, function)                                                    \
  ::besra::function_for(isa, &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
                        HWY_CHOOSE_AVX3(function))
