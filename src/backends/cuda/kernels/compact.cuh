#pragma once

// Stream compaction in two kernels, each with a thread for each flag and a block for each tile of
// them. `Io` gives kLength, kTiles, kThreads, flag(index), scratch(), output(place, index) and
// count(number).

#include "backends/cuda/kernels/select.cuh"

namespace besra::cuda {

template <class Io>
struct CompactScratch {
  static_assert(Io::kThreads == 32 * 32, "a lane reads one word of its tile's flags");
  u32 counts[Io::kTiles];
  u32 words[Io::kTiles][32];  ///< The flags, as bits.
};

template <class Io>
__forceinline__ void compact_count(const Io& io) {
  auto& scratch = *reinterpret_cast<CompactScratch<Io>*>(io.scratch());
  const u32 index = blockIdx.x * Io::kThreads + threadIdx.x;
  const bool flag = index < Io::kLength && io.flag(index);
  const u32 word = __ballot_sync(kWholeWarp, flag);
  if (threadIdx.x % 32 == 0) scratch.words[blockIdx.x][threadIdx.x / 32] = word;
  const u32 count = __syncthreads_count(flag);
  if (threadIdx.x == 0) scratch.counts[blockIdx.x] = count;
}

template <class Io>
__forceinline__ void compact_write(const Io& io) {
  const auto& scratch = *reinterpret_cast<const CompactScratch<Io>*>(io.scratch());
  const u32 lane = threadIdx.x % 32;
  const u32 warp = threadIdx.x / 32;
  const u32 lanes_word = scratch.words[blockIdx.x][lane];

  // The true flags of the earlier tiles, and of all.
  __shared__ u32 earlier_of_warp[32], all_of_warp[32];
  u32 earlier = 0;
  u32 all = 0;
  for (u32 tile = threadIdx.x; tile < Io::kTiles; tile += Io::kThreads) {
    all += scratch.counts[tile];
    if (tile < blockIdx.x) earlier = all;
  }
  earlier_of_warp[warp] = warp_sum(earlier);
  all_of_warp[warp] = warp_sum(all);
  __syncthreads();
  earlier = warp_sum(earlier_of_warp[lane] + (lane < warp ? __popc(lanes_word) : 0));
  all = warp_sum(all_of_warp[lane]);

  const u32 index = blockIdx.x * Io::kThreads + threadIdx.x;
  const u32 word = __shfl_sync(kWholeWarp, lanes_word, warp);
  if ((word >> lane & 1) != 0) io.output(earlier + __popc(word & lanes_before()), index);
  if (index >= all && index < Io::kLength) io.output(index, 0);
  if (index == 0) io.count(all);
}

}  // namespace besra::cuda
