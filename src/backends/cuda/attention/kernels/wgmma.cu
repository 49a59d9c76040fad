// Flash attention on Hopper. Blocks are persistent. A block takes 64 queries for each of its query
// groups, and shares the keys out among its key groups; each pair of them is one warpgroup. The TMA
// feeds each key group through a ring of its own, and a tile's softmax runs while the tensor cores
// add the tile before it. The host appends multiply_keys() and multiply_values().

#include "backends/cuda/attention/kernels/softmax.cuh"
#include "backends/cuda/conv/kernels/hopper.cuh"

namespace besra::cuda {

constexpr int kWarpgroups = kQueryGroups * kKeyGroups;
constexpr int kBlockQueries = 64 * kQueryGroups;
constexpr int kQueryTiles = ceil_div(kQueries, kBlockQueries);
constexpr u32 kItems = kBatch * kWindows * kHeads * kQueryTiles;

/// A key group's tiles. The first is its share of the keys that the whole tiles leave over.
inline u32 first_key_of(u32 group, int tile) {
  return tile == 0 ? kKeyGroups * kWholeTiles * kTileKeys + group * kFirstKeys
                   : (group * kWholeTiles + tile - 1) * kTileKeys;
}

/// Slots in shared memory, each with a barrier for being full and one for being free.
template <int kSlots, int kBytes>
class Ring {
 public:
  static constexpr int kBarrierBytes = 16 * kSlots;

  Ring(u32 slots, u32 barriers) : slots_(slots), barriers_(barriers) {}

  void initialize(int readers) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      barrier_initialize(barriers_ + 16 * slot, 1);
      barrier_initialize(barriers_ + 16 * slot + 8, readers);
    }
  }

  /// Loads kRows of a head into the next slot, in chunks of kChunk columns.
  template <int kRows, int kWidth, int kChunk>
  __forceinline__ void fill(const TensorMap& map, const Head& head, u32 first_row) {
    const u32 full = barriers_ + 16 * next_;
    barrier_wait(full + 8, parity_ ^ 1);
    barrier_expect(full, 2 * kRows * kWidth);
#pragma unroll
    for (int column = 0; column < kWidth; column += kChunk) {
      load_box(slots_ + next_ * kBytes + 2 * kRows * column, map, column, head.number, first_row,
               head.batch * kWindows + head.window, full);
    }
    advance();
  }

  /// Waits for the next slot, and returns its number.
  __forceinline__ u32 take() {
    const u32 slot = next_;
    barrier_wait(barriers_ + 16 * slot, parity_);
    advance();
    return slot;
  }
  u32 address(u32 slot) const { return slots_ + slot * kBytes; }
  /// Once for each warp.
  __forceinline__ void release(u32 slot) const {
    if (threadIdx.x % 32 == 0) barrier_arrive(barriers_ + 16 * slot + 8);
  }

 private:
  __forceinline__ void advance() {
    if (++next_ < kSlots) return;
    next_ = 0;
    parity_ ^= 1;
  }

  u32 slots_;
  u32 barriers_;
  u32 next_ = 0;
  u32 parity_ = 0;
};

using QueryRing = Ring<kQuerySlots, kQuerySlotBytes>;
using KeyRing = Ring<kKeySlots, kKeySlotBytes>;

inline QueryRing query_ring() {
  const u32 start = shared_address(dynamic_shared());
  return {start, start + kBarriersOffset};
}
inline KeyRing key_ring(u32 group) {
  const u32 start = shared_address(dynamic_shared());
  return {start + kQuerySlots * kQuerySlotBytes + group * kKeySlots * kKeySlotBytes,
          start + kBarriersOffset + QueryRing::kBarrierBytes + group * KeyRing::kBarrierBytes};
}

struct Maps {
  TensorMap queries;
  TensorMap keys;
  TensorMap values;
};

