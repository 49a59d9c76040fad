// Gives the merged objects their slots, best score first.

#include "backends/cuda/pipeline/sightings.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kMergeThreads)
    rank_objects(const __grid_constant__ MergeArguments merge) {
  await_inputs();
  release_dependents();
  rank_keys(merge, [&](u32 i, u32 rank) {
    if (threadIdx.x % 32 == 0) merge.table.slots[rank].finding = merge.in_turn[i];
  });
}

}  // namespace besra::cuda
