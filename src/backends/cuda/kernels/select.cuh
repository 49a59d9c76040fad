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

/// A bit for each lane of the warp before this one.
inline u32 lanes_before() { return (1U << threadIdx.x % 32) - 1; }

inline u32 warp_sum(u32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, x);
#else
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2)
    x += __shfl_xor_sync(kWholeWarp, x, distance);
  return x;
#endif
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

/// Sorts a key for each thread of the block, whose size is a power of two. Those past `count` must
/// be zero. Each warp does a bitonic sort, and then pairs of runs are merged: a key's new place is
/// its old one plus the number of better keys in the other run.
inline void sort_best_first(u64* keys, u32 count) {
  u64 key = keys[threadIdx.x];
  const u32 lane = threadIdx.x % 32;
  if (threadIdx.x - lane < count) {
#pragma unroll
    for (u32 run = 2; run <= 32; run *= 2) {
#pragma unroll
      for (u32 distance = run / 2; distance > 0; distance /= 2) {
        const u64 other = __shfl_xor_sync(kWholeWarp, key, distance);
        const bool wants_better = ((lane & run) == 0) == ((lane & distance) == 0);
        if ((other > key) == wants_better) key = other;
      }
    }
    keys[threadIdx.x] = key;
  }
  __syncthreads();
#pragma unroll 1
  for (u32 run = 32; run < count; run *= 2) {
    u32 place = threadIdx.x;
    if (threadIdx.x < count) {
      key = keys[threadIdx.x];
      const u64* others = keys + ((threadIdx.x & ~(run - 1)) ^ run);
      // Only zeros are equal. Those of the second run go behind all of the first.
      u32 better = 0;
#pragma unroll 1
      for (u32 step = run / 2; step > 0; step /= 2) {
        if (others[better + step - 1] > key) better += step;
      }
      if (key != 0 || (threadIdx.x & run) == 0) {
        place = (threadIdx.x & ~run) + better + (others[better] > key ? 1 : 0);
      }
    }
    __syncthreads();
    if (threadIdx.x < count) keys[place] = key;
    __syncthreads();
  }
}

/// Radix select by the whole block: a bound that `wanted` of the keys reach, and at most `spare`
/// more. for_own_keys(visit) visits each key in one of the threads.
template <class Key, class ForOwnKeys>
__forceinline__ Key find_loose_cut(u32 wanted, u32 spare, const ForOwnKeys& for_own_keys) {
  constexpr u32 kDigits = 256;
  constexpr u32 kDigitsOfLane = kDigits / 32;
  __shared__ u32 histogram[kDigits];
  __shared__ u32 found_digit, found_wanted, found_count;

  Key cut = 0;
  Key known = 0;
#pragma unroll 1
  for (int shift = 8 * sizeof(Key) - 8; shift >= 0; shift -= 8) {
    for (u32 digit = threadIdx.x; digit < kDigits; digit += blockDim.x) histogram[digit] = 0;
    __syncthreads();
    for_own_keys([&](Key key) {
      if ((key & known) == cut) atomicAdd(&histogram[static_cast<u32>(key >> shift) % kDigits], 1);
    });
    __syncthreads();
    if (threadIdx.x < 32) {
      const u32 highest = kDigits - 1 - threadIdx.x * kDigitsOfLane;
      const auto counts = each<u32, kDigitsOfLane>([&](int i) { return histogram[highest - i]; });
      u32 own = 0;
#pragma unroll
      for (const u32 count : counts.lanes) own += count;
      u32 above = warp_prefix_sum(own) - own;
#pragma unroll
      for (u32 i = 0; i < kDigitsOfLane; above += counts[i++]) {
        if (wanted <= above || above + counts[i] < wanted) continue;
        found_digit = highest - i;
        found_wanted = wanted - above;
        found_count = counts[i];
      }
    }
    __syncthreads();
    cut |= static_cast<Key>(found_digit) << shift;
    known |= static_cast<Key>(kDigits - 1) << shift;
    wanted = found_wanted;
    if (found_count - wanted <= spare) break;
  }
  return cut;
}

/// A for_own_keys() that asks for each of `count` keys anew.
template <class KeyAt>
__forceinline__ auto reread_keys(u32 count, const KeyAt& key_at) {
  return [count, key_at](const auto& visit) {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < count; i += blockDim.x) visit(key_at(i));
  };
}

/// A bound that exactly `wanted` of the `count` keys reach.
template <class Key, class KeyAt>
Key find_cut(u32 count, u32 wanted, const KeyAt& key_at) {
  return find_loose_cut<Key>(wanted, 0, reread_keys(count, key_at));
}

