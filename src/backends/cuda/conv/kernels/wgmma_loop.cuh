#pragma once

// A persistent, warp-specialised implicit GEMM on Hopper's wgmma. A block stays on its
// multiprocessor and loops over tiles of output pixels, for one range of filters.
// - Two producer warps have the TMA fetch the input and the weights, each into a ring of stages.
// - A consumer is one or more warpgroups that cooperate on a tile.
// - Several consumers run in ping-pong: each has its own tile, and an order barrier lets only one
//   at a time use the tensor cores, so that its main loop hides the others' epilogues.
// - In a pointwise layer, a cluster of two blocks with different filters may share the input.
//   Each block then fetches half of every slab, and multicasts it to both.
//
// A tile is made of blocks of 64 pixels, and the input comes in slabs of one chunk of channels:
// - with kPatches, a block is 8 by 8 pixels, and a slab holds its whole patch once. A tap is then
//   only another start address, since the swizzle is a function of the address alone;
// - otherwise a block is consecutive pixels, and a slab holds one tap of each.
// The weights of a slab come in parts of kPartTaps taps. wgmma.cpp works out the constants, and
// writes multiply_block(), whose operand list depends on the number of filters.

#include "backends/cuda/conv/kernels/fragments.cuh"
#include "backends/cuda/conv/kernels/moments.cuh"
#include "backends/cuda/conv/kernels/stages.cuh"

namespace besra::cuda {

constexpr int kFragments = kTileFilters / 8;
constexpr int kTileBlocks = kConsumerWarpgroups * kWarpgroupBlocks;
constexpr int kConsumerWarps = 4 * kConsumerWarpgroups * kConsumers;
constexpr int kBlocksX = divide_up(kOutputWidth, 8);
constexpr int kBlocksY = divide_up(kOutputHeight, 8);
constexpr int kChunkChannels = kChunkBytes / kInputBytes;
constexpr int kSlabBytes = kTileBlocks * kBlockBytes;

constexpr int kChunks = divide_up(kChannels, kChunkChannels);
constexpr int kChunkSlabs = kPatches ? 1 : kTaps;
constexpr int kSlabParts = kPatches ? kTaps / kPartTaps : 1;
constexpr int kSlabs = kChunks * kChunkSlabs;
constexpr int kParts = kSlabs * kSlabParts;
// A step is 32 bytes of one tap. The last chunk may have fewer steps than the others.
constexpr int kChunkSteps = kChunkBytes / 32;
constexpr int kTailSteps = divide_up(kChannels * kInputBytes, 32) % kChunkSteps;
constexpr int kWholeSlabs = (kTailSteps == 0 ? kChunks : kChunks - 1) * kChunkSlabs;
constexpr int kStepBytes = 32 * kTileFilters;
constexpr int kPartBytes = kPartTaps * kChunkSteps * kStepBytes;
constexpr int kTailPartBytes = kPartTaps * kTailSteps * kStepBytes;
constexpr int kWholeParts = kWholeSlabs * kSlabParts;
constexpr int kTileWeightBytes = kWholeParts * kPartBytes + (kParts - kWholeParts) * kTailPartBytes;

/// A stage of input is used more than once.
constexpr bool kInputWraps = kSharesInput || divide_up(kTiles, kWorkers) * kSlabs > kInputStages;

using Row = FragmentRow<kFragments>;
using Sums = Row::Sums[kWarpgroupBlocks];

using InputRing = Ring<kInputStages, 0, kSharesInput>;
using WeightRing = Ring<kWeightStages, InputRing::kEnd, false>;
/// Not a ring, but laid out like one: the bias's barrier, and the order barriers at the odd places.
using OtherBarriers = Ring<kConsumers, WeightRing::kEnd, false>;
constexpr int kBiasBarrier = WeightRing::kEnd;
inline unsigned order_barrier(int consumer) { return barrier_at(kBiasBarrier + 1 + 2 * consumer); }

inline int turn_count() {
  return kTiles == kWorkers ? 1 : divide_up(kTiles - blockIdx.y, kWorkers);
}
inline unsigned first_block(int turn, bool backwards) {
  const unsigned tile = blockIdx.y + turn * kWorkers;
  return (backwards ? kTiles - 1 - tile : tile) * kTileBlocks;
}

/// A block's first output pixel.
struct Corner {
  explicit Corner(unsigned block) {
    if constexpr (kPatches) {
      image = block / (kBlocksX * kBlocksY);
      y = block / kBlocksX % kBlocksY * 8;
      x = block % kBlocksX * 8;
    } else {
      image = 64 * block / (kOutputWidth * kOutputHeight);
      y = 64 * block / kOutputWidth % kOutputHeight;
      x = 64 * block % kOutputWidth;
    }
  }
  int input_x() const { return x * kStrideX - kPadX; }
  int input_y() const { return y * kStrideY - kPadY; }

