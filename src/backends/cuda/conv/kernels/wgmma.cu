// One convolution on Hopper's wgmma: the main loop of wgmma_loop.cuh, and the epilogue.

#include "backends/cuda/conv/kernels/wgmma_loop.cuh"

namespace besra::cuda {

inline void consume(const Epilogue& epilogue, int warp, int backwards) {
  const int consumer = warp / (4 * kConsumerWarpgroups) % kConsumers;
  const int group = warp / 4 % kConsumerWarpgroups;
  const int row = warp % 4 * 16 + threadIdx.x % 32 / 4;
  const int first_filter = kTileFilters >= kFilters ? 0 : blockIdx.x * kTileFilters;
  const int turns = turn_count();
  const auto* constants = reinterpret_cast<const float*>(dynamic_shared() + kBiasOffset);
  barrier_wait(barrier_at(kBiasBarrier), 0);
  await_inputs();
  release_dependents();
#pragma unroll 1
  for (int turn = consumer; turn < turns; turn += kConsumers) {
    Row rows[kWarpgroupBlocks] = {};
    Sums sums;
#pragma unroll
    for (int index = 0; index < kWarpgroupBlocks; ++index) {
      const unsigned block = first_block(turn, backwards) + group * kWarpgroupBlocks + index;
      rows[index].pixels[0] = pixel_of(block, row);
      rows[index].pixels[1] = pixel_of(block, row + 8);
      rows[index].fetch(epilogue, first_filter);
      Row::start(sums[index], constants);
    }
    MainLoop loop(turn);
    loop.run(sums, turn, consumer, group);
#pragma unroll
    for (int at = 0; kNormalizes && at < 2 * kWarpgroupBlocks; ++at) {
      rows[at / 2].norm_factors[at % 2] = loop.moments[at].norm_factor();
    }
    loop.finish(sums);
    Watch watches[2 * kWarpgroupBlocks];
#pragma unroll
    for (int index = 0; index < kWarpgroupBlocks; ++index) {
      rows[index].finish(sums[index], epilogue, first_filter, constants, watches + 2 * index);
    }
    epilogue.raise_alarms(watches, [&](int at) { return rows[at / 2].pixels[at % 2]; });
  }
}

inline void produce_own_weights(const char* packed) {
  constexpr int kConstantBytes = 4 * kFilterConstants * kTileFilters;
  barrier_expect(barrier_at(kBiasBarrier), kConstantBytes);
  load_bytes(shared_at(kBiasOffset), packed + blockIdx.x * kConstantBytes, kConstantBytes,
             barrier_at(kBiasBarrier));
  produce_weights(packed + kBiasBytes + 1LL * blockIdx.x * kTileWeightBytes, [](WeightRing&) {});
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    conv_wgmma(const __grid_constant__ TensorMap input, Output output, Residual residual,
               const char* packed, int backwards, int* alarms) {
  take_roles([&] { produce_input(input, backwards); }, [&] { produce_own_weights(packed); },
             [&](int warp) { consume({output, residual, alarms, 0}, warp, backwards); });
}

}  // namespace besra::cuda