/// Fills a key group's ring in the order of use: a tile's values follow the next tile's keys.
__forceinline__ void produce(const Maps& maps, u32 group) {
  QueryRing queries = query_ring();
  KeyRing ring = key_ring(group);
  for (u32 item = blockIdx.x; item < kItems; item += gridDim.x) {
    const Head head(item / kQueryTiles);
    if (group == 0) {
      queries.fill<kBlockQueries, kPaddedDepth, kDepthChunk>(maps.queries, head,
                                                             item % kQueryTiles * kBlockQueries);
    }
#pragma unroll 1
    for (int tile = 0; tile <= kWholeTiles + 1; ++tile) {
      if (tile <= kWholeTiles) {
        ring.fill<kTileKeys, kPaddedDepth, kDepthChunk>(maps.keys, head, first_key_of(group, tile));
      }
      if (tile > 0) {
        ring.fill<kTileKeys, kPaddedColumns, kColumnChunk>(maps.values, head,
                                                           first_key_of(group, tile - 1));
      }
    }
  }
}

/// wgmma's description of rows of kChunk halves in their swizzle. `next_chunk` is in bytes.
template <int kChunk>
__forceinline__ u64 describe(u32 address, u32 next_chunk = 16) {
  constexpr u64 kSwizzle = kChunk == 64 ? 1 : kChunk == 32 ? 2 : 3;
  return kSwizzle << 62 | u64{8 * 2 * kChunk / 16} << 32 | (next_chunk / 16 << 16 | address / 16);
}

template <int kBlocks>
__forceinline__ void pin_all(float (&fragments)[kBlocks][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kBlocks; ++i) pin(fragments[i / 4][i % 4]);
}

// Warpgroups take turns to start their products, so that the others' softmaxes run meanwhile.

inline void await_turn(u32 warpgroup) {
  if (kWarpgroups > 1) asm volatile("bar.sync %0, 256;" ::"r"(8 + warpgroup) : "memory");
}
inline void pass_turn(u32 warpgroup) {
  if (kWarpgroups > 1)
    asm volatile("bar.arrive %0, 256;" ::"r"(8 + (warpgroup + 1) % kWarpgroups) : "memory");
}

/// One warpgroup's work on one tile of queries.
class Attender {
 public:
  __forceinline__ Attender(RunningSoftmax& softmax, KeyRing& ring, u32 queries, u32 warpgroup)
      : softmax_(softmax),
        ring_(ring),
        queries_(queries),
        group_(warpgroup / kQueryGroups),
        warpgroup_(warpgroup) {}

  __forceinline__ void run() {
    Fragments<kFirstKeys> scores;
    const u32 slot = start_scores(scores);
    await_multiplications<0>();
    pin_all(scores);
    ring_.release(slot);
    softmax_.weigh<kKeys % (kKeyGroups * 16) != 0>(scores, first_key_of(group_, 0));
    Weights<kFirstKeys> first;
    pack_weights(first, scores);
    if constexpr (kWholeTiles == 0) {
      finish_sums(start_sums(first));
    } else {
      Weights<kTileKeys> weights;
      add_tile(first, weights, 1);
#pragma unroll 1
      for (int tile = 2; tile <= kWholeTiles; ++tile) add_tile(weights, weights, tile);
      finish_sums(start_sums(weights));
    }
  }

 private:
  template <int kBlocks>
  __forceinline__ u32 start_scores(float (&scores)[kBlocks][4]) {
    const u32 slot = ring_.take();
    const u64 queries = describe<kDepthChunk>(queries_);
    const u64 keys = describe<kDepthChunk>(ring_.address(slot));
    begin_multiplications();
#pragma unroll
    for (int depth = 0; depth < kPaddedDepth; depth += 16) {
      const int chunk = depth / kDepthChunk * kDepthChunk;
      multiply_keys(scores, queries + (chunk * kBlockQueries + depth - chunk) / 8,
                    keys + (chunk * kTileKeys + depth - chunk) / 8, depth == 0);
    }
    commit_multiplications();
    return slot;
  }

