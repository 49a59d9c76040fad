// Fills all the arrays but the masks' pixels. Neighbouring threads write neighbouring elements,
// since the arrays may be in the host's memory. blockIdx.y is the image.

#include "backends/cuda/kernels/values.cuh"
#include "backends/cuda/pipeline/findings.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kResultThreads)
    write_results(const __grid_constant__ ResultArguments arguments) {
  await_inputs();
  release_dependents();
  const FindingTable& table = arguments.table;
  const ResultArrays& arrays = arguments.arrays;
  const u64 image = blockIdx.y;
  const u64 first = image * table.capacity;
  const Tally tally = table.tallies[image];
  const u32 count = clamped(tally.count, 0, arrays.capacity);
  const u32 thread = blockIdx.x * kResultThreads + threadIdx.x;
  if (thread == 0) {
    arrays.counts[image] = min(tally.count, arrays.capacity);
    if (arrays.truncated != nullptr)
      arrays.truncated[image] = tally.truncated != 0 || tally.count > arrays.capacity;
    if (arrays.is_for_host()) {
      arrays.lacks_room[image] = tally.lacks_room;
      *arrays.mask_bytes_taken = 0;
    }
  }

  const auto finding = [&](u32 place) {
    return first + (arguments.has_slots ? table.slots[first + place].finding : place);
  };
  // source(place) points to the `each` elements of a detection.
  const auto fill = [&]<class T>(T* array, u32 each, T blank, const auto& source) {
    if (array == nullptr) return;
    array += image * arrays.capacity * each;
    const u32 end = (arrays.is_for_host() ? count : arrays.capacity) * each;
    for (u32 i = thread; i < end; i += gridDim.x * kResultThreads) {
      array[i] = i < count * each ? source(i / each)[i % each] : blank;
    }
  };
  const Finding* all = table.findings;
  fill(arrays.boxes, 4, 0.0F, [&](u32 i) { return &all[finding(i)].box.x1; });
  fill(arrays.scores, 1, 0.0F, [&](u32 i) { return &all[finding(i)].candidate.score; });
  fill(arrays.class_ids, 1, -1, [&](u32 i) { return &all[finding(i)].candidate.class_id; });
  fill(arrays.rotated, 5, 0.0F, [&](u32 i) { return &all[finding(i)].rotated.cx; });
  const u32 floats = 3 * table.keypoint_count;
  fill(arrays.keypoints, floats, 0.0F,
       [&](u32 i) { return table.keypoints + finding(i) * floats; });
  fill(arrays.mask_rects, 4, 0, [&](u32 i) { return &all[finding(i)].mask.left; });
  fill(arrays.mask_offsets, 1, i64{0}, [&](u32 i) { return &table.slots[first + i].mask_offset; });
}

}  // namespace besra::cuda
