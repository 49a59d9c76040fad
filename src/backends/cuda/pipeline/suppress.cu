// Top-k, NMS and the limits on detections, as suppress() does them on the host, with a block for
// each image. The candidates are taken in rounds of one a thread, best first, so there is no cap on
// their number, and the work ends as soon as there are enough detections.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/suppressors.cuh"

namespace besra::cuda {

constexpr u32 kRound = kSuppressThreads;

struct SharedState {
  CallParameters call;
  u64 keys[kRound];
  SuppressorList suppressors;
  u32 suppressors_before[kRound / 32 + 1];  ///< Each warp's first place in `suppressors`.
  u32 gathered;
  u32 kept;
  u32 with_extras;  ///< The detections whose extras have been written.
  bool truncated;
  int alarm;
};

/// Counts the lanes that take part on counters[slot], in order, and gives each its number.
inline u32 take_number(u32* counters, int slot, bool takes_part) {
  const u32 peers = __match_any_sync(kWholeWarp, takes_part ? slot : -1);
  const u32 number = takes_part ? counters[slot] + __popc(peers & lanes_before()) : 0;
  __syncwarp();
  if (takes_part && peers >> threadIdx.x % 32 == 1) counters[slot] = number + 1;
  return number;
}

inline void write_to_caller(const CallParameters& call, u64 at, const Outline& box, float score,
                            int class_id) {
  float* corners = call.boxes + 4 * at;
  corners[0] = box.x1;
  corners[1] = box.y1;
  corners[2] = box.x2;
  corners[3] = box.y2;
  call.scores[at] = score;
  call.class_ids[at] = class_id;
}

class Suppression {
 public:
  Suppression(const DecoderArguments& head, SharedState& shared)
      : head_(head),
        call_(shared.call),
        image_(head.images[blockIdx.x]),
        rule_(image_.rule),
        read_{head.outputs + blockIdx.x * head.output_count},
        keys_(call_.keys + blockIdx.x * call_.key_capacity),
        earlier_suppressors_(call_.suppressors + blockIdx.x * call_.key_capacity),
        counters_(head.counters + u64{blockIdx.x} * (head.level_count + head.classes)),
        shared_(shared) {}

  __forceinline__ void run() {
    u32 found = head_.found[blockIdx.x];
    if (head_.bad_boxes[blockIdx.x] != 0) {
      found =
          keep_keys(found, [&](u64 key) { return is_finite(candidate_of(index_of(key)).outline); });
    }
    const u32 total = call_.top_k == 0 || call_.top_k_per_level ? found : min(found, call_.top_k);
    if (threadIdx.x == 0) {
      shared_.kept = shared_.with_extras = shared_.suppressors_before[0] = 0;
      shared_.truncated = total < found || (call_.earlier_tallies != nullptr &&
                                            call_.earlier_tallies[blockIdx.x].truncated != 0);
    }
    if (call_.top_k_per_level || call_.limits_classes) {
      for (u32 i = threadIdx.x; i < head_.level_count + head_.classes; i += kRound)
        counters_[i] = 0;
    }
    u64 ceiling = ~u64{0};
    for (u32 done = 0; done < total && !is_full_; done += kRound) {
      const u32 count = min(kRound, total - done);
      sort_next_round(found, count, found - done > count, ceiling);
      ceiling = shared_.keys[count - 1];
      suppress_round(count, done + count < total);
    }
    __syncthreads();
    finish();
  }

 private:
  /// Moves the keys that `keeps` holds for to the front, and counts them.
  template <class Keeps>
  __forceinline__ u32 keep_keys(u32 found, const Keeps& keeps) {
    __syncthreads();
    if (threadIdx.x == 0) shared_.gathered = 0;
    for (u32 first = 0; first < found; first += kRound) {
      const u64 key = first + threadIdx.x < found ? keys_[first + threadIdx.x] : 0;
      __syncthreads();
      if (key != 0 && keeps(key)) keys_[atomicAdd(&shared_.gathered, 1U)] = key;
    }
    __syncthreads();
    return shared_.gathered;
  }

  /// Sorts the best `count` keys below `ceiling` into shared memory.
  __forceinline__ void sort_next_round(u32 found, u32 count, bool leaves_some, u64 ceiling) {
    const auto key_at = [&](u32 i) { return keys_[i] < ceiling ? keys_[i] : 0; };
    __syncthreads();
    shared_.keys[threadIdx.x] = 0;
    if (threadIdx.x == 0) shared_.gathered = 0;
    const u64 cut = leaves_some ? find_cut<u64>(found, count, key_at) : 1;
    __syncthreads();
    for (u32 i = threadIdx.x; i < found; i += kRound) {
      if (const u64 key = key_at(i); key >= cut)
        shared_.keys[atomicAdd(&shared_.gathered, 1U)] = key;
    }
    __syncthreads();
    sort_best_first(shared_.keys, count);
  }

