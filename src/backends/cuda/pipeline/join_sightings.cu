// Decides which sightings are kept, and joins the pieces of cut objects, in one block.

#include "backends/cuda/pipeline/sightings.cuh"

namespace besra::cuda {

/// Drops all that a kept whole sighting claims. Whole ones come first and never change, so this
/// need not go in turn: each sighting waits on its claimer, and looks for another if that one is
/// dropped. A state that is read too early only costs another round.
inline void drop_claimed(const MergeArguments& merge, u32 count) {
  for (bool any_waits = true; any_waits;) {
    bool waits = false;
    for (u32 first = 0; first < count; first += kMergeThreads) {
      const int place = first + threadIdx.x < count ? merge.in_turn[first + threadIdx.x] : -1;
      bool needs_claimer = false;
      if (place >= 0 && merge.entries[place].state == MergeEntry::kUndecided) {
        MergeEntry& own = merge.entries[place];
        if (own.claimer < 0) {
          own.state = MergeEntry::kKept;
        } else if (const auto state = merge.entries[own.claimer].state;
                   state == MergeEntry::kKept) {
          own.state = MergeEntry::kDropped;
        } else {
          waits = true;
          needs_claimer = state == MergeEntry::kDropped;
        }
      }
      for (u32 lanes = __ballot_sync(kWholeWarp, needs_claimer); lanes != 0; lanes &= lanes - 1) {
        const u32 lane = __ffs(lanes) - 1;
        MergeEntry& entry = merge.entries[__shfl_sync(kWholeWarp, place, lane)];
        const int claimer = find_claimer(merge, entry);
        if (threadIdx.x % 32 == lane) entry.claimer = claimer;
      }
    }
    any_waits = __syncthreads_or(waits);
  }
}

/// The place of the first kept sighting before `turn` that claims this one, or -1.
inline int first_claimer(const MergeArguments& merge, const Sighting& own, int turn) {
  __shared__ u64 first;
  if (threadIdx.x == 0) first = ~u64{0};
  __syncthreads();
  bool has_found = false;
  for_each_near(
      merge, own.box, threadIdx.x, kMergeThreads, [&](int place, const MergeEntry& other) {
        if (other.state != MergeEntry::kKept || other.turn >= turn || !claims(other.sighting, own))
          return;
        atomicMin(&first, static_cast<u64>(other.turn) << 32 | place);
        has_found = true;
      });
  if (!__syncthreads_or(has_found)) return -1;
  const int place = static_cast<u32>(first);
  __syncthreads();
  return place;
}

inline void join(const MergeArguments& merge, int kept, int piece, int turn) {
  const FindingTable& table = merge.table;
  for (int k = threadIdx.x; table.keypoints != nullptr && k < table.keypoint_count;
       k += kMergeThreads) {
    float* to = table.keypoints + 3 * (static_cast<u64>(kept) * table.keypoint_count + k);
    const float* from = table.keypoints + 3 * (static_cast<u64>(piece) * table.keypoint_count + k);
    if (!(from[2] > to[2])) continue;
    for (int i = 0; i < 3; ++i) to[i] = from[i];
  }
  if (threadIdx.x != 0) return;
  MergeEntry& entry = merge.entries[kept];
  entry.sighting.join(merge.entries[piece].sighting);
  entry.turn = turn;
  Outline& reach = merge.reaches[kept / table.capacity];
  reach = around(reach, entry.sighting.box);
  if (table.pieces == nullptr) return;
  table.findings[kept].mask = around(table.findings[kept].mask, table.findings[piece].mask);
  int last = kept;
  while (table.pieces[last].next >= 0) last = table.pieces[last].next;
  table.pieces[last].next = piece;
}

/// Takes the cut sightings that are left in turn, since a join changes what later ones meet.
inline void join_pieces(const MergeArguments& merge, u32 count) {
  __shared__ u32 waiting[kMergeThreads / 32];
  for (u32 first = 0; first < count; first += kMergeThreads) {
    const MergeEntry& entry = merge.entries[merge.in_turn[min(first + threadIdx.x, count - 1)]];
    const u32 lanes =
        __ballot_sync(kWholeWarp, first + threadIdx.x < count && entry.sighting.is_cut &&
                                      entry.state == MergeEntry::kKept);
    __syncthreads();
    if (threadIdx.x % 32 == 0) waiting[threadIdx.x / 32] = lanes;
    __syncthreads();
    for (u32 word = 0; word < kMergeThreads / 32; ++word) {
      for (u32 bits = waiting[word]; bits != 0; bits &= bits - 1) {
        const int turn = first + 32 * word + __ffs(bits) - 1;
        // The joined pieces may then reach a third.
        for (int own = merge.in_turn[turn]; own >= 0;) {
          const Sighting& sighting = merge.entries[own].sighting;
          const int claimer = first_claimer(merge, sighting, turn);
          if (claimer < 0) break;
          const bool joins = __syncthreads_or(merge.entries[claimer].sighting.takes_in(sighting));
          if (joins) join(merge, claimer, own, turn);
          if (threadIdx.x == 0) merge.entries[own].state = MergeEntry::kDropped;
          __syncthreads();
          own = joins ? claimer : -1;
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kMergeThreads)
    join_sightings(const __grid_constant__ MergeArguments merge) {
  await_inputs();
  release_dependents();
  const u32 count = *merge.count;
  drop_claimed(merge, count);
  join_pieces(merge, count);

  int kept = 0;
  for (u32 first = 0; first < count; first += kMergeThreads) {
    const u32 i = first + threadIdx.x;
    const int place = merge.in_turn[min(i, count - 1)];
    const MergeEntry& entry = merge.entries[place];
    const bool is_kept = i < count && entry.state == MergeEntry::kKept;
    if (i < count)
      merge.keys[i] = is_kept ? make_key(rank_of(entry.sighting.score), entry.turn) : 0;
    if (is_kept) {
      Finding& finding = merge.table.findings[place];
      finding.box = entry.sighting.box;
      finding.rotated = entry.sighting.rotated;
      finding.candidate.score = entry.sighting.score;
    }
    kept += __syncthreads_count(is_kept);
  }

  const auto any_view = [&](const auto& holds) {
    bool found = false;
    for (int view = threadIdx.x; view < merge.grid.views(); view += kMergeThreads) {
      found |= holds(merge.table.tallies[view]);
    }
    return __syncthreads_or(found) != 0;
  };
  const bool is_limited = merge.limit > 0 && kept > merge.limit;
  const Tally tally{is_limited ? merge.limit : kept,
                    any_view([](const Tally& own) { return own.truncated != 0; }) || is_limited,
                    any_view([](const Tally& own) { return own.lacks_room != 0; })};
  const bool has_overflowed = any_view([](const Tally& own) { return own.count < 0; });
  if (threadIdx.x == 0) *merge.merged = has_overflowed ? Tally{Tally::kOverflowed} : tally;
}

}  // namespace besra::cuda
