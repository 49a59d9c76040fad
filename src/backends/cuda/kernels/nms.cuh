#pragma once

// The Nms operator in three kernels. A group is one class of one image.
//   nms_sort      sorts the keys of the boxes that pass the threshold, in runs of kRun
//   nms_merge     merges the runs: a key's rank is the number of better ones in all of them
//   nms_suppress  gives each block a tile of the sorted boxes
// `Io` gives kGroups, kGroupBytes, kLength, kRun, kRuns, kTile, kLimit, least_score(), iou(),
// scratch(), score(group, index), box(group, index), output(group, place, index) and
// count(group, number).

#include "backends/cuda/kernels/boxes.cuh"
#include "backends/cuda/kernels/select.cuh"

namespace besra::cuda {

/// codegen/selection.cpp reserves the bytes for it.
template <class Io>
struct NmsScratch {
  u64 keys[Io::kRuns][Io::kRun];
  /// For each 32 sorted boxes, 0 until they are settled, and then bit 32 and those that are kept.
  u64 states[Io::kRuns * Io::kRun / 32];
  u32 sorted[Io::kRuns * Io::kRun];  ///< The boxes' indices, best first.
  u32 run_lengths[Io::kRuns];
  u32 total;

  static NmsScratch& of(const Io& io, u32 group) {
    static_assert(sizeof(NmsScratch) <= Io::kGroupBytes);
    return *reinterpret_cast<NmsScratch*>(io.scratch() + u64{group} * Io::kGroupBytes);
  }
};

template <class Io>
__forceinline__ void nms_sort(const Io& io) {
  const u32 group = blockIdx.x / Io::kRuns;
  const u32 run = blockIdx.x % Io::kRuns;
  const u32 index = run * Io::kRun + threadIdx.x;
  const float score = index < Io::kLength ? io.score(group, index) : -infinity();
  __shared__ u64 keys[Io::kRun];
  __shared__ u32 length;
  keys[threadIdx.x] = 0;
  if (threadIdx.x == 0) length = 0;
  __syncthreads();
  if (score > io.least_score()) keys[atomicAdd(&length, 1)] = make_key(rank_of(score), index);
  __syncthreads();
  sort_best_first(keys, length);

  auto& scratch = NmsScratch<Io>::of(io, group);
  if (threadIdx.x < length) scratch.keys[run][threadIdx.x] = keys[threadIdx.x];
  if (threadIdx.x == 0) scratch.run_lengths[run] = length;
}

/// How many of the keys, which are sorted best first, are better than `key`.
inline u32 count_better(const u64* keys, u32 length, u64 key) {
  u32 low = 0;
  for (u32 high = length; low < high;) {
    const u32 middle = (low + high) / 2;
    if (keys[middle] > key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// A thread for each place of each run. It also clears what nms_suppress() writes.
template <class Io>
__forceinline__ void nms_merge(const Io& io) {
  constexpr u32 kPlaces = Io::kRuns * Io::kRun;
  const u32 group = blockIdx.x / (kPlaces / Io::kTile);
  const u32 place = blockIdx.x % (kPlaces / Io::kTile) * Io::kTile + threadIdx.x;
  auto& scratch = NmsScratch<Io>::of(io, group);
  if (place < Io::kLimit) io.output(group, place, 0);
  if (place < kPlaces / 32) scratch.states[place] = 0;
  if (place < 32) {
    u32 total = 0;
    for (u32 run = place; run < Io::kRuns; run += 32) total += scratch.run_lengths[run];
    scratch.total = warp_sum(total);
    io.count(group, 0);
  }

  if (place % Io::kRun >= scratch.run_lengths[place / Io::kRun]) return;
  const u64 key = scratch.keys[place / Io::kRun][place % Io::kRun];
  u32 rank = 0;
  for (u32 run = 0; run < Io::kRuns; ++run) {
    rank += count_better(scratch.keys[run], scratch.run_lengths[run], key);
  }
  scratch.sorted[rank] = index_of(key);
}

/// A chained scan. A block compares its tile with each earlier one, and only then waits to hear
/// which of that one's boxes were kept. So the comparisons run on many multiprocessors, and little
/// is left to do in order. Blocks start in the order of their numbers, so the wait always ends.
/// Warp (row, column) compares word `row` of its own tile with word `column` of the other.
template <class Io>
class NmsTile {
 public:
  static constexpr u32 kWords = Io::kTile / 32;

  struct Shared {
    Corners others[kWords * kWords][32];  ///< By warp.
    u32 hits[kWords][Io::kTile];          ///< Within the tile, by column and box.
    u32 dropped[kWords][kWords];          ///< By earlier tiles: a bit a box, by column and row.
  };

  NmsTile(const Io& io, Shared& shared) : io_(io), shared_(shared) {}

  __forceinline__ void run() {
    if (tile_ * Io::kTile >= total_) return;
    const Corners own = box_at(tile_, row_);
    own_ = {own.x1, own.y1, own.x2, own.y2};
    Corners next = box_at(0, column_);
    shared_.hits[column_][32 * row_ + lane_] =
        column_ <= row_ ? find_hits(box_at(tile_, column_)) : 0;

    bool is_dropped = false;
    u32 kept_before = 0;
    for (u32 earlier = 0; earlier < tile_; ++earlier) {
      const Corners other = next;
      next = box_at(earlier + 1, column_);
      const u32 hits = find_hits(other);
      const u32 kept = await_kept(earlier);
      is_dropped |= (hits & __shfl_sync(kWholeWarp, kept, column_)) != 0;
      kept_before += warp_sum(lane_ < kWords ? __popc(kept) : 0);
      // Every later tile stops here too, so none waits for this one.
      if (kept_before >= Io::kLimit) return;
    }
    shared_.dropped[column_][row_] = __ballot_sync(kWholeWarp, is_dropped);
    __syncthreads();
    if (threadIdx.x < 32) settle(kept_before);
  }

 private:
  /// This lane's box of a word of a tile. Past the end it is empty, and so overlaps nothing.
  __forceinline__ Corners box_at(u32 tile, u32 word) const {
    const u32 rank = tile * Io::kTile + 32 * word + lane_;
    if (rank >= total_) return {};
    const auto box = io_.box(group_, scratch_.sorted[rank]);
    return {box[0], box[1], box[2], box[3]};
  }

  /// Bit i says whether the box that lane i gives overlaps this lane's own.
  __forceinline__ u32 find_hits(Corners given) const {
    Corners* others = shared_.others[threadIdx.x / 32];
    __syncwarp();
    others[lane_] = given;
    __syncwarp();
    u32 suspects = 0;
#pragma unroll 8
    for (u32 i = 0; i < 32; ++i) suspects |= u32{may_overlap(others[i], own_, io_.iou())} << i;
    u32 hits = 0;
    for (; suspects != 0; suspects &= suspects - 1) {
      const u32 i = __ffs(suspects) - 1;
      const Corners other = others[i];
      if (upright_iou(Outline{other.x1, other.y1, other.x2, other.y2}, own_) > io_.iou())
        hits |= 1U << i;
    }
    return hits;
  }

  /// Gives lane i word i of an earlier tile's kept boxes.
  __forceinline__ u32 await_kept(u32 tile) const {
    const volatile u64* word = scratch_.states + tile * kWords + lane_ % kWords;
    while (true) {
      const u64 state = *word;
      if (__all_sync(kWholeWarp, state != 0)) return static_cast<u32>(state);
      // Only the next tile is in a hurry, and the others' polling would slow it.
      if (tile + 1 < tile_) __nanosleep(100);
    }
  }

  /// One warp goes through the tile's words in order, tells the later tiles, and writes results.
  __forceinline__ void settle(u32 kept_before) const {
    u32 kept[kWords];
#pragma unroll
    for (u32 row = 0; row < kWords; ++row) {
      const u32 box = 32 * row + lane_;
      u32 hits = 0;
#pragma unroll
      for (u32 column = 0; column < kWords; ++column) {
        hits |= shared_.dropped[column][row] >> lane_ & 1;
        if (column < row) hits |= shared_.hits[column][box] & kept[column];
      }
      kept[row] = suppress_in_warp(hits == 0 && tile_ * Io::kTile + box < total_,
                                   shared_.hits[row][box] & lanes_before());
      volatile u64* state = scratch_.states + tile_ * kWords + row;
      if (lane_ == 0) *state = u64{1} << 32 | kept[row];
    }
#pragma unroll
    for (u32 row = 0; row < kWords; ++row) {
      const u32 place = kept_before + __popc(kept[row] & lanes_before());
      if ((kept[row] >> lane_ & 1) != 0 && place < Io::kLimit) {
        io_.output(group_, place, scratch_.sorted[tile_ * Io::kTile + 32 * row + lane_]);
      }
      kept_before += __popc(kept[row]);
    }
    const bool is_last = kept_before >= Io::kLimit || (tile_ + 1) * Io::kTile >= total_;
    if (is_last && lane_ == 0) io_.count(group_, min(kept_before, Io::kLimit));
  }

  const Io& io_;
  Shared& shared_;
  const u32 group_ = blockIdx.x % Io::kGroups;
  const u32 tile_ = blockIdx.x / Io::kGroups;
  const u32 lane_ = threadIdx.x % 32;
  const u32 row_ = threadIdx.x / 32 % kWords;
  const u32 column_ = threadIdx.x / 32 / kWords;
  NmsScratch<Io>& scratch_ = NmsScratch<Io>::of(io_, group_);
  const u32 total_ = scratch_.total;
  Outline own_;
};

template <class Io>
__forceinline__ void nms_suppress(const Io& io) {
  __shared__ typename NmsTile<Io>::Shared shared;
  NmsTile<Io>(io, shared).run();
}

}  // namespace besra::cuda