  CandidateReader<FloatOutputs> reader_of(const Candidate& candidate) const {
    return {head_.levels[candidate.level].level, head_.priors, read_, candidate.index};
  }

  /// Without its score.
  Candidate candidate_of(u32 number) const {
    Candidate candidate{.level = head_.level_count - 1};
    while (head_.levels[candidate.level].first_key > number) --candidate.level;
    const PlacedLevel& placed = head_.levels[candidate.level];
    const u32 within = number - placed.first_key;
    candidate.index = within / placed.level.class_channels;
    candidate.class_id = reader_of(candidate).class_id(within % placed.level.class_channels);
    candidate.outline =
        head_.outlines[u64{blockIdx.x} * head_.boxes + placed.first_box + candidate.index];
    return candidate;
  }

  Suppressor as_suppressor(const Candidate& candidate) const {
    return {candidate.outline, call_.grouping == CallParameters::kByClass ? candidate.class_id : 0};
  }

  __forceinline__ void compare_with(u32 first, u32 end) {
    for (; first < end && !is_dropped_; first += 32) {
      is_dropped_ =
          shared_.suppressors.find_hits(first, min(end - first, 32U), self_, rule_, iou_, false);
    }
  }

  __forceinline__ void compare_with_earlier_rounds() {
    for (u32 first = 0; first < earlier_count_; first += kRound) {
      const u32 count = min(kRound, earlier_count_ - first);
      if (threadIdx.x < count) {
        shared_.suppressors.set(
            threadIdx.x, as_suppressor(candidate_of(earlier_suppressors_[first + threadIdx.x])));
      }
      __syncthreads();
      compare_with(0, count);
      __syncthreads();
    }
  }

  /// Which of the earlier lanes of this warp overlap this thread's box.
  __forceinline__ u32 find_hits_in_warp() const {
    if (call_.grouping == CallParameters::kNoNms) return 0;
    const u32 lane = threadIdx.x % 32;
    shared_.suppressors.set(threadIdx.x, self_);
    __syncwarp();
    const u32 hits = is_dropped_ ? 0
                                 : shared_.suppressors.find_hits(threadIdx.x - lane, lane, self_,
                                                                 rule_, iou_, true);
    __syncthreads();
    return hits;
  }

  __forceinline__ void suppress_round(u32 count, bool more_follow) {
    const bool is_active = threadIdx.x < count;
    const u64 key = shared_.keys[threadIdx.x];
    Candidate own;
    if (is_active) {
      own = candidate_of(index_of(key));
      own.score = float_of_rank(key >> 32);
      iou_ = head_.iou_thresholds[own.class_id];
    }
    self_ = as_suppressor(own);
    is_dropped_ = !is_active;
    compare_with_earlier_rounds();
    const u32 hits = find_hits_in_warp();

    // Each warp in turn settles its own candidates. The later warps then compare theirs with those
    // that it kept.
    const u32 warp = threadIdx.x / 32;
    Outcome outcome;
    u32 turn = 0;
    for (; turn * 32 < count && !is_full_; ++turn) {
      if (turn == warp) outcome = settle_warp(own, is_active, hits);
      is_full_ = __syncthreads_or(outcome.is_one_too_many);
      if (turn < warp)
        compare_with(shared_.suppressors_before[turn], shared_.suppressors_before[turn + 1]);
    }
    if (outcome.place >= 0) write_result(own, outcome.place);
    if (more_follow && outcome.suppressor_place >= 0) {
      earlier_suppressors_[earlier_count_ + outcome.suppressor_place] = index_of(key);
    }
    earlier_count_ += shared_.suppressors_before[turn];
    if (call_.extras != nullptr) write_extras(key, outcome.place);
  }

  /// Those of the round's detections. Neighbouring threads write neighbouring floats, since these
  /// go straight to the host's memory, and one detection may have thousands.
  __forceinline__ void write_extras(u64 key, int place) const {
    const u32 first = shared_.with_extras;
    if (place >= 0) shared_.keys[place - first] = key;
    __syncthreads();
    const u32 extras = head_.levels[0].level.extras();
    const u32 threads = extras > kRound ? kRound : 32;
    for (u32 at = first + threadIdx.x / threads; at < shared_.kept; at += kRound / threads) {
      reader_of(candidate_of(index_of(shared_.keys[at - first])))
          .read_extras(call_.extras + (u64{blockIdx.x} * call_.capacity + at) * extras,
                       threadIdx.x % threads, threads);
    }
    if (threadIdx.x == 0) shared_.with_extras = shared_.kept;
  }

  struct Outcome {
    int place = -1;  ///< Among the detections.
    int suppressor_place = -1;
    bool is_one_too_many = false;
  };