  int image, y, x;
};

/// The output pixel of a block's row, or -1.
inline int pixel_of(unsigned block, unsigned row) {
  if constexpr (kPatches) {
    const Corner corner(block);
    const int y = corner.y + row / 8;
    const int x = corner.x + row % 8;
    const bool exists = corner.image < kBatch && y < kOutputHeight && x < kOutputWidth;
    return exists ? (corner.image * kOutputHeight + y) * kOutputWidth + x : -1;
  } else {
    return 64 * block + row < kOutputPixels ? static_cast<int>(64 * block + row) : -1;
  }
}

/// Whatever lies outside the image or past its channels arrives as zeros.
inline void load_slab(unsigned to, const TensorMap& map, unsigned block, int channel, int tap,
                      unsigned barrier) {
  if constexpr (kPatches) {
#pragma unroll
    for (int index = 0; index < kTileBlocks * kPhases; ++index) {
      const Corner corner(block + index / kPhases);
      load_box(to + index * (kBlockBytes / kPhases), map, channel,
               corner.input_x() + index % kPhases, corner.input_y(), corner.image, barrier);
    }
  } else if constexpr (kSharesInput) {
    const int rank = blockIdx.x % 2;
    load_rows_for_pair(to + rank * (kSlabBytes / 2), map, channel,
                       64 * block + rank * 32 * kTileBlocks, barrier);
  } else if constexpr (kPointwise) {
    load_box(to, map, channel, 64 * block, 0, 0, barrier);
  } else {
    const Corner corner(block);
    load_tap(to, map, channel, corner.input_x(), corner.input_y(), corner.image,
             tap % kWindowWidth * kDilationX, tap / kWindowWidth * kDilationY, barrier);
  }
}

inline void produce_input(const TensorMap& map, int backwards) {
  constexpr int kBlockPixels = kPatches ? kPhases * kPatchRows * kPatchColumns : 64;
  prefetch_map(map);
  const int turns = turn_count();
  InputRing ring(0);
  unsigned block = first_block(0, backwards);
  await_inputs();
  release_dependents();
#pragma unroll 1
  for (int turn = 0; turn < turns; block = first_block(++turn, backwards)) {
#pragma unroll 1
    for (int channel = 0; channel < kChannels; channel += kChunkChannels) {
#pragma unroll(kChunkSlabs <= 9 ? kChunkSlabs : 1)
      for (int tap = 0; tap < kChunkSlabs; ++tap, ring.advance()) {
        const unsigned barrier =
            ring.acquire(kTileBlocks * kBlockPixels * kChunkBytes, kInputWraps);
        load_slab(shared_at(ring.stage * kSlabBytes), map, block, channel, tap, barrier);
      }
    }
  }
  ring.drain();
}

/// Where a stage of weights lies, which for resident ones is as in global memory.
inline unsigned part_address(unsigned stage, bool is_tail) {
  const unsigned tails = kResident && is_tail ? stage - kWholeParts : 0;
  return shared_at(kWeightsOffset) + stage * kStageBytes - tails * (kPartBytes - kTailPartBytes);
}

/// Weights are constants, so this need not wait for the previous kernel to end. After each tile's
/// parts, `produce_later` puts kLaterParts more in the ring, unless the weights are resident.
template <class ProduceLater>
void produce_weights(const char* weights, const ProduceLater& produce_later) {
  WeightRing ring(0);
#pragma unroll 1
  for (int turns = kResident ? 1 : turn_count(); turns > 0; --turns) {
    const char* from = weights;
#pragma unroll 1
    for (int part = 0; part < kParts; ++part, ring.advance()) {
      const bool is_tail = kTailSteps > 0 && part >= kWholeParts;
      const int bytes = is_tail ? kTailPartBytes : kPartBytes;
      load_bytes(part_address(ring.stage, is_tail), from, bytes, ring.acquire(bytes, !kResident));
      from += bytes;
    }
    produce_later(ring);
  }
}

/// From a block's start. A patch has a plane for each remainder of its columns by the stride.
inline int tap_offset(unsigned tap) {
  if constexpr (!kPatches) return 0;
  const unsigned column = tap % kWindowWidth * kDilationX;
  return column % kStrideX * (kBlockBytes / kPhases) +
         (tap / kWindowWidth * kDilationY * kPatchColumns + column / kStrideX) * kChunkBytes;
}

/// That of the first tap of one of a slab's parts, which is a tap, a row of them or all.
inline int part_offset(unsigned part) {
  return kPartTaps == 1 ? tap_offset(part) : part * tap_offset(kWindowWidth);
}

template <int kSteps>
void multiply_part(Sums& sums, unsigned input, unsigned weights) {
  constexpr unsigned kInputRows =
      describe_rows((kPatches ? kStrideY * kPatchColumns : 8) * kChunkBytes, kChunkBytes);
  constexpr unsigned kWeightRows = describe_rows(256, 32);
  begin_multiplications();
#pragma unroll
  for (int tap = 0; tap < kPartTaps; ++tap) {
    const unsigned a = describe_start(input) + tap_offset(tap) / 16;
    const unsigned b = describe_start(weights) + tap * kSteps * kStepBytes / 16;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int block = 0; block < kWarpgroupBlocks; ++block) {
        multiply_block(sums[block], a + (block * kBlockBytes + 32 * step) / 16, kInputRows,
                       b + step * kStepBytes / 16, kWeightRows);
      }
    }
  }
  commit_multiplications();
}

