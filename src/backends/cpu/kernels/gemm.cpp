// The register-tiled matrix product under every convolution and MatMul.
#include "backends/cpu/kernels/gemm.hpp"

#include <algorithm>
#include <utility>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;

/// The sums, a row of the panel and one element of a must fit in the vector registers, and the
/// rows' addresses in the others.
constexpr int tile_rows(int vectors) { return vectors == kPanelVectors ? 6 : 8; }
/// How many rows of the panel a tile takes between prefetches.
constexpr int round_depth(int vectors) { return vectors > 2 ? 2 : 4; }

/// Spreads the prefetches of a region over a number of rounds.
struct Stream {
  HWY_INLINE Stream(const Region& region, const void* idle, float share) {
    constexpr int64_t kLine = 64;
    at = static_cast<const char*>(region.bytes > 0 ? region.start : idle);
    step = std::min(kLine, static_cast<int64_t>(static_cast<float>(region.bytes) * share + 0.9F));
  }
  HWY_INLINE void advance() {
    __builtin_prefetch(at, 0, 2);
    at += step;
  }

  const char* at;
  int64_t step;
};

struct Streams {
  Stream weights;
  Stream input;
  Stream output;
};

template <int kRows, int kVectors>
HWY_INLINE void add_products(const float* const (&a)[kRows], int64_t k, const float* b,
                             V (&sums)[kRows][kVectors]) {
  V weights[kVectors];
  BESRA_UNROLL
  for (int j = 0; j < kVectors; ++j) weights[j] = load(b + j * kLanes);
  BESRA_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const V x = splat(a[i][k]);
    BESRA_UNROLL
    for (int j = 0; j < kVectors; ++j) accumulate(sums[i][j], x, weights[j]);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Product& p, int64_t row, Streams& streams) {
  constexpr int kRound = round_depth(kVectors);
  constexpr int kWidth = kVectors * kLanes;
  V sums[kRows][kVectors];
  const float* start = p.start + row * p.start_stride;
  BESRA_UNROLL
  for (int i = 0; i < kRows; ++i, start += p.start_stride) {
    BESRA_UNROLL
    for (int j = 0; j < kVectors; ++j) sums[i][j] = load(start + j * kLanes);
  }

  const float* b = p.b;
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    const float* a[kRows];
    if (p.table != nullptr) {
      const float* const* entries = p.table + segment * p.a_stride + row;
      BESRA_UNROLL
      for (int i = 0; i < kRows; ++i) a[i] = entries[i] + p.table_offset;
    } else {
      a[0] = p.a + row * p.a_stride;
      BESRA_UNROLL
      for (int i = 1; i < kRows; ++i) a[i] = a[i - 1] + p.a_stride;
    }
    int64_t k = 0;
    for (const int64_t end = p.depth & -kRound; k != end; k += kRound, b += kRound * kWidth) {
      BESRA_UNROLL
      for (int u = 0; u < kRound; ++u) {
        add_products(a, k + u, b + u * kWidth, sums);
        if (u < 2) streams.weights.advance();
      }
      streams.input.advance();
      streams.output.advance();
    }
#pragma GCC unroll 1
    for (; k != p.depth; ++k, b += kWidth) add_products(a, k, b, sums);
  }

  const int64_t c_stride = p.c_stride;
  float* c = p.c + row * c_stride;
  BESRA_UNROLL
  for (int i = 0; i < kRows; ++i, c += c_stride) {
    BESRA_UNROLL
    for (int j = 0; j < kVectors; ++j) store(sums[i][j], c + j * kLanes);
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Product& p, int64_t first, int64_t end, Streams& streams) {
  Streams local = streams;
  for (int64_t row = first; row < end; row += kRows) multiply_tile<kRows, kVectors>(p, row, local);
  streams = local;
}

template <int kVectors, int... kIndex>
HWY_INLINE auto tiles_by_rows(int rows, std::integer_sequence<int, kIndex...>) {
  static constexpr std::array kByRows{&multiply_tiles<kIndex + 1, kVectors>...};
  return kByRows[rows - 1];
}

template <int kVectors>
void multiply(const Product& p, int rows) {
  constexpr int kRows = tile_rows(kVectors);
  const int tiles = (rows + kRows - 1) / kRows;
  const int64_t rounds = tiles * p.segments * (p.depth / round_depth(kVectors));
  const float share = 1 / static_cast<float>(std::max<int64_t>(rounds, 1));
  Streams streams{
      {p.next_weights, p.b, share / 2}, {p.next_input, p.b, share}, {p.next_output, p.b, share}};

  // Rows are spread evenly over the tiles: one with few has too few sums to hide the FMA latency.
  constexpr auto kAll = std::make_integer_sequence<int, kRows>();
  if (tiles * kRows == rows) return multiply_tiles<kRows, kVectors>(p, 0, rows, streams);
  const int fewer = rows / tiles;
  const int split = rows % tiles * (fewer + 1);
  if (split > 0) tiles_by_rows<kVectors>(fewer + 1, kAll)(p, 0, split, streams);
  tiles_by_rows<kVectors>(fewer, kAll)(p, split, rows, streams);
}

double saturate(int64_t rounds) {
  constexpr int kChains = kRegisters == 32 ? 16 : 12;
  const V factor = splat(1 / static_cast<float>(rounds + 2));
  V chains[kChains];
  BESRA_UNROLL
  for (int i = 0; i < kChains; ++i) chains[i] = splat(static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
    BESRA_UNROLL
    for (V& chain : chains) chain = fma(chain, factor, factor);
  }
  V total = factor;
  BESRA_UNROLL
  for (const V& chain : chains) total = total + chain;
  [[maybe_unused]] const volatile float result = hn::GetLane(hn::SumOfLanes(Tag(), total));
  return 2.0 * kChains * kLanes * static_cast<double>(rounds);
}

template <int... kIndex>
GemmKernels kernels_for(std::integer_sequence<int, kIndex...>) {
  return {kLanes, kPanelVectors, {nullptr, &multiply<kIndex + 1>...}, &saturate};
}

GemmKernels kernels() { return kernels_for(std::make_integer_sequence<int, kPanelVectors>()); }

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

GemmKernels gemm_kernels(Isa isa) { return BESRA_FOR_ISA(isa, kernels)(); }

}  // namespace besra::cpu
#endif
