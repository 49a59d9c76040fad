// Decodes the boxes that find.cu has listed. Four threads share a box, since each of its values may
// be the mean of a distribution.

#include "backends/cuda/kernels/values.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(kDecodeThreads)
    decode_boxes(const __grid_constant__ DecoderArguments head) {
  await_inputs();
  release_dependents();
  const u32 image = blockIdx.y;
  const u64 first = u64{image} * head.boxes;
  const FloatOutputs read{head.outputs + image * head.output_count};
  const u32 count = head.listed_counts[image];
  const u32 first_lane = threadIdx.x % 32 / 4 * 4;
  for (u32 i = (blockIdx.x * kDecodeThreads + threadIdx.x) / 4; i < count;
       i += gridDim.x * kDecodeThreads / 4) {
    const u32 number = head.listed[first + i];
    const PlacedLevel& placed = head.levels[head.level_of_box(number)];
    const CandidateReader reader(placed.level, head.priors, read, number - placed.first_box);
    const float own = reader.box_value(threadIdx.x % 4);
    const auto value = [&](u32 which) {
      return __shfl_sync(0xfU << first_lane, own, first_lane + which);
    };
    const Outline outline = reader.outline_from({value(0), value(1), value(2), value(3)});
    if (threadIdx.x % 4 != 0) continue;
    head.outlines[first + number] = outline;
    if (is_finite(outline)) continue;
    // Such a box gives its place in the top-k to the next. If there may be none left, the alarm has
    // the image run again in full.
    if (atomicAdd(head.bad_boxes + image, 1U) + 1 == head.spare_keys[image])
      head.call->alarms.raised[image] = 1;
  }
}

}  // namespace besra::cuda