inline void pin(Sums& sums) {
#pragma unroll
  for (int index = 0; index < kWarpgroupBlocks * kFragments * 4; ++index) {
    pin(sums[index / 4 / kFragments][index / 4 % kFragments][index % 4]);
  }
}

/// The main loop of one tile. It queues a part's wgmma before the previous one has ended, so it
/// releases each stage one part later.
struct MainLoop {
  explicit MainLoop(int turn)
      : input(turn * kSlabs), weights(kResident ? 0 : turn * (kParts + kLaterParts)) {}

  /// Queues all the tile's multiplications, in this consumer's turn.
  void run(Sums& sums, int turn, int consumer, int group) {
    if (kConsumers > 1 && turn > 0)
      barrier_wait(order_barrier(consumer), (turn - 1) / kConsumers % 2);
    pin(sums);
    multiply<false>(sums, group, 0, kWholeSlabs);
    if constexpr (kTailSteps > 0) multiply<true>(sums, group, kWholeSlabs, kSlabs);
    if (kConsumers > 1 && threadIdx.x % 32 == 0)
      barrier_arrive(order_barrier((consumer + 1) % kConsumers));
  }

  void finish(Sums& sums) const {
    await_multiplications<0>();
    pin(sums);
    release(true);
  }

  template <bool kIsTail>
  void multiply(Sums& sums, int group, int begin, int end) {
#pragma unroll 1
    for (int slab = begin; slab < end; ++slab) {
      const unsigned start =
          shared_at(input.stage * kSlabBytes + group * kWarpgroupBlocks * kBlockBytes);
      input.await();
#pragma unroll 1
      for (unsigned part = 0; part < kSlabParts; ++part) {
        weights.await();
        multiply_part<kIsTail ? kTailSteps : kChunkSteps>(sums, start + part_offset(part),
                                                          part_address(weights.stage, kIsTail));
        if constexpr (kNormalizes) measure(start);
        if (!kResident || (kSlabs > 1 && kInputWraps && part == 0)) {
          await_multiplications<1>();
          if (slab > 0 || part > 0) release(part == 0);
        }
        used_weights = weights.empty();
        weights.advance();
      }
      used_input = input.empty();
      input.advance();
    }
  }

  void measure(unsigned blocks) {
    const unsigned own = blocks + (threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4) * kChunkBytes;
#pragma unroll
    for (int row = 0; row < 2 * kWarpgroupBlocks; ++row) {
      moments[row].add<kChunkBytes>(own + row / 2 * kBlockBytes + row % 2 * 8 * kChunkBytes);
    }
  }

  void release(bool with_input) const {
    if (!kResident) WeightRing::release(used_weights);
    if (kInputWraps && with_input) InputRing::release(used_input);
  }

  RowMoments moments[2 * kWarpgroupBlocks];
  InputRing input;
  WeightRing weights;
  unsigned used_input = 0, used_weights = 0;  ///< The barriers of the stages to release next.
};

/// The whole of a kernel.
template <class ProduceInput, class ProduceWeights, class Consume>
void take_roles(const ProduceInput& produce_input, const ProduceWeights& produce_weights,
                const Consume& consume) {
  // The shuffle tells the compiler that a warp agrees, which keeps descriptors in uniform
  // registers.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp < 2 && is_elected()) {
    InputRing::initialize(warp == 1);
    WeightRing::initialize(warp == 1);
    OtherBarriers::initialize(warp == 1);
    publish_barriers();
    if constexpr (kSharesInput) publish_barriers_to_cluster();
  }
  __syncthreads();
  if constexpr (kSharesInput) {
    cluster_arrive();
    cluster_wait();
  }

  if (warp >= kConsumerWarps) {
    if constexpr (kConsumerRegisters > 0) give_up_registers<kProducerRegisters>();
    if (warp == kConsumerWarps) {
      if (is_elected()) produce_input();
    } else if (warp == kConsumerWarps + 1) {
      if (is_elected()) produce_weights();
    }
  } else {
    if constexpr (kConsumerRegisters > 0) take_registers<kConsumerRegisters>();
    consume(warp);
  }
}

}  // namespace besra::cuda
