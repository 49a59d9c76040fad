// Top-k, NMS and the limits on detections, as suppress() does them on the host, with a block for
// each image. The candidates are taken in rounds of one a thread, best first, so there is no cap on
// their number, and the work ends as soon as there are enough detections.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/prefix_sum.cuh"
#include "backends/cuda/pipeline/suppressors.cuh"

namespace besra::cuda {

constexpr u32 kRound = kSuppressThreads;

struct SharedState {
  CallParameters call;
  OverlapRule rule;
  ToSource to_source;
  /// One after another, with barriers between.
  union {
    u64 keys[kRound];
    SuppressorList suppressors;
    u32 bit_planes[32][kRound / 32];
  };
  u32 gathered;
};

static __noinline__ void place_rotated(Finding& finding, const Level& level, ToSource way) {
  finding.box = way.box(level, finding.candidate.outline);
  finding.rotated = way.rotated(finding.candidate.outline);
}

class Suppression {
 public:
  Suppression(const DecoderArguments& head, SharedState& shared)
      : head_(head), call_(shared.call), shared_(shared) {}

  __forceinline__ Tally run() {
    u32 stored = head_.found[blockIdx.x];
    if (head_.bad_boxes[blockIdx.x] != 0) {
      stored = keep_keys(stored,
                         [&](u64 key) { return is_finite(candidate_of(index_of(key)).outline); });
    }
    u32 allowed = call_.top_k == 0 || call_.top_k_per_level ? stored : min(stored, call_.top_k);
    truncated_ = allowed < stored || (call_.earlier_tallies != nullptr &&
                                      call_.earlier_tallies[blockIdx.x].truncated != 0);
    if (call_.top_k_per_level || call_.limits_classes) {
#pragma unroll 1
      for (u32 i = threadIdx.x; i < head_.level_count + head_.classes; i += kRound)
        counters()[i] = 0;
    }
    u64 ceiling = ~u64{0};
    for (u32 left = stored; allowed > 0 && kept_ <= call_.most;) {
      const u32 count = sort_next_round(stored, left, allowed, ceiling);
      ceiling = shared_.keys[count - 1];
      left -= count;
      allowed -= count;
      const bool has_filled_level = suppress_round(count, allowed > 0);
      if (has_filled_level && allowed > 0 && kept_ <= call_.most) {
        allowed = left = stored = keep_keys(stored, [&](u64 key) {
          return key < ceiling && counters()[level_of(index_of(key))] < call_.top_k;
        });
      }
    }
    const bool is_full = kept_ > call_.most;
    return {static_cast<int>(min(kept_, call_.most)), __syncthreads_or(truncated_ || is_full) != 0,
            is_full && call_.wants_more};
  }

 private:
  // Worked out when they are needed, since a block of this size has few registers to keep them in.
  u64* keys() const { return call_.keys + blockIdx.x * call_.key_capacity; }
  u32* earlier_suppressors() const { return call_.suppressors + blockIdx.x * call_.key_capacity; }
  u32* counters() const {
    return head_.counters + u64{blockIdx.x} * (head_.level_count + head_.classes);
  }

  /// Moves the keys that `keeps` holds for to the front, and counts them.
  template <class Keeps>
  __forceinline__ u32 keep_keys(u32 stored, const Keeps& keeps) {
    __syncthreads();
    if (threadIdx.x == 0) shared_.gathered = 0;
#pragma unroll 1
    for (u32 first = 0; first < stored; first += kRound) {
      const u64 key = first + threadIdx.x < stored ? keys()[first + threadIdx.x] : 0;
      __syncthreads();
      if (key != 0 && keeps(key)) keys()[atomicAdd(&shared_.gathered, 1U)] = key;
    }
    __syncthreads();
    return shared_.gathered;
  }

