// A chain of convolutions on the tensor cores, for Turing and later. A block takes a tile of the
// last output through all the layers, and keeps the maps between them, with their halos, in shared
// memory.
//
// Persistent blocks load the next tile's input while they work on this one. On small maps, several
// blocks (ranks) share a tile and divide the filters, so that each fetches only a part of the
// weights. Where a later layer needs all channels, the ranks are a cluster, and write into each
// other's shared memory. chain/tiles/plan.cpp works out the constants.

#include "backends/cuda/chain/kernels/tiles_inputs.cuh"
#include "backends/cuda/chain/kernels/tiles_layers.cuh"

namespace besra::cuda {

inline void await_weights() {
  await_copies<0>();
  if constexpr (kUsesWgmma) publish_barriers();  // Its fence serves wgmma as it does the TMA.
}

/// Waits for what the layer reads.
template <int kLayer>
__forceinline__ void await_maps(const InputMaps<>& inputs) {
  if constexpr (kLayer == 1) inputs.store<true>();
  __syncthreads();
  if constexpr (kLayer > 0) {
    if constexpr (kMaps[kLayer - 1].is_exchanged) barrier_wait(Map<kLayer - 1>::barrier(), 0);
  }
}

/// The layers from `kFirst` on, with the weights that they keep in registers.
template <int kFirst>
struct Layers {
  __forceinline__ explicit Layers(const char* packed) : first(packed), rest(packed) {}
  __forceinline__ void prepare(const MapAddresses& addresses, const Tile& tile) {
    first.prepare(addresses, tile);
    rest.prepare(addresses, tile);
  }
  __forceinline__ void run(const MapAddresses& addresses, const Tile& tile,
                           const InputMaps<>& inputs, Watch& watch) {
    first.run(addresses, tile, watch, [&] { await_maps<kFirst>(inputs); });
    rest.run(addresses, tile, inputs, watch);
  }

  Either<kLayers[kFirst].is_depthwise != 0, DepthwiseLayer<kFirst>, DenseLayer<kFirst>>::Type first;
  Layers<kFirst + 1> rest;
};

template <>
struct Layers<kLayerCount> {
  explicit Layers(const char* /*packed*/) {}
  void prepare(const MapAddresses&, const Tile&) const {}
  void run(const MapAddresses&, const Tile&, const InputMaps<>&, Watch&) const {}
};

/// A cluster has only one tile, so each barrier has only one phase.
inline void expect_maps() {
  for_each_constant<0, kLayerCount>([](auto index) {
    using Own = Map<index.kIs>;
    if constexpr (Own::kIs.is_exchanged) {
      barrier_initialize(Own::barrier(), 1);
      barrier_expect(Own::barrier(), Own::kBytes);
    }
  });
  if constexpr (kIsCluster) publish_barriers_to_cluster();
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    chain_tiles(const __grid_constant__ MapAddresses addresses, const char* packed, int backwards,
                int* alarms) {
  if constexpr (kIsCluster) {
    if (threadIdx.x == 0) expect_maps();
    __syncwarp();
    cluster_arrive();
  }
  packed += own_rank() * kRankBytes;
#pragma unroll 4
  for (int offset = 16 * threadIdx.x; offset < kResidentBytes; offset += 16 * kThreads) {
    start_copy<16>(dynamic_shared() + offset, packed + offset, 16);
  }
  commit_copies();
  Layers<0> layers(packed);
  Tile tile(0, backwards);
  if constexpr (kPreparesEarly) layers.prepare(addresses, tile);
  if constexpr (kIsCluster) {
    __syncwarp();
    cluster_wait();
  }

  // The fence would wait for the inputs too. A block that starts early has time for it now.
  constexpr bool kFencesEarly = kUsesWgmma && !kIsPersistent && kBlocksPerMultiprocessor > 1;
  if constexpr (kFencesEarly) await_weights();
  InputMaps<> inputs;
  inputs.load<true>(addresses, tile);
  release_dependents();
  if constexpr (!kFencesEarly) await_weights();
#pragma unroll 1
  for (unsigned turn = 1;; ++turn) {
    const Tile next(turn, backwards);
    const bool goes_on = kIsPersistent && next.exists;
    inputs.store<false>();
    if (goes_on && kHoldsNextInput) inputs.load(addresses, next);
    if (goes_on && !kHoldsNextInput) inputs.prefetch(addresses, next);
    Watch watch;
    layers.run(addresses, tile, inputs, watch);
    if (watch.is_alarmed()) alarms[tile.image / kBatchPerAlarm] = 1;
    if (!goes_on) break;
    if constexpr (!kHoldsNextInput) inputs.load(addresses, next);
    tile = next;
    __syncthreads();
  }
}

}  // namespace besra::cuda
