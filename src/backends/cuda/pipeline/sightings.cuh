#pragma once

// The searches that the kernels of merge.cuh share.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/merge.cuh"

namespace besra::cuda {

/// The largest comes first: the whole ones, then by score, then by place.
inline u64 sighting_key(const Sighting& sighting, u32 place) {
  return u64{!sighting.is_cut} << 63 | u64{rank_of(sighting.score)} << 31 | (~place & 0x7fffffff);
}
inline int place_of_key(u64 key) { return ~static_cast<u32>(key) & 0x7fffffff; }

static __noinline__ bool claims(const Sighting& kept, const Sighting& later) {
  return kept.claims(later);
}

/// A warp finds the first whole sighting that claims this one and is not known to be dropped.
inline int find_claimer(const MergeArguments& merge, const MergeEntry& own) {
  const int lane = threadIdx.x % 32;
  const int views = merge.grid.views();
  const Outline box = own.sighting.box;
  u64 best = 0;
  for (int first = 0; first < views; first += 32) {
    const bool is_near = first + lane < views && meet(merge.grid.view(first + lane).outline(), box);
    for (u32 near = __ballot_sync(kWholeWarp, is_near); near != 0; near &= near - 1) {
      const int view = first + __ffs(near) - 1;
      const int count = view == own.sighting.view ? 0 : merge.table.tallies[view].count;
      for (int i = lane; i < count; i += 32) {
        const MergeEntry& other = merge.entries[view * merge.table.capacity + i];
        if (other.key > max(own.key, best) && !other.sighting.is_cut &&
            other.state != MergeEntry::kDropped && other.sighting.group == own.sighting.group &&
            meet(other.sighting.box, box) && claims(other.sighting, own.sighting)) {
          best = other.key;
        }
      }
    }
  }
  for (u32 distance = 1; distance < 32; distance *= 2) {
    best = max(best, __shfl_xor_sync(kWholeWarp, best, distance));
  }
  return best == 0 ? -1 : place_of_key(best);
}

/// Calls visit(i, rank) with a whole warp for each of the keys but zeros. The largest has rank 0.
template <class Visit>
__forceinline__ void rank_keys(const MergeArguments& merge, const Visit& visit) {
  constexpr u32 kWarps = kMergeThreads / 32;
  const u32 count = merge.counts->sightings;
  for (u32 i = blockIdx.x * kWarps + threadIdx.x / 32; i < count; i += gridDim.x * kWarps) {
    const u64 key = merge.keys[i];
    if (key == 0) continue;
    u32 larger = 0;
#pragma unroll 8
    for (u32 other = threadIdx.x % 32; other < count; other += 32)
      larger += merge.keys[other] > key;
    visit(i, warp_sum(larger));
  }
}

}  // namespace besra::cuda
