// Decides which sightings are kept, and joins the pieces of cut objects. Those of different groups
// never meet, so each block takes some of the groups.

#include "backends/cuda/pipeline/prefix_sum.cuh"
#include "backends/cuda/pipeline/sightings.cuh"

namespace besra::cuda {

class Joining {
 public:
  /// Lists the block's sightings in turn.
  __forceinline__ explicit Joining(const MergeArguments& merge) : merge_(merge) {
    __shared__ u32 first_turn;
    const u32 all = merge.counts->sightings;
    const auto own_place = [&](u32 number) {
      if (number >= all) return -1;
      const int place = merge.in_turn[number];
      return merge.entries[place].sighting.group % gridDim.x == blockIdx.x ? place : -1;
    };
    u32 own = 0;
    for (u32 number = threadIdx.x; number < all; number += kMergeThreads)
      own += own_place(number) >= 0;
    add_up_block(own, count_);
    if (threadIdx.x == 0) first_turn = atomicAdd(&merge.counts->turns, count_);
    __syncthreads();
    turns_ = merge.turns + first_turn;
    for (u32 first = 0, listed = 0; listed < count_; first += kMergeThreads) {
      const int place = own_place(first + threadIdx.x);
      const u32 at = add_up_block<u32>(place >= 0, listed);
      if (place < 0) continue;
      turns_[at].number = first + threadIdx.x;
      give_turn(at, place);
    }
    __syncthreads();
  }

  /// Drops all that a kept whole sighting claims. Whole ones come first and never change, so this
  /// need not go in turn: each sighting waits on its claimer, and looks for another if that one is
  /// dropped. A state that is read too early only costs another round.
  __forceinline__ void drop_claimed() const {
    for (bool any_waits = true; any_waits;) {
      bool waits = false;
      for (u32 first = 0; first < count_; first += kMergeThreads) {
        const int place = first + threadIdx.x < count_ ? turns_[first + threadIdx.x].place : -1;
        bool needs_claimer = false;
        if (place >= 0 && entry(place).state == MergeEntry::kUndecided) {
          MergeEntry& own = entry(place);
          if (own.claimer < 0) {
            own.state = MergeEntry::kKept;
          } else if (const auto state = entry(own.claimer).state; state == MergeEntry::kKept) {
            own.state = MergeEntry::kDropped;
            turns_[first + threadIdx.x].place = -1;
          } else {
            waits = true;
            needs_claimer = state == MergeEntry::kDropped;
          }
        }
        for (u32 lanes = __ballot_sync(kWholeWarp, needs_claimer); lanes != 0; lanes &= lanes - 1) {
          const u32 lane = __ffs(lanes) - 1;
          MergeEntry& waiting = entry(__shfl_sync(kWholeWarp, place, lane));
          const int claimer = find_claimer(merge_, waiting);
          if (threadIdx.x % 32 == lane) waiting.claimer = claimer;
        }
      }
      any_waits = __syncthreads_or(waits);
    }
  }

  /// Takes the cut sightings that are left in turn, since a join changes what later ones meet.
  __forceinline__ void join_pieces() const {
    __shared__ u32 waiting[kMergeThreads / 32];
    for (u32 first = 0; first < count_; first += kMergeThreads) {
      const int place = first + threadIdx.x < count_ ? turns_[first + threadIdx.x].place : -1;
      const u32 lanes = __ballot_sync(kWholeWarp, place >= 0 && entry(place).sighting.is_cut);
      __syncthreads();
      if (threadIdx.x % 32 == 0) waiting[threadIdx.x / 32] = lanes;
      __syncthreads();
#pragma unroll 1
      for (u32 word = 0; word < kMergeThreads / 32; ++word) {
        for (u32 bits = waiting[word]; bits != 0; bits &= bits - 1)
          take_turn(first + 32 * word + __ffs(bits) - 1);
      }
    }
  }

