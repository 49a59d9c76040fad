// The dot-product instructions that Highway lacks. They are written as assembly, because GCC copies
// each sum to another register around their intrinsics, and then runs out of registers.
#include "backends/cpu/narrow/dot.hpp"

#include <hwy/base.h>

#include "core/isa.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#define BESRA_UNROLL _Pragma("GCC unroll 32")

namespace besra::cpu {
namespace {

#if defined(__x86_64__)

// The instruction that multiplies bytes without VNNI saturates, so those sets take 16-bit numbers.
HWY_PUSH_ATTRIBUTES("avx2")
namespace avx2 {
using Vector = std::int32_t __attribute__((vector_size(32), may_alias));
HWY_INLINE void accumulate(Vector& sums, Vector a, Vector b) {
  Vector products;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums), "=x"(products) : "x"(a), "x"(b));
}
#include "backends/cpu/narrow/dot_tile-inl.hpp"
constexpr DotKernel kKernel = kernel("avx2", DotKernel::kI16);
}  // namespace avx2

namespace avx_vnni {
using avx2::Vector;
HWY_INLINE void accumulate(Vector& sums, Vector a, Vector b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
}
#include "backends/cpu/narrow/dot_tile-inl.hpp"
constexpr DotKernel kKernel = kernel("avx-vnni", DotKernel::kU8);
}  // namespace avx_vnni
HWY_POP_ATTRIBUTES

HWY_PUSH_ATTRIBUTES("avx2,avx512f,avx512bw,avx512vl")
namespace avx512 {
using Vector = std::int32_t __attribute__((vector_size(64), may_alias));
HWY_INLINE void accumulate(Vector& sums, Vector a, Vector b) {
  Vector products;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=v"(products) : "v"(a), "v"(b));
}
#include "backends/cpu/narrow/dot_tile-inl.hpp"
constexpr DotKernel kKernel = kernel("avx512", DotKernel::kI16);
}  // namespace avx512

namespace avx512_vnni {
using avx512::Vector;
HWY_INLINE void accumulate(Vector& sums, Vector a, Vector b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
}
#include "backends/cpu/narrow/dot_tile-inl.hpp"
constexpr DotKernel kKernel = kernel("avx512-vnni", DotKernel::kU8);
}  // namespace avx512_vnni

namespace avx512_bf16 {
using avx512::Vector;
HWY_INLINE void accumulate(Vector& sums, Vector a, Vector b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
}
#include "backends/cpu/narrow/dot_tile-inl.hpp"
constexpr DotKernel kKernel = kernel("avx512-bf16", DotKernel::kBf16);
}  // namespace avx512_bf16
HWY_POP_ATTRIBUTES

bool has_avx_vnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
}

#elif defined(__aarch64__)

namespace neon_dot {
using Vector = std::int32_t __attribute__((vector_size(16), may_alias));
HWY_INLINE void accumulate(Vector& sums, Vector a, Vector b) {
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
}
#include "backends/cpu/narrow/dot_tile-inl.hpp"
constexpr DotKernel kKernel = kernel("neon-dot", DotKernel::kI8);
}  // namespace neon_dot

#endif

}  // namespace

std::vector<DotKernel> integer_kernels([[maybe_unused]] Isa isa) {
  std::vector<DotKernel> kernels;
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) {
    if (const DotKernel amx = amx_kernel(DotKernel::kU8)) kernels.push_back(amx);
    if (__builtin_cpu_supports("avx512vnni")) kernels.push_back(avx512_vnni::kKernel);
    kernels.push_back(avx512::kKernel);
  } else if (isa == Isa::kAvx2) {
    if (has_avx_vnni()) kernels.push_back(avx_vnni::kKernel);
    kernels.push_back(avx2::kKernel);
  }
#elif defined(__aarch64__)
  if (isa == Isa::kNeon && (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    kernels.push_back(neon_dot::kKernel);
  }
#endif
  return kernels;
}

std::vector<DotKernel> bf16_kernels([[maybe_unused]] Isa isa) {
  std::vector<DotKernel> kernels;
#if defined(__x86_64__)
  if (has_bf16(isa)) {
    if (const DotKernel amx = amx_kernel(DotKernel::kBf16)) kernels.push_back(amx);
    kernels.push_back(avx512_bf16::kKernel);
  }
#endif
  return kernels;
}

}  // namespace besra::cpu
