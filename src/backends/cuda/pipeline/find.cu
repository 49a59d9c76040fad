// Lists, in no particular order, the keys of the candidates that pass their thresholds, and decodes
// their boxes. Raw values are compared first, so that nearly all candidates cost only their loads.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

/// Looks at every `lanes`th channel from `lane` on.
inline bool may_pass(const Level& level, const CandidateReader<FloatOutputs>& reader, float lowest,
                     int lane, int lanes) {
  if (level.objectness.exists()) {
    return reader.raw(level.objectness, 0) > raw_threshold(level, level.objectness, lowest);
  }
  float cut = raw_threshold(level, level.classes, lowest);
  if (level.classes.squash == Field::kSoftmax) {
    if (level.background < 0) return true;
    cut += reader.raw(level.classes, level.background);
  }
  bool found = false;
#pragma unroll 5
  for (int channel = lane; channel < level.class_channels; channel += lanes) {
    found |= (reader.raw(level.classes, channel) > cut) & (channel != level.background);
  }
  return found;
}

extern "C" __global__ void __launch_bounds__(kFindThreads) find(const DecoderArguments head) {
  __shared__ u32 words[sizeof(PlacedLevel) / 4];
  int number = head.level_count - 1;
  while (head.levels[number].first_block > blockIdx.x) --number;
  for (u32 i = threadIdx.x; i < sizeof words / 4; i += kFindThreads) {
    words[i] = reinterpret_cast<const u32*>(head.levels + number)[i];
  }
  const CallParameters call = *head.call;
  __syncthreads();
  await_inputs();
  release_dependents();

  const u32 image = blockIdx.y;
  if (image >= call.images) return;
  const PlacedLevel& placed = *reinterpret_cast<const PlacedLevel*>(words);
  const Level& level = placed.level;
  const u32 thread = (blockIdx.x - placed.first_block) * kFindThreads + threadIdx.x;
  const int index = thread / placed.lanes;
  const int lane = thread % placed.lanes;
  const FloatOutputs read{head.outputs + image * head.output_count};
  const CandidateReader reader(level, head.priors, read, index);
  const u32 votes =
      __ballot_sync(kWholeWarp, index < level.size() &&
                                    may_pass(level, reader, call.lowest_score, lane, placed.lanes));
  if (call.doubts_nans && index < level.size() && lane == 0 &&
      isnan(reader.raw(level.objectness.exists() ? level.objectness : level.classes, 0)) &&
      reader.is_counted()) {
    call.alarms.raised[image] = 1;
  }
  if (lane != 0 || (votes >> threadIdx.x % 32 & ((1U << placed.lanes) - 1)) == 0) return;

  const Thresholds thresholds{head.score_thresholds, head.classes,
                              raw_threshold(level, level.classes, call.lowest_score),
                              call.multi_label};
  // A box with many classes counts them first, since each atomic takes a trip to memory.
  u32 count = 0;
  u64* keys = nullptr;
#pragma unroll 1
  for (int pass = call.multi_label ? 0 : 1; pass < 2; ++pass) {
    reader.examine(thresholds, [&](const Outline& outline, float score, int, int channel) {
      if (pass == 0) {
        ++count;
        return;
      }
      if (keys == nullptr) {
        keys =
            call.keys + image * call.key_capacity + atomicAdd(head.found + image, max(count, 1U));
        head.outlines[u64{image} * head.boxes + placed.first_box + index] = outline;
      }
      *keys++ = make_key(rank_of(score), placed.number_of(index, channel));
    });
    if (count == 0) break;
  }
}

}  // namespace besra::cuda
