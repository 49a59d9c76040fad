#pragma once

// The comparisons of NMS: one thread's box against a block's list of better ones. The image is cut
// into 32 strips each way, and bit sets by strip rule out 32 pairs of boxes at a time.

#include "backends/cuda/kernels/boxes.cuh"
#include "backends/cuda/pipeline/parameters.cuh"
#include "detect/reach.hpp"

namespace besra::cuda {

/// A box, which may drop the later ones of its group.
struct Suppressor {
  Outline box;
  int group = 0;
  /// Two boxes overlap by more than the lowest threshold only if they share a strip each way.
  u32 first_column = 0, first_row = 0, last_column = 0, last_row = 0;
};

static __noinline__ Outline any_reach(Outline box, OverlapRule rule, float lowest_iou) {
  return reach_of(box, rule, lowest_iou);
}

inline Suppressor make_suppressor(const Outline& box, int group, const OverlapRule& rule,
                                  const ToSource& way, float lowest_iou) {
  // An IoU above t needs a shared width above t / (1 + t) of the two widths together, so the boxes
  // still meet with that part taken off each side. The factor of 0.99 allows for rounding.
  const bool is_below_iou = rule.measure == Overlap::kIou || rule.measure == Overlap::kDiou;
  const Outline reach = is_below_iou ? box : any_reach(box, rule, lowest_iou);
  const float inset = is_below_iou ? 0.99F * lowest_iou / (1 + lowest_iou) : 0;
  const float dx = inset * (box.x2 - box.x1);
  const float dy = inset * (box.y2 - box.y1);
  const auto strip = [](float pixel, float strips_per_pixel) {
    return static_cast<u32>(fminf(fmaxf(pixel * strips_per_pixel, 0), 31));
  };
  const float across = 32 / way.width;
  const float down = 32 / way.height;
  return {box,
          group,
          strip(way.x(reach.x1 + dx), across),
          strip(way.y(reach.y1 + dy), down),
          strip(way.x(reach.x2 - dx), across),
          strip(way.y(reach.y2 - dy), down)};
}

/// Bit i of lane j becomes bit j of lane i.
inline u32 transposed(u32 bits) {
  u32 low = 0xffff;
#pragma unroll
  for (u32 width = 16; width > 0; width /= 2, low ^= low << width) {
    const u32 other = __shfl_xor_sync(kWholeWarp, bits, width);
    bits = (threadIdx.x & width) != 0 ? (bits & ~low) | (other & ~low) >> width
                                      : (bits & low) | (other & low) << width;
  }
  return bits;
}

/// In shared memory, with a place for each thread. A word has a bit for each place of a warp.
class SuppressorList {
 public:
  static constexpr u32 kWords = kSuppressThreads / 32;

  /// Whole warps call this.
  __forceinline__ void set(const Suppressor& own, bool is_present) {
    corners_[threadIdx.x] = {own.box.x1, own.box.y1, own.box.x2, own.box.y2};
    angles_[threadIdx.x] = own.box.angle;
    groups_[threadIdx.x] = own.group;
    columns_begun_[threadIdx.x] = transposed(~0U << own.first_column);
    rows_begun_[threadIdx.x] = transposed(~0U << own.first_row);
    columns_not_ended_[threadIdx.x] = transposed(~0U >> (31 - own.last_column));
    rows_not_ended_[threadIdx.x] = transposed(~0U >> (31 - own.last_row));
    in_group_[threadIdx.x] = transposed(is_present ? 1U << own.group % 32 : 0);
  }

  /// Those of a word that may overlap `own`.
  __forceinline__ u32 near(u32 word, const Suppressor& own) const {
    const u32 at = 32 * word;
    return columns_begun_[at + own.last_column] & rows_begun_[at + own.last_row] &
           columns_not_ended_[at + own.first_column] & rows_not_ended_[at + own.first_row] &
           in_group_[at + own.group % 32];
  }