  __forceinline__ Outcome settle_warp(const Candidate& own, bool enters, u32 hits) {
    bool is_cut = false;
    if (call_.top_k_per_level && call_.top_k > 0) {
      is_cut = take_number(counters_, own.level, enters) >= call_.top_k;
      enters &= !is_cut;
    }
    const u32 own_lane = 1U << threadIdx.x % 32;
    const u32 suppressors = choose_suppressors(enters, hits);
    Outcome outcome;
    const u32 suppressors_before = shared_.suppressors_before[threadIdx.x / 32];
    if ((suppressors & own_lane) != 0) {
      outcome.suppressor_place = suppressors_before + __popc(suppressors & lanes_before());
      shared_.suppressors.set(outcome.suppressor_place, self_);
    }

    bool is_kept = enters && !is_dropped_ && (hits & suppressors) == 0;
    if (call_.limits_classes) {
      const u32 limit = is_kept ? head_.class_limits[own.class_id] : 0;
      const u32 number = take_number(counters_ + head_.level_count, own.class_id, limit > 0);
      if (limit > 0 && number >= limit) {
        is_cut = true;
        is_kept = false;
      }
    }
    const u32 kept_before = shared_.kept;
    const u32 kept = __ballot_sync(kWholeWarp, is_kept);
    const u32 place = kept_before + __popc(kept & lanes_before());
    outcome.is_one_too_many = is_kept && place >= call_.most;
    if (is_kept && place < call_.most) outcome.place = place;
    const u32 cut = __ballot_sync(kWholeWarp, is_cut || outcome.is_one_too_many);
    __syncwarp();
    if (own_lane == 1) {
      shared_.kept = min(kept_before + __popc(kept), call_.most);
      shared_.suppressors_before[threadIdx.x / 32 + 1] = suppressors_before + __popc(suppressors);
      shared_.truncated |= cut != 0;
    }
    return outcome;
  }

  /// The lanes of this warp that drop later boxes.
  u32 choose_suppressors(bool enters, u32 hits) const {
    if (call_.grouping == CallParameters::kNoNms) return 0;
    if (rule_.measure == Overlap::kProbabilistic) return __ballot_sync(kWholeWarp, enters);
    return suppress_in_warp(enters && !is_dropped_, hits);
  }

  void write_result(const Candidate& own, u32 place) const {
    const u64 at = u64{blockIdx.x} * call_.capacity + place;
    const Level& level = head_.levels[own.level].level;
    if (call_.kept != nullptr) {
      call_.kept[at] = own;
    } else {
      write_to_caller(call_, at, image_.to_source.box(level, own.outline), own.score, own.class_id);
    }
  }

  void finish() const {
    const int kept = shared_.kept;
    if (threadIdx.x == 0) {
      head_.found[blockIdx.x] = head_.listed_counts[blockIdx.x] = head_.bad_boxes[blockIdx.x] = 0;
    }
    if (call_.kept != nullptr) {
      if (threadIdx.x == 0) call_.tallies[blockIdx.x] = {kept, shared_.truncated};
      return;
    }
    if (threadIdx.x == 0) call_.counts[blockIdx.x] = kept;
    for (u32 place = kept + threadIdx.x; place < call_.capacity; place += kRound) {
      write_to_caller(call_, u64{blockIdx.x} * call_.capacity + place, {}, 0, -1);
    }
  }

  const DecoderArguments& head_;
  const CallParameters& call_;
  const ImageParameters& image_;
  const OverlapRule rule_;
  const FloatOutputs read_;
  u64* keys_;
  u32* earlier_suppressors_;
  u32* counters_;
  SharedState& shared_;
  u32 earlier_count_ = 0;
  bool is_full_ = false;
  // This thread's candidate in the current round.
  Suppressor self_;
  float iou_ = 0;
  bool is_dropped_ = false;
};

/// Takes back the detections of an image whose FP16 values have overflowed.
inline void withdraw(const CallParameters& call) {
  __syncthreads();
  if (threadIdx.x == 0) call.alarms.reported[blockIdx.x * call.alarms.step] = 1;
  if (call.kept != nullptr) {
    if (threadIdx.x == 0) call.tallies[blockIdx.x] = {};
    return;
  }
  if (threadIdx.x == 0) call.counts[blockIdx.x] = -1;
  for (u32 place = threadIdx.x; place < call.capacity; place += kRound) {
    write_to_caller(call, u64{blockIdx.x} * call.capacity + place, {}, 0, -1);
  }
}

// Without the 1, the compiler may halve the registers to make room for a second block.
extern "C" __global__ void __launch_bounds__(kSuppressThreads, 1)
    suppress(const DecoderArguments head) {
  __shared__ SharedState shared;
  if (threadIdx.x == 0) shared.call = *head.call;
  __syncthreads();
  Suppression suppression(head, shared);
  await_inputs();
  // The last warp reads and clears the alarm, so that the first need not wait for it.
  if (threadIdx.x == kRound - 1) {
    shared.alarm = shared.call.is_last ? atomicExch(shared.call.alarms.raised + blockIdx.x, 0) : 0;
  }
  if (blockIdx.x >= shared.call.images) return;
  suppression.run();
  if (shared.alarm != 0) withdraw(shared.call);
}

}  // namespace besra::cuda
