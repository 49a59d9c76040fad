// Moves each view's findings into the image, and lists those that take part in the merge. A block
// takes a view.

#include "backends/cuda/pipeline/sightings.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kMergeThreads)
    list_sightings(const __grid_constant__ MergeArguments merge) {
  await_inputs();
  release_dependents();
  const FindingTable& table = merge.table;
  const int view = blockIdx.x;
  const PixelRect rect = merge.grid.view(view);
  const Outline origin = rect.outline();
  for (int i = threadIdx.x; i < table.tallies[view].count; i += kMergeThreads) {
    const int place = view * table.capacity + i;
    Finding& finding = table.findings[place];
    const Outline box{finding.box.x1 + origin.x1, finding.box.y1 + origin.y1,
                      finding.box.x2 + origin.x1, finding.box.y2 + origin.y1};
    TurnedBox rotated = finding.rotated;
    rotated.cx += origin.x1;
    rotated.cy += origin.y1;
    for (int k = 0; table.keypoints != nullptr && k < table.keypoint_count; ++k) {
      float* point = table.keypoints + 3 * (static_cast<u64>(place) * table.keypoint_count + k);
      point[0] += origin.x1;
      point[1] += origin.y1;
    }
    if (table.pieces != nullptr) {
      finding.mask.left += table.pieces[place].left = rect.left;
      finding.mask.top += table.pieces[place].top = rect.top;
    }
    const Sighting sighting{.box = box,
                            .group = merge.by_class ? finding.candidate.class_id : 0,
                            .view = view,
                            .score = finding.candidate.score,
                            .is_cut = merge.grid.is_cut(box, view),
                            .is_rotated = merge.is_rotated,
                            .rotated = rotated,
                            .seen = rect};
    const bool takes_part = !finding.is_dropped && !merge.grid.is_coarse_copy(box, view);
    const u64 key = sighting_key(sighting, place);
    merge.entries[place] = {sighting, takes_part ? MergeEntry::kUndecided : MergeEntry::kDropped,
                            -1, key};
    if (takes_part) merge.keys[atomicAdd(&merge.counts->sightings, 1U)] = key;
  }
}

}  // namespace besra::cuda