  __forceinline__ bool hits(u32 place, const Suppressor& own, const OverlapRule& rule,
                            float iou) const {
    if (groups_[place] != own.group) return false;
    const Corners at = corners_[place];
    const Outline box{at.x1, at.y1, at.x2, at.y2, angles_[place]};
    return (rule.measure == Overlap::kIou ? upright_iou(box, own.box)
                                          : any_overlap(rule, box, own.box)) > iou;
  }

 private:
  static __noinline__ float any_overlap(OverlapRule rule, Outline a, Outline b) {
    return overlap_of(rule, a, b);
  }

  Corners corners_[kSuppressThreads];
  float angles_[kSuppressThreads];
  int groups_[kSuppressThreads];
  // By word, and then by strip or by the low bits of the group.
  u32 columns_begun_[kSuppressThreads];
  u32 rows_begun_[kSuppressThreads];
  u32 columns_not_ended_[kSuppressThreads];
  u32 rows_not_ended_[kSuppressThreads];
  u32 in_group_[kSuppressThreads];
};

/// Goes through the places of a list, up to some end, whose boxes overlap this thread's.
class HitSearch {
 public:
  static constexpr u32 kNone = ~0U;

  __forceinline__ HitSearch(const SuppressorList& list, const Suppressor& own, u32 end)
      : list_(list), own_(own), end_(end) {
#pragma unroll 4
    for (u32 word = 0; 32 * word < end; ++word)
      words_ |= (list.near(word, own) != 0 ? 1U : 0) << word;
  }

  /// It passes over those that are not in `present`, if that is given.
  __forceinline__ u32 next(const OverlapRule& rule, float iou, const u32* present = nullptr) {
    while (bits_ != 0 || words_ != 0) {
      if (bits_ == 0) {
        word_ = __ffs(words_) - 1;
        words_ &= words_ - 1;
        bits_ = list_.near(word_, own_);
        if (word_ == end_ / 32) bits_ &= (1U << end_ % 32) - 1;
      }
      if (present != nullptr) bits_ &= present[word_];
      if (bits_ == 0) continue;
      const u32 place = 32 * word_ + __ffs(bits_) - 1;
      bits_ &= bits_ - 1;
      if (list_.hits(place, own_, rule, iou)) return place;
    }
    return kNone;
  }

 private:
  const SuppressorList& list_;
  const Suppressor& own_;
  u32 end_;
  u32 words_ = 0;  ///< Those still to come that have any near box.
  u32 word_ = 0;
  u32 bits_ = 0;  ///< What is left of that one.
};

/// Greedy NMS among the block's boxes, which `list` has in order. Returns whether this thread's is
/// kept. Each waits on the first better box that overlaps it, and looks for the next if that one is
/// dropped, so the steps are as few as the longest chain of overlapping boxes allows.
__forceinline__ bool survives_greedy_nms(const SuppressorList& list, const Suppressor& own,
                                         bool is_present, const OverlapRule& rule, float iou) {
  __shared__ u32 present[SuppressorList::kWords];
  __shared__ u32 kept[SuppressorList::kWords];
  const auto has = [](const u32* set, u32 place) {
    return (set[place / 32] >> place % 32 & 1) != 0;
  };
  HitSearch search(list, own, is_present ? threadIdx.x : 0);
  u32 blocker = HitSearch::kNone;
  bool is_kept = false;
  for (;;) {
    const u32 present_lanes = __ballot_sync(kWholeWarp, is_present);
    const u32 kept_lanes = __ballot_sync(kWholeWarp, is_kept);
    if (threadIdx.x % 32 == 0) {
      present[threadIdx.x / 32] = present_lanes;
      kept[threadIdx.x / 32] = kept_lanes;
    }
    __syncthreads();
    if (is_present && !is_kept) {
      if (blocker == HitSearch::kNone || !has(present, blocker))
        blocker = search.next(rule, iou, present);
      is_kept = blocker == HitSearch::kNone;
      is_present = is_kept || !has(kept, blocker);
    }
    if (!__syncthreads_or(is_present && !is_kept)) return is_kept;
  }
}

}  // namespace besra::cuda
