#pragma once

// Finding the best of many. Keys are distinct unsigned integers, and the largest is the best: a
// value's rank in the high bits, and its index, inverted so that the earlier wins, in the low 32.

#include "backends/cuda/kernels/values.cuh"

namespace besra::cuda {

/// Integers in the order of the floats, with NaN as the largest.
inline u32 rank_of(float x) {
  if (x != x) return ~0U;
  const u32 bits = x == 0 ? 0 : __float_as_uint(x);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}
inline float float_of_rank(u32 rank) {
  return __uint_as_float(rank >> 31 != 0 ? rank ^ 1U << 31 : ~rank);
}
inline u64 rank_of(i64 x) {
  return static_cast<u64>(x) ^ u64 { 1 } << 63;
}

inline u64 make_key(u32 rank, u32 index) { return u64{rank} << 32 | ~index; }
inline unsigned __int128 make_key(u64 rank, u32 index) {
  return static_cast<unsigned __int128>(rank) << 64 | ~index;
}
template <class Key>
u32 index_of(Key key) {
  return ~static_cast<u32>(key);
}

/// The sum of `x` over this lane of the warp and those before it.
inline u32 warp_prefix_sum(u32 x) {
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    const u32 before = __shfl_up_sync(kWholeWarp, x, distance);
    if (threadIdx.x % 32 >= distance) x += before;
  }
  return x;
}

/// A bound that exactly `wanted` of the `count` keys reach, by a radix search of the whole block.
template <class Key, class KeyAt>
Key find_cut(u32 count, u32 wanted, const KeyAt& key_at) {
  constexpr u32 kDigits = 256;
  constexpr u32 kDigitsOfLane = kDigits / 32;
  __shared__ u32 histogram[kDigits];
  __shared__ u32 found_digit, found_wanted, found_count;

  Key cut = 0;
  Key known = 0;
  for (int shift = 8 * sizeof(Key) - 8; shift >= 0; shift -= 8) {
    for (u32 digit = threadIdx.x; digit < kDigits; digit += blockDim.x) histogram[digit] = 0;
    __syncthreads();
#pragma unroll 4
    for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
      const Key key = key_at(i);
      if ((key & known) == cut) atomicAdd(&histogram[static_cast<u32>(key >> shift) % kDigits], 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) {
      u32 digit = kDigits - 1 - threadIdx.x * kDigitsOfLane;
      u32 own = 0;
      for (u32 i = 0; i < kDigitsOfLane; ++i) own += histogram[digit - i];
      u32 above = warp_prefix_sum(own) - own;
      if (above < wanted && wanted <= above + own) {
        while (above + histogram[digit] < wanted) above += histogram[digit--];
        found_digit = digit;
        found_wanted = wanted - above;
        found_count = histogram[digit];
      }
    }
    __syncthreads();
    cut |= static_cast<Key>(found_digit) << shift;
    known |= static_cast<Key>(kDigits - 1) << shift;
    wanted = found_wanted;
    if (wanted == found_count) break;
  }
  return cut;
}

// The two TopK kernels. `Io` gives kLines, kLength, kCount, key(line, index) and
// output(line, place, index).

/// One block a line. Needs scratch(), with room for kCount keys a line, too.
template <class Io>
__forceinline__ void top_k_by_blocks(const Io& io) {
  const u32 line = blockIdx.x;
  using Key = decltype(io.key(0, 0));
  Key* best = reinterpret_cast<Key*>(io.scratch()) + line * Io::kCount;
  __shared__ u32 taken;
  if (threadIdx.x == 0) taken = 0;
  const Key cut = find_cut<Key>(Io::kLength, Io::kCount, [&](u32 i) { return io.key(line, i); });
  for (u32 i = threadIdx.x; i < Io::kLength; i += blockDim.x) {
    const Key key = io.key(line, i);
    if (key >= cut) best[atomicAdd(&taken, 1)] = key;
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < Io::kCount; i += blockDim.x) {
    const Key key = best[i];
    u32 place = 0;
#pragma unroll 8
    for (u32 other = 0; other < Io::kCount; ++other) place += best[other] > key;
    io.output(line, place, index_of(key));
  }
}

/// One thread a line, which it reads once for each result.
template <class Io>
__forceinline__ void top_k_by_threads(const Io& io) {
  const u32 line = blockIdx.x * blockDim.x + threadIdx.x;
  if (line >= Io::kLines) return;
  using Key = decltype(io.key(0, 0));
  Key previous = 0;
  for (u32 place = 0; place < Io::kCount; ++place) {
    Key best = 0;
    for (u32 i = 0; i < Io::kLength; ++i) {
      const Key key = io.key(line, i);
      if (key > best && (place == 0 || key < previous)) best = key;
    }
    io.output(line, place, index_of(best));
    previous = best;
  }
}

}  // namespace besra::cuda
