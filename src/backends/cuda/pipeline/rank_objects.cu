// Gives the merged objects their slots, best score first, and tallies them.

#include "backends/cuda/pipeline/sightings.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kMergeThreads)
    rank_objects(const __grid_constant__ MergeArguments merge) {
  await_inputs();
  release_dependents();
  rank_keys(merge, [&](u32 i, u32 rank) {
    if (threadIdx.x % 32 == 0) merge.table.slots[rank].finding = merge.objects[i];
  });
  if (blockIdx.x != 0) return;

  const auto any_view = [&](const auto& holds) {
    bool found = false;
    for (int view = threadIdx.x; view < merge.grid.views(); view += kMergeThreads) {
      found |= holds(merge.table.tallies[view]);
    }
    return __syncthreads_or(found) != 0;
  };
  const int kept = merge.counts->objects;
  const bool is_limited = merge.limit > 0 && kept > merge.limit;
  const Tally tally{is_limited ? merge.limit : kept,
                    any_view([](const Tally& own) { return own.truncated != 0; }) || is_limited,
                    any_view([](const Tally& own) { return own.lacks_room != 0; })};
  const bool has_overflowed = any_view([](const Tally& own) { return own.count < 0; });
  if (threadIdx.x == 0) *merge.merged = has_overflowed ? Tally{Tally::kOverflowed} : tally;
}

}  // namespace besra::cuda