  template <int kWidth>
  __forceinline__ u32 start_sums(const Weights<kWidth>& weights) {
    const u32 slot = ring_.take();
    const u64 values = describe<kColumnChunk>(ring_.address(slot), 2 * kTileKeys * kColumnChunk);
    pin_all(softmax_.sums);
    begin_multiplications();
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) {
      multiply_values(softmax_.sums, weights.steps[step], values + step * 16 * kColumnChunk / 8);
    }
    commit_multiplications();
    return slot;
  }

  __forceinline__ void finish_sums(u32 slot) {
    await_multiplications<0>();
    pin_all(softmax_.sums);
    ring_.release(slot);
  }

  /// Adds the values of the tile before, and meanwhile makes this tile's weights.
  template <int kWidth>
  __forceinline__ void add_tile(const Weights<kWidth>& before, Weights<kTileKeys>& next, int tile) {
    Fragments<kTileKeys> scores;
    await_turn(warpgroup_);
    const u32 keys = start_scores(scores);
    const u32 values = start_sums(before);
    pass_turn(warpgroup_);
    await_multiplications<1>();
    pin_all(scores);
    ring_.release(keys);
    softmax_.weigh<false>(scores, first_key_of(group_, tile));
    pin_all(scores);
    finish_sums(values);
    pack_weights(next, scores);
    softmax_.rescale();
  }

  RunningSoftmax& softmax_;
  KeyRing& ring_;
  const u32 queries_;
  const u32 group_;
  const u32 warpgroup_;
};

/// Leaves the sums of all the key groups with the first.
__forceinline__ void merge_key_groups(RunningSoftmax& softmax, u32 query_group, u32 key_group) {
  const auto meet = [&] {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + query_group), "n"(128 * kKeyGroups) : "memory");
  };
  auto* const shares = reinterpret_cast<RunningSoftmax::Share*>(dynamic_shared() + kSharesOffset) +
                       (4 * query_group + threadIdx.x / 32 % 4) * (kKeyGroups - 1);
  if (key_group != 0) softmax.write(shares[key_group - 1]);
  meet();
  if (key_group == 0) {
#pragma unroll
    for (int other = 0; other < kKeyGroups - 1; ++other) softmax.merge(shares[other]);
  }
  meet();
}

__forceinline__ void consume(const Addresses& at, u32 warp) {
  const u32 query_group = warp / 4 % kQueryGroups;
  const u32 key_group = warp / 4 / kQueryGroups;
  QueryRing queries = query_ring();
  KeyRing ring = key_ring(key_group);
  if (warp / 4 == kWarpgroups - 1) pass_turn(warp / 4);
  for (u32 item = blockIdx.x; item < kItems; item += gridDim.x) {
    const u32 first_query = item % kQueryTiles * kBlockQueries + 64 * query_group;
    const u32 slot = queries.take();
    if (kQueries % kBlockQueries != 0 && first_query >= kQueries) {
      // With no queries, it only keeps the others going.
      queries.release(slot);
#pragma unroll 1
      for (int tile = 0; tile <= kWholeTiles; ++tile) {
        ring.release(ring.take());
        if (tile < kWholeTiles) {
          await_turn(warp / 4);
          pass_turn(warp / 4);
        }
        ring.release(ring.take());
      }
      continue;
    }
    RunningSoftmax softmax(at, Head(item / kQueryTiles), first_query + warp % 4 * 16);
    Attender(softmax, ring, queries.address(slot) + query_group * 64 * 2 * kDepthChunk, warp / 4)
        .run();
    queries.release(slot);
    if constexpr (kKeyGroups > 1) merge_key_groups(softmax, query_group, key_group);
    if (key_group == 0) softmax.store_results();
    softmax.report();
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    attention_wgmma(const __grid_constant__ Maps maps, const __grid_constant__ Addresses at) {
  // The shuffle tells the compiler that it is the same in every lane.
  const u32 warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  if (threadIdx.x == 0) {
    query_ring().initialize(4 * kWarpgroups);
    for (int group = 0; group < kKeyGroups; ++group) key_ring(group).initialize(4 * kQueryGroups);
    publish_barriers();
  } else if (threadIdx.x == 32) {
    prefetch_map(maps.queries);
    prefetch_map(maps.keys);
    prefetch_map(maps.values);
  }
  __syncthreads();
  await_inputs();
  release_dependents();
  if (warp >= 4 * kWarpgroups) {
    if constexpr (kConsumerRegisters != 0) give_up_registers<kProducerRegisters>();
    const u32 group = warp - 4 * kWarpgroups;
    if (group < kKeyGroups && is_elected()) produce(maps, group);
  } else {
    if constexpr (kConsumerRegisters != 0) take_registers<kConsumerRegisters>();
    consume(at, warp);
  }
}

}  // namespace besra::cuda