/// Copies the best `wanted` keys, and at most `spare` more, to `best`, in no particular order.
template <class Key, class ForOwnKeys>
__forceinline__ void gather_best(u32 wanted, u32 spare, Key* best, const ForOwnKeys& for_own_keys) {
  __shared__ u32 taken;
  if (threadIdx.x == 0) taken = 0;
  const Key cut = find_loose_cut<Key>(wanted, spare, for_own_keys);
  u32 own = 0;
  for_own_keys([&](Key key) { own += key >= cut; });
  if (own == 0) return;
  best += atomicAdd(&taken, own);
  for_own_keys([&](Key key) {
    if (key >= cut) *best++ = key;
  });
}

/// A for_own_keys() for a block of kThreads, which reads each key once if registers hold them.
template <u32 kCount, u32 kThreads, class KeyAt>
__forceinline__ auto hold_keys(const KeyAt& key_at) {
  using Key = decltype(key_at(0));
  constexpr int kOwn = (kCount + kThreads - 1) / kThreads;
  if constexpr (kOwn * sizeof(Key) > 192) {
    return reread_keys(kCount, key_at);
  } else {
    const auto keys = each<Key, kOwn>([&](int own) {
      const u32 i = own * kThreads + threadIdx.x;
      return key_at(own + 1 < kOwn ? i : min(i, kCount - 1));
    });
    return [keys](const auto& visit) {
#pragma unroll
      for (int own = 0; own < kOwn; ++own) {
        if (own + 1 < kOwn || own * kThreads + threadIdx.x < kCount) visit(keys[own]);
      }
    };
  }
}

// The TopK kernels. `Io` gives Key, kLines, kLength, kCount, key(line, index) and
// output(line, place, index). All but the last need kSlices, kThreads and scratch() too.

/// A line's part of the scratch memory: its best keys, and then those of each of its slices.
template <class Io>
typename Io::Key* best_keys(const Io& io, u32 line) {
  return reinterpret_cast<typename Io::Key*>(io.scratch()) +
         u64{line} * (1 + Io::kSlices) * Io::kCount;
}

/// Shortens long lines for top_k_by_blocks(), with a block for each slice of at least kCount keys.
template <class Io>
__forceinline__ void top_k_of_slices(const Io& io) {
  const u32 line = blockIdx.x / Io::kSlices;
  const u32 slice = blockIdx.x % Io::kSlices;
  const u32 first = u64{Io::kLength} * slice / Io::kSlices;
  const u32 end = u64{Io::kLength} * (slice + 1) / Io::kSlices;
  gather_best(Io::kCount, 0, best_keys(io, line) + (1 + slice) * Io::kCount,
              reread_keys(end - first, [&](u32 i) { return io.key(line, first + i); }));
}

/// One block a line. It sorts Io::kSorted keys, a power of two that the best are among. If that is
/// 0, it leaves the order and the outputs to top_k_sort().
template <class Io>
__forceinline__ void top_k_by_blocks(const Io& io) {
  const u32 line = blockIdx.x;
  auto* best = best_keys(io, line);
  const auto keys =
      hold_keys<(Io::kSlices > 0 ? Io::kSlices * Io::kCount : Io::kLength), Io::kThreads>(
          [&](u32 i) { return Io::kSlices > 0 ? best[Io::kCount + i] : io.key(line, i); });
  if constexpr (Io::kSorted == 0) {
    gather_best(Io::kCount, 0, best, keys);
  } else {
    __shared__ u64 sorted[Io::kSorted];
    if (threadIdx.x < Io::kSorted) sorted[threadIdx.x] = 0;
    gather_best(Io::kCount, Io::kSorted - Io::kCount, sorted, keys);
    __syncthreads();
    // Barriers do not wait for warps that have ended.
    if (threadIdx.x >= Io::kSorted) return;
    sort_best_first(sorted, Io::kSorted);
    if (threadIdx.x < Io::kCount) io.output(line, threadIdx.x, index_of(sorted[threadIdx.x]));
  }
}

/// One warp for each of the best keys, whose place is the number of better ones.
template <class Io>
__forceinline__ void top_k_sort(const Io& io) {
  const u32 warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const u32 line = warp / Io::kCount;
  if (line >= Io::kLines) return;
  const auto* best = best_keys(io, line);
  const auto key = best[warp % Io::kCount];
  u32 better = 0;
#pragma unroll 8
  for (u32 other = threadIdx.x % 32; other < Io::kCount; other += 32) better += best[other] > key;
  const u32 place = warp_sum(better);
  if (threadIdx.x % 32 == 0) io.output(line, place, index_of(key));
}

/// One thread a line, which it reads once for each result.
template <class Io>
__forceinline__ void top_k_by_threads(const Io& io) {
  const u32 line = blockIdx.x * blockDim.x + threadIdx.x;
  if (line >= Io::kLines) return;
  using Key = typename Io::Key;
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
