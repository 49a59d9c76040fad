#pragma once

// The maps that the `tiles` kernel reads from outside. They pass through registers, since cp.async
// is several times slower where it scatters the units of a pixel.

#include "backends/cuda/chain/kernels/tiles_maps.cuh"

namespace besra::cuda {

/// The assembler moves a plain wait ahead of all the arithmetic before it. This one seems to depend
/// on `address`, which is even.
inline void await_inputs_after(const char* address) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred p; setp.ne.u64 p, %0, 1; @p griddepcontrol.wait; }" ::"l"(address)
               : "memory");
#endif
}

/// Zeros if it is not wanted.
inline void load_if(bool wanted, const char* from, Words<4>& words) {
  words = {};
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %4, 0; @p ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%5]; }"
               : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]), "+r"(words.at[3])
               : "r"(static_cast<int>(wanted)), "l"(from));
}

inline void prefetch_if(bool wanted, const char* from) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p prefetch.global.L2 [%1]; }" ::"r"(
                   static_cast<int>(wanted)),
               "l"(from));
}

/// A thread's share of one map. In each pass it keeps its column and unit, and steps down the rows.
template <int kIndex>
class InputMap {
  using Own = Map<kIndex>;
  static constexpr TileMap kIs = kMaps[kIndex];
  static constexpr int kRowUnits = kIs.x.length * kIs.units;
  static constexpr int kPasses = divide_up(kRowUnits, kThreads);
  static constexpr int kRowsAtOnce = kPasses == 1 ? smaller(kThreads / kRowUnits, kIs.y.length) : 1;
  static constexpr int kSteps = divide_up(kIs.y.length, kRowsAtOnce);

 public:
  /// With `kAwaits`, it waits for the kernels before this one, as late as it can.
  template <bool kAwaits>
  __forceinline__ void load(const MapAddresses& addresses, const Tile& tile) {
    for_each_unit(addresses, tile, [&](int pass, int step, bool exists, const char* from) {
      if (kAwaits && pass == 0 && step == 0) await_inputs_after(from);
      load_if(exists, from, units_[pass][step]);
    });
  }

  static __forceinline__ void prefetch(const MapAddresses& addresses, const Tile& tile) {
    for_each_unit(addresses, tile,
                  [](int, int, bool exists, const char* from) { prefetch_if(exists, from); });
  }

  __forceinline__ void store() const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Place place(pass);
      unsigned char* to = dynamic_shared() + Own::row_offset(place.row) +
                          place.unit * kIs.unit_bytes + Own::column_offset(place.column);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (!place.has(step)) continue;
        *reinterpret_cast<Words<4>*>(to + step * kRowsAtOnce * kIs.row_bytes) =
            without_tail(units_[pass][step], place.unit);
      }
    }
  }

 private:
  struct Place {
    explicit Place(int pass) {
      const unsigned index = pass * kThreads + threadIdx.x;
      row = kPasses == 1 ? index / kRowUnits : 0;
      column = (kPasses == 1 ? index % kRowUnits : index) / kIs.units;
      unit = index % kIs.units;
      is_used = (pass + 1) * kThreads <= kRowsAtOnce * kRowUnits || index < kRowsAtOnce * kRowUnits;
    }
    bool has(int step) const {
      return is_used &&
             ((step + 1) * kRowsAtOnce <= kIs.y.length || step * kRowsAtOnce + row < kIs.y.length);
    }

    int row, column, unit;
    bool is_used;
  };

  template <class Visit>
  static __forceinline__ void for_each_unit(const MapAddresses& addresses, const Tile& tile,
                                            const Visit& visit) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Place place(pass);
      const int y = Own::top(tile) + place.row;
      const int x = Own::left(tile) + place.column;
      const int byte = 16 * (place.unit + (kIs.is_sliced ? own_rank() * kIs.units : 0));
      const bool has_column = static_cast<unsigned>(x) < kIs.x.extent;
      const char* first = Own::in_memory(addresses, tile, y, x) + byte;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int row = step * kRowsAtOnce;
        visit(pass, step,
              place.has(step) && has_column && static_cast<unsigned>(y + row) < kIs.y.extent,
              kIs.upsampling_y == 1 ? first + row * Own::kMemoryRowBytes
                                    : Own::in_memory(addresses, tile, y + row, x) + byte);
      }
    }
  }

  /// What follows the last channel may be anything, so it becomes zeros.
  static Words<4> without_tail(Words<4> words, int unit) {
    constexpr int kValid = kIs.channels * kIs.element_bytes % 16;
#pragma unroll
    for (int word = kValid / 4; word < 4; ++word) {
      const unsigned mask = word == kValid / 4 ? (1U << kValid % 4 * 8) - 1 : 0;
      if (unit == kIs.units - 1 && kValid != 0) words.at[word] &= mask;
    }
    return words;
  }

  Words<4> units_[kPasses][kSteps];
};

/// Those from `kFirst` on.
template <int kFirst = kLayerCount>
struct InputMaps {
  template <bool kAwaits = false>
  __forceinline__ void load(const MapAddresses& addresses, const Tile& tile) {
    first.template load<kAwaits>(addresses, tile);
    if constexpr (kHasRest) rest.load(addresses, tile);
  }
  __forceinline__ void prefetch(const MapAddresses& addresses, const Tile& tile) const {
    first.prefetch(addresses, tile);
    if constexpr (kHasRest) rest.prefetch(addresses, tile);
  }
  template <bool kIsLate>
  __forceinline__ void store() const {
    if constexpr (kMaps[kFirst].is_late == kIsLate) first.store();
    if constexpr (kHasRest) rest.template store<kIsLate>();
  }

  static constexpr bool kHasRest = kFirst + 1 < kMapCount;
  InputMap<kFirst> first;
  Either<kHasRest, InputMaps<kFirst + 1>, int>::Type rest;
};

}  // namespace besra::cuda
