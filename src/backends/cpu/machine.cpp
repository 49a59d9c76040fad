#include "backends/cpu/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <set>
#include <string>
#include <thread>

namespace besra::cpu {
namespace {

int64_t find_l2_bytes() {
  const int64_t reported = ::sysconf(_SC_LEVEL2_CACHE_SIZE);
  // Arm reports nothing here, and an L2 of many megabytes is shared by a cluster of cores.
  return reported <= 0 ? 512 << 10 : std::clamp<int64_t>(reported, 256 << 10, 2 << 20);
}

int64_t count_physical_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return std::thread::hardware_concurrency();
  std::set<int> first_siblings;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream list("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                       "/topology/thread_siblings_list");
    int first = 0;
    first_siblings.insert(list >> first ? first : cpu);
  }
  return std::ssize(first_siblings);
}

/// Zen has two vector adders beside its two multipliers. Intel's cores add in the multipliers'
/// ports.
bool adds_beside_multiplying() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1 << 24;  // FPCR's FZ.
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
#endif

bool flushes(std::uint64_t mode) { return (mode & kFlushBits) == kFlushBits; }

}  // namespace

Machine::Machine(Isa set)
    : isa(set),
      gemm(gemm_kernels(set)),
      linear(linear_kernels(set, adds_beside_multiplying())),
      winograd(winograd_schemes(set)),
      window(window_kernels(set)),
      rows(row_kernels(set)),
      boxes(box_kernels(set)),
      l2_bytes(find_l2_bytes()),
      cores(count_physical_cores()) {
  // Strassen's sums go through L2, which on a Xeon is too slow beside its wide multipliers.
  if (set == Isa::kAvx512 && !linear.pairs) {
    least_strassen_extent = std::numeric_limits<int64_t>::max();
  }
}

FlushDenormals::FlushDenormals() : saved_(float_mode()) {
  if (!flushes(saved_)) set_float_mode(saved_ | kFlushBits);
}

FlushDenormals::~FlushDenormals() {
  if (!flushes(saved_)) set_float_mode(saved_);
}

}  // namespace besra::cpu
