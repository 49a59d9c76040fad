// Gives each sighting its turn and its first claimer, with a warp for each.

#include "backends/cuda/pipeline/sightings.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kMergeThreads)
    order_sightings(const __grid_constant__ MergeArguments merge) {
  await_inputs();
  release_dependents();
  rank_keys(merge, [&](u32 i, u32 turn) {
    const int place = place_of_key(merge.keys[i]);
    MergeEntry& own = merge.entries[place];
    const int claimer = find_claimer(merge, own);
    if (threadIdx.x % 32 != 0) return;
    own.claimer = claimer;
    merge.in_turn[turn] = place;
  });
}

}  // namespace besra::cuda