  /// Gives rank_objects.cu its keys, and the findings their final boxes and scores.
  __forceinline__ void finish() const {
    for (u32 i = threadIdx.x; i < count_; i += kMergeThreads) {
      const MergeTurn turn = turns_[i];
      merge_.keys[turn.number] = 0;
      if (turn.place < 0) continue;
      const Sighting& sighting = entry(turn.place).sighting;
      merge_.keys[turn.number] = make_key(rank_of(sighting.score), turn.number);
      merge_.objects[turn.number] = turn.place;
      Finding& finding = merge_.table.findings[turn.place];
      finding.box = sighting.box;
      finding.rotated = sighting.rotated;
      finding.candidate.score = sighting.score;
      atomicAdd(&merge_.counts->objects, 1U);
    }
  }

 private:
  static constexpr u32 kNone = ~0U;

  MergeEntry& entry(int place) const { return merge_.entries[place]; }

  void give_turn(u32 at, int place) const {
    const Outline box = entry(place).sighting.box;
    turns_[at] = {box.x1, box.y1, box.x2, box.y2, place, turns_[at].number};
  }

  __forceinline__ void take_turn(u32 at) const {
    // The joined pieces may then reach a third.
    for (int own = turns_[at].place; own >= 0;) {
      const Sighting& sighting = entry(own).sighting;
      const u32 earlier = first_claimer(sighting, at);
      if (earlier == kNone) return;
      const int claimer = turns_[earlier].place;
      const bool joins = __syncthreads_or(entry(claimer).sighting.takes_in(sighting));
      if (joins) join_extras(claimer, own);
      if (threadIdx.x == 0) turns_[joins ? earlier : at].place = -1;
      if (threadIdx.x == 0 && joins) {
        Sighting joined = entry(claimer).sighting;
        joined.join(sighting);
        entry(claimer).sighting = joined;
        give_turn(at, claimer);
      }
      __syncthreads();
      own = joins ? claimer : -1;
    }
  }

  /// The first turn before `end` whose object claims this one.
  __forceinline__ u32 first_claimer(const Sighting& own, u32 end) const {
    __shared__ u32 first;
    if (threadIdx.x == 0) first = kNone;
    __syncthreads();
    const Outline box = own.box;
    u32 found = kNone;
    for (u32 i = threadIdx.x; i < end && found == kNone; i += kMergeThreads) {
      const MergeTurn turn = turns_[i];
      if (turn.place >= 0 && meet({turn.x1, turn.y1, turn.x2, turn.y2}, box) &&
          claims(entry(turn.place).sighting, own)) {
        found = i;
      }
    }
    if (found != kNone) atomicMin(&first, found);
    return __syncthreads_or(found != kNone) ? first : kNone;
  }

  __forceinline__ void join_extras(int kept, int piece) const {
    const FindingTable& table = merge_.table;
    for (int k = threadIdx.x; k < table.keypoint_count; k += kMergeThreads) {
      float* to = table.keypoints + 3 * (static_cast<u64>(kept) * table.keypoint_count + k);
      const float* from =
          table.keypoints + 3 * (static_cast<u64>(piece) * table.keypoint_count + k);
      if (!(from[2] > to[2])) continue;
      for (int i = 0; i < 3; ++i) to[i] = from[i];
    }
    if (table.pieces == nullptr || threadIdx.x != kMergeThreads - 1) return;
    table.findings[kept].mask = around(table.findings[kept].mask, table.findings[piece].mask);
    int last = kept;
    while (table.pieces[last].next >= 0) last = table.pieces[last].next;
    table.pieces[last].next = piece;
  }

  const MergeArguments& merge_;
  MergeTurn* turns_;
  u32 count_ = 0;
};

extern "C" __global__ void __launch_bounds__(kMergeThreads, 1)
    join_sightings(const __grid_constant__ MergeArguments merge) {
  await_inputs();
  release_dependents();
  const Joining joining(merge);
  joining.drop_claimed();
  joining.join_pieces();
  joining.finish();
}

}  // namespace besra::cuda
