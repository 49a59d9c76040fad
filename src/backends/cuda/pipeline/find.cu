// Lists, in no particular order, the keys of the candidates that pass their thresholds, and their
// boxes. A block first compares the raw values of its boxes with a bound, which is all that nearly
// all of them cost. Teams of threads then score the suspects that are left. Where a score depends
// on no other class, a thread takes each suspect value instead, which spares a second reading of
// the rest.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

/// Neighbouring threads, as `Alone` describes: a power of two up to a warp, or the whole block.
struct Team {
  int lane;
  int size;

  template <class T, class Combine>
  __forceinline__ T reduce(T x, const Combine& combine) const {
    const int width = min(size, 32);
    const u32 members = kWholeWarp >> (32 - width) << (threadIdx.x - lane) % 32;
    for (int distance = 1; distance < width; distance *= 2) {
      x = combine(x, __shfl_xor_sync(members, x, distance));
    }
    if (size <= 32) return x;
    __shared__ T of_warps[kFindThreads / 32];
    __syncthreads();
    if (lane % 32 == 0) of_warps[lane / 32] = x;
    __syncthreads();
    x = of_warps[0];
    for (int warp = 1; warp < kFindThreads / 32; ++warp) x = combine(x, of_warps[warp]);
    return x;
  }
};

/// A list in global memory that a block adds to with one atomic, unless it has more than kRoom.
template <class T, u32 kRoom>
struct StagedList {
  T items[kRoom];
  u32 count;
  u32 first;

  void add(T item, T* list, u32* length) {
    const u32 place = atomicAdd(&count, 1U);
    (place < kRoom ? items[place] : list[atomicAdd(length, 1U)]) = item;
  }
  // With a barrier before each of these two.
  void reserve(u32* length) { first = atomicAdd(length, min(count, kRoom)); }
  void flush(T* list) const {
    for (u32 i = threadIdx.x; i < min(count, kRoom); i += kFindThreads) list[first + i] = items[i];
  }
};

/// The most suspect values that a block lists. With more, it goes by their boxes.
constexpr u32 kMostValues = 1536;

struct SearchState {
  u32 level_words[sizeof(PlacedLevel) / 4];
  // These five by the block's boxes.
  int indices[kFindThreads];  ///< Within the level.
  int starts[kFindThreads];
  float bounds[kFindThreads];
  u32 is_suspect[kFindThreads];
  u32 passes[kFindThreads];

  u8 suspects[kFindThreads];
  u32 suspect_count;
  u32 values[kMostValues];  ///< The channel times kFindThreads, plus the box.
  u32 value_count;
  StagedList<u64, kMostValues> keys;
  StagedList<u32, kFindThreads> boxes;
};
static_assert(kFindThreads <= 256);

/// A NaN makes a suspect too, so that it is looked at.
inline bool exceeds(float x, float bound) { return !(x <= bound); }

/// Reads the block's class values in the order in which they lie, several loads at a time.
template <int kWidth>
__forceinline__ void scan_rows(const Level& level, const float* values, u32 boxes,
                               bool lists_values, SearchState& state) {
  constexpr int kLoads = kWidth == 4 ? 4 : 8;
  const u32 chunks_of_box = level.class_channels / kWidth;
  const u32 chunks = boxes * chunks_of_box;
  const u32 reciprocal = ~0U / chunks_of_box + 1;
  const int background = level.background;
  for (u32 first = threadIdx.x; first < chunks; first += kLoads * kFindThreads) {
    Chunk<float, kWidth> loaded[kLoads];
    u32 box[kLoads];
    int channel[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const u32 chunk = min(first + i * kFindThreads, chunks - 1);
      box[i] = min(__umulhi(chunk, reciprocal), boxes - 1);
      channel[i] = (chunk - box[i] * chunks_of_box) * kWidth;
      loaded[i] = *reinterpret_cast<const Chunk<float, kWidth>*>(
          values + (state.starts[box[i]] + channel[i]));
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const float bound = state.bounds[box[i]];
      u32 found = 0;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        found |= u32{exceeds(loaded[i].items[j], bound) && channel[i] + j != background} << j;
      }
      if (found == 0 || first + i * kFindThreads >= chunks) continue;
      atomicOr(&state.is_suspect[box[i]], 1U);
      if (!lists_values) continue;
      u32 place = atomicAdd(&state.value_count, __popc(found));
#pragma unroll 1
      for (; found != 0 && place < kMostValues; found &= found - 1) {
        state.values[place++] = (channel[i] + __ffs(found) - 1) * kFindThreads + box[i];
      }
    }
  }
}

inline bool scan_box(const Level& level, const float* values, float bound) {
  const int stride = level.classes.channel_stride;
  bool found = false;
#pragma unroll 16
  for (int channel = 0; channel < level.class_channels; ++channel) {
    found |= exceeds(values[channel * stride], bound) & (channel != level.background);
  }
  return found;
}