  /// Sorts the best of the `left` keys below `ceiling` into shared memory. Returns how many of them
  /// the round takes.
  __forceinline__ u32 sort_next_round(u32 stored, u32 left, u32 allowed, u64 ceiling) {
    const u64* all = keys();
    const auto for_own_keys = [&](const auto& visit) {
      constexpr int kLoads = 4;
#pragma unroll 1
      for (u32 first = threadIdx.x; first < stored; first += kLoads * kRound) {
        const auto loaded = each<u64, kLoads>(
            [&](int i) { return first + i * kRound < stored ? all[first + i * kRound] : ceiling; });
#pragma unroll
        for (const u64 key : loaded.lanes) {
          if (key < ceiling) visit(key);
        }
      }
    };
    __syncthreads();
    shared_.keys[threadIdx.x] = stored <= kRound && threadIdx.x < stored ? all[threadIdx.x] : 0;
    u32 count = stored;
    if (stored > kRound) {
      if (threadIdx.x == 0) shared_.gathered = 0;
      // A round need not be full, which spares the search for the cut its last digits.
      const u32 wanted = allowed <= kRound ? allowed : kRound * 3 / 4;
      const u64 cut =
          left > kRound ? find_loose_cut<u64>(wanted, kRound - wanted, for_own_keys) : 0;
      __syncthreads();
      for_own_keys([&](u64 key) {
        if (key >= cut) shared_.keys[atomicAdd(&shared_.gathered, 1U)] = key;
      });
      __syncthreads();
      count = shared_.gathered;
    }
    sort_best_first(shared_.keys, count);
    return min(count, allowed);
  }

  int level_of(u32 number) const {
    int level = head_.level_count - 1;
    while (head_.levels[level].first_key > number) --level;
    return level;
  }

  /// Without its score.
  Candidate candidate_of(u32 number) const {
    Candidate candidate{.level = level_of(number)};
    const PlacedLevel& placed = head_.levels[candidate.level];
    const u32 within = number - placed.first_key;
    candidate.index = within / placed.level.class_channels;
    const FloatOutputs read{head_.outputs + blockIdx.x * head_.output_count};
    candidate.class_id = CandidateReader(placed.level, head_.priors, read, candidate.index)
                             .class_id(within % placed.level.class_channels);
    candidate.outline =
        head_.outlines[u64{blockIdx.x} * head_.boxes + placed.first_box + candidate.index];
    return candidate;
  }

  Suppressor as_suppressor(const Candidate& candidate) const {
    return make_suppressor(candidate.outline,
                           call_.grouping == CallParameters::kByClass ? candidate.class_id : 0,
                           shared_.rule, shared_.to_source, call_.lowest_iou);
  }

  /// Counts the threads that take part on counters[slot], in order, and gives each its number.
  __forceinline__ u32 take_number(u32* counters, u32 slots, u32 slot, bool takes_part) {
    // Threads with the same slot agree in each of its bits. Those that take no part have one more.
    const u32 bits = 32 - __clz(slots);
    if (!takes_part) slot = slots;
    __syncthreads();
#pragma unroll 1
    for (u32 bit = 0; bit < bits; ++bit) {
      const u32 lanes = __ballot_sync(kWholeWarp, (slot >> bit & 1) != 0);
      if (threadIdx.x % 32 == 0) shared_.bit_planes[bit][threadIdx.x / 32] = lanes;
    }
    u32 number = takes_part ? counters[slot] : 0;
    __syncthreads();
    if (!takes_part) return 0;
    u32 peers = 0;
#pragma unroll 1
    for (u32 warp = 0; warp <= threadIdx.x / 32; ++warp) {
      number += __popc(peers);
      peers = ~0U;
      for (u32 bit = 0; bit < bits; ++bit)
        peers &= shared_.bit_planes[bit][warp] ^ ((slot >> bit & 1) - 1);
    }
    if ((peers & lanes_before()) == 0) atomicAdd(counters + slot, __popc(peers));
    return number + __popc(peers & lanes_before());
  }

  /// Whether this thread's candidate is left after NMS.
  __forceinline__ bool survives(const Candidate& own, bool enters, u32 count) {
    const Suppressor self = as_suppressor(own);
    const float iou = enters ? head_.iou_thresholds[own.class_id] : 0;
    SuppressorList& list = shared_.suppressors;
    const u32 first_of_warp = threadIdx.x / 32 * 32;
    bool is_left = enters;
    const auto meet_all_before = [&](u32 end) {
      if (is_left) is_left = HitSearch(list, self, end).next(shared_.rule, iou) == HitSearch::kNone;
    };
    for (u32 first = 0; first < earlier_count_; first += kRound) {
      const u32 listed = min(kRound, earlier_count_ - first);
      __syncthreads();
      if (first_of_warp < listed) {
        const u32 number = earlier_suppressors()[first + min(threadIdx.x, listed - 1)];
        list.set(as_suppressor(candidate_of(number)), threadIdx.x < listed);
      }
      __syncthreads();
      meet_all_before(listed);
    }
    __syncthreads();
    if (first_of_warp < count) list.set(self, dropped_boxes_suppress() ? enters : is_left);
    __syncthreads();
    if (!dropped_boxes_suppress())
      return survives_greedy_nms(list, self, is_left, shared_.rule, iou);
    meet_all_before(threadIdx.x);
    return is_left;
  }

