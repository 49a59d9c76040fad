// Products on Intel's tile registers: two tiles of a and two of b meet in four of sums.
#include "backends/cpu/narrow/dot.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <hwy/base.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

namespace besra::cpu {
namespace {

constexpr int kTileRows = 16;
constexpr int kTileWords = 16;
constexpr int64_t kTileRowBytes = kTileWords * kWordBytes;

/// What LDTILECFG reads: all eight tiles at their full size.
struct alignas(64) TileConfig {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15]{};
  std::uint16_t row_bytes[16]{64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16]{16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileConfig kConfig;

bool may_use_amx() {
  const char* setting = std::getenv("BESRA_AMX");
  if (setting != nullptr && std::string_view(setting) == "0") return false;
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  // Linux saves the tiles only for a process that has asked: ARCH_REQ_XCOMP_PERM, XTILEDATA.
  return (edx & kBf16TileAndInt8) == kBf16TileAndInt8 && ::syscall(SYS_arch_prctl, 0x1023, 18) == 0;
}

HWY_PUSH_ATTRIBUTES("amx-tile,amx-int8,amx-bf16")

void configure() { _tile_loadconfig(&kConfig); }
void release() { _tile_release(); }

// A tile's number must be a literal.
#define BESRA_ACCUMULATE(sums, a, b) \
  if constexpr (kIsBf16) {           \
    _tile_dpbf16ps(sums, a, b);      \
  } else {                           \
    _tile_dpbusd(sums, a, b);        \
  }

template <bool kIsBf16, int kVectors>
void multiply(const DotProduct& product) {
  asm volatile("" ::: "memory");  // GCC does not know that tile loads read memory.
  const DotProduct p = product;
  constexpr int64_t kPanelRowBytes = kVectors * kTileRowBytes;
  for (int64_t row = 0; row < p.rows; row += 2 * int64_t{kTileRows}) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    const std::byte* b = p.b;
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const std::byte* a = p.a + row * p.row_bytes + p.segment_offsets[segment];
      for (int64_t word = 0; word < p.words; word += kTileWords) {
        _tile_loadd(4, a, p.row_bytes);
        _tile_loadd(6, b, kPanelRowBytes);
        BESRA_ACCUMULATE(0, 4, 6)
        _tile_loadd(5, a + kTileRows * p.row_bytes, p.row_bytes);
        BESRA_ACCUMULATE(2, 5, 6)
        if constexpr (kVectors == 2) {
          _tile_loadd(7, b + kTileRowBytes, kPanelRowBytes);
          BESRA_ACCUMULATE(1, 4, 7)
          BESRA_ACCUMULATE(3, 5, 7)
        }
        a += kTileRowBytes;
        b += kTileWords * kPanelRowBytes;
      }
    }
    std::byte* upper = p.sums + row * p.sums_row_bytes;
    std::byte* lower = upper + kTileRows * p.sums_row_bytes;
    _tile_stored(0, upper, p.sums_row_bytes);
    _tile_stored(2, lower, p.sums_row_bytes);
    if constexpr (kVectors == 2) {
      _tile_stored(1, upper + kTileRowBytes, p.sums_row_bytes);
      _tile_stored(3, lower + kTileRowBytes, p.sums_row_bytes);
    }
  }
}

HWY_POP_ATTRIBUTES

}  // namespace

DotKernel amx_kernel(DotKernel::Operand operand) {
  static const bool is_allowed = may_use_amx();
  if (!is_allowed) return {};
  const bool is_bf16 = operand == DotKernel::kBf16;
  return {.name = is_bf16 ? "amx-bf16" : "amx",
          .operand = operand,
          .tile_rows = 2 * kTileRows,
          .lanes = kTileWords,
          .panel_vectors = 2,
          .multiply = {nullptr, is_bf16 ? &multiply<true, 1> : &multiply<false, 1>,
                       is_bf16 ? &multiply<true, 2> : &multiply<false, 2>},
          .word_multiple = kTileWords,
          .begin = &configure,
          .end = &release};
}

}  // namespace besra::cpu
#endif