/// Lists those of the block's boxes that may have a score above `lowest`.
__forceinline__ void find_suspects(const PlacedLevel& placed, const FloatOutputs& read,
                                   float lowest, bool lists_values, SearchState& state) {
  const Level& level = placed.level;
  const Field& first_read = level.objectness.exists() ? level.objectness : level.classes;
  const int first = (blockIdx.x - placed.first_block) * placed.block_boxes;
  const u32 boxes = min(placed.block_boxes, level.size() - first);
  // Where each anchor has planes of its own, neighbouring threads take neighbouring cells.
  const int position = first + threadIdx.x;
  const int cells = level.rows * level.columns;
  const bool by_planes = first_read.cell_stride == 1;
  const int anchor = by_planes ? position / cells : position % level.anchors;
  const int cell = by_planes ? position % cells : position / level.anchors;

  const float* values = read.outputs[first_read.output];
  const int start = first_read.at(anchor, cell, 0);
  const bool is_softmax = first_read.squash == Field::kSoftmax;
  const bool has_no_bound = is_softmax && level.background < 0;
  float bound = raw_threshold(level, first_read, lowest);
  bool is_suspect = threadIdx.x < boxes;
  if (is_suspect && !has_no_bound) {
    if (is_softmax) bound += values[first_read.at(anchor, cell, level.background)];
    if (level.objectness.exists()) {
      is_suspect = exceeds(values[start], bound);
    } else if (placed.load_width == 0) {
      is_suspect = scan_box(level, values + start, bound);
    }
  }
  if (placed.load_width > 0 && !has_no_bound) {
    state.starts[threadIdx.x] = start;
    state.bounds[threadIdx.x] = bound;
    state.is_suspect[threadIdx.x] = 0;
    __syncthreads();
    if (placed.load_width == 4) {
      scan_rows<4>(level, values, boxes, lists_values, state);
    } else {
      scan_rows<1>(level, values, boxes, lists_values, state);
    }
    __syncthreads();
    is_suspect = state.is_suspect[threadIdx.x] != 0;
  }
  state.indices[threadIdx.x] = cell * level.anchors + anchor;
  state.passes[threadIdx.x] = 0;
  if (is_suspect) state.suspects[atomicAdd(&state.suspect_count, 1U)] = threadIdx.x;
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(kFindThreads, 4)
    find(const __grid_constant__ DecoderArguments head) {
  __shared__ SearchState state;
  int number = head.level_count - 1;
  while (head.levels[number].first_block > blockIdx.x) --number;
  for (u32 i = threadIdx.x; i < sizeof(PlacedLevel) / 4; i += kFindThreads) {
    state.level_words[i] = reinterpret_cast<const u32*>(head.levels + number)[i];
  }
  if (threadIdx.x == 0)
    state.suspect_count = state.value_count = state.keys.count = state.boxes.count = 0;
  const CallParameters& call = *head.call;
  const u32 image = blockIdx.y;
  const bool is_spare = image >= call.images;
  const float lowest = call.lowest_score;
  const bool multi_label = call.multi_label;
  const bool doubts_nans = call.doubts_nans;
  __syncthreads();
  await_inputs();
  release_dependents();
  if (is_spare) return;

  const PlacedLevel& placed = *reinterpret_cast<const PlacedLevel*>(state.level_words);
  const Level& level = placed.level;
  const FloatOutputs read{head.outputs + image * head.output_count};
  const bool lists_values = multi_label && placed.load_width > 0 &&
                            level.classes.squash != Field::kSoftmax &&
                            level.class_channels < 1 << 24;
  find_suspects(placed, read, lowest, lists_values, state);
  if (state.suspect_count == 0) return;

  u64* keys = call.keys + image * call.key_capacity;
  u32* listed = head.listed + u64{image} * head.boxes;
  const Thresholds thresholds{head.score_thresholds, head.classes,
                              raw_threshold(level, level.classes, lowest), multi_label};
  const bool goes_by_values = lists_values && state.value_count <= kMostValues;
  const int size = goes_by_values ? 1 : placed.team;
  const Team team{static_cast<int>(threadIdx.x & (size - 1)), size};
  const u32 count = goes_by_values ? state.value_count : state.suspect_count;
  for (u32 i = threadIdx.x / size; i < count; i += kFindThreads / size) {
    const u32 box = goes_by_values ? state.values[i] % kFindThreads : state.suspects[i];
    const int own_channel = goes_by_values ? state.values[i] / kFindThreads : team.lane;
    const int index = state.indices[box];
    const CandidateReader reader(level, head.priors, read, index);
    if (doubts_nans && own_channel == 0 &&
        isnan(reader.raw(level.objectness.exists() ? level.objectness : level.classes, 0)) &&
        reader.is_counted()) {
      call.alarms.raised[image] = 1;
    }
    const auto add = [&](float score, int, int channel) {
      state.keys.add(make_key(rank_of(score), placed.number_of(index, channel)), keys,
                     head.found + image);
      atomicOr(&state.passes[box], 1U);
    };
    if (!goes_by_values) {
      reader.find_classes(thresholds, team, add);
    } else if (reader.is_counted()) {
      reader.try_class(thresholds, reader.scorer(), own_channel, add);
    }
  }
  __syncthreads();
  if (state.passes[threadIdx.x] != 0) {
    state.boxes.add(placed.first_box + state.indices[threadIdx.x], listed,
                    head.listed_counts + image);
  }
  __syncthreads();
  if (threadIdx.x == 0) state.keys.reserve(head.found + image);
  if (threadIdx.x == 32) state.boxes.reserve(head.listed_counts + image);
  __syncthreads();
  state.keys.flush(keys);
  state.boxes.flush(listed);
}

}  // namespace besra::cuda