  bool dropped_boxes_suppress() const { return shared_.rule.measure == Overlap::kProbabilistic; }

  /// Returns whether some level has had more than its top-k.
  __forceinline__ bool suppress_round(u32 count, bool more_follow) {
    const u64 key = shared_.keys[threadIdx.x];
    bool enters = threadIdx.x < count;
    Candidate own;
    if (enters) {
      own = candidate_of(index_of(key));
      own.score = float_of_rank(key >> 32);
    }
    bool has_filled_level = false;
    if (call_.top_k_per_level && call_.top_k > 0) {
      const bool is_cut =
          take_number(counters(), head_.level_count, own.level, enters) >= call_.top_k;
      enters &= !is_cut;
      has_filled_level = __syncthreads_or(is_cut);
      truncated_ |= has_filled_level;
    }

    bool is_kept = enters;
    if (call_.grouping != CallParameters::kNoNms) {
      is_kept = survives(own, enters, count);
      if (more_follow) {
        const bool suppresses = dropped_boxes_suppress() ? enters : is_kept;
        const u32 place = add_up_block<u32>(suppresses, earlier_count_);
        if (suppresses) earlier_suppressors()[place] = index_of(key);
      }
    }
    if (call_.limits_classes) {
      const u32 limit = is_kept ? head_.class_limits[own.class_id] : 0;
      const u32 number =
          take_number(counters() + head_.level_count, head_.classes, own.class_id, limit > 0);
      if (limit > 0 && number >= limit) {
        truncated_ = true;
        is_kept = false;
      }
    }
    const u32 place = add_up_block<u32>(is_kept, kept_);
    if (is_kept && place < call_.most) write_result(own, u64{blockIdx.x} * call_.capacity + place);
    return has_filled_level;
  }

  __forceinline__ void write_result(const Candidate& own, u64 at) const {
    if (!call_.is_last) {
      call_.kept[at] = own;
      return;
    }
    const Level& level = head_.levels[own.level].level;
    const Outline upright{own.outline.x1, own.outline.y1, own.outline.x2, own.outline.y2};
    call_.findings[at] = {own, shared_.to_source.box(level, upright)};
    if (level.angles.exists()) place_rotated(call_.findings[at], level, shared_.to_source);
  }

  const DecoderArguments& head_;
  const CallParameters& call_;
  SharedState& shared_;
  u32 earlier_count_ = 0;
  u32 kept_ = 0;            ///< Past `most` once one too many has been found.
  bool truncated_ = false;  ///< As far as this thread knows.
};

// Without the 1, the compiler may halve the registers to make room for a second block.
extern "C" __global__ void __launch_bounds__(kSuppressThreads, 1)
    suppress(const __grid_constant__ DecoderArguments head) {
  __shared__ SharedState shared;
  if (threadIdx.x == 0) shared.call = *head.call;
  if (threadIdx.x == 32) {
    shared.rule = head.images[blockIdx.x].rule;
    shared.to_source = head.images[blockIdx.x].to_source;
  }
  __syncthreads();
  const CallParameters& call = shared.call;
  const u32 image = blockIdx.x;
  Suppression suppression(head, shared);
  await_inputs();
  release_dependents();
  // The last thread reads and clears the alarm, so that the first need not wait for it.
  const bool is_last_thread = threadIdx.x == kRound - 1;
  const bool has_overflowed =
      is_last_thread && call.is_last && atomicExch(call.alarms.raised + image, 0) != 0;
  if (image >= call.images) return;
  const Tally tally = suppression.run();
  if (!is_last_thread) return;
  head.found[image] = head.listed_counts[image] = head.bad_boxes[image] = 0;
  head.spare_keys[image] = 0;
  call.tallies[image] = has_overflowed ? Tally{Tally::kOverflowed} : tally;
  if (has_overflowed) call.alarms.reported[image * call.alarms.step] = 1;
}

}  // namespace besra::cuda
