// A chain of convolutions on mma.sync, for Turing and later. A block takes a tile of the last
// output through all the layers, and keeps the maps between them, with their halos, in shared
// memory.
//
// Persistent blocks load the next tile's input while they work on this one. On small maps, several
// blocks (ranks) share a tile and divide the filters, so that each fetches only a part of the
// weights. Where a later layer needs all channels, the ranks are a cluster, and write into each
// other's shared memory. chain/tiles/plan.cpp works out the constants.

#include "backends/cuda/chain/kernels/tiles_layers.cuh"

namespace besra::cuda {

/// Starts the copies of the maps from outside that are late, or of the others, as one group.
template <bool kIsLate, bool kAwaits = false>
__forceinline__ void load_maps(const MapAddresses& addresses, const Tile& tile) {
  if (!kIsPersistent || kAwaits || tile.exists) {
    for_each_constant<kLayerCount, kMapCount>([&](auto index) {
      if constexpr (kMaps[index.kIs].is_late == kIsLate) {
        Map<index.kIs>::template load<(kAwaits && index.kIs == kLayerCount)>(addresses, tile);
      }
    });
  }
  commit_copies();
}

/// Waits for what the layer reads, and refills the maps that all warps are then done with.
template <int kLayer>
__forceinline__ void await_maps(const MapAddresses& addresses, const Tile& tile, const Tile& next) {
  if constexpr (kLayer == 0) await_copies<kIsPersistent ? 0 : 1>();
  if constexpr (kLayer == kLateReader) await_copies<(kIsPersistent && kRefillLayer < kLayer)>();
  __syncthreads();
  if constexpr (kLayer > 0) {
    if constexpr (kMaps[kLayer - 1].is_exchanged) barrier_wait(Map<kLayer - 1>::barrier(), 0);
  }
  if constexpr (kIsPersistent && kLayer == 0) load_maps<true>(addresses, tile);
  if constexpr (kIsPersistent && kLayer == kRefillLayer) load_maps<false>(addresses, next);
}

/// The layers from `kFirst` on, with the weights that they keep in registers.
template <int kFirst>
struct Layers {
  __forceinline__ explicit Layers(const char* packed) : first(packed), rest(packed) {}
  __forceinline__ void prepare(const MapAddresses& addresses, const Tile& tile) {
    first.prepare(addresses, tile);
    rest.prepare(addresses, tile);
  }
  __forceinline__ void run(const MapAddresses& addresses, const Tile& tile, const Tile& next,
                           Watch& watch) {
    first.run(addresses, tile, watch, [&] { await_maps<kFirst>(addresses, tile, next); });
    rest.run(addresses, tile, next, watch);
  }

  Either<kLayers[kFirst].is_depthwise != 0, DepthwiseLayer<kFirst>, DenseLayer<kFirst>>::Type first;
  Layers<kFirst + 1> rest;
};

template <>
struct Layers<kLayerCount> {
  explicit Layers(const char* /*packed*/) {}
  void prepare(const MapAddresses&, const Tile&) const {}
  void run(const MapAddresses&, const Tile&, const Tile&, Watch&) const {}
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
  Layers<0> layers(packed);
  Tile tile(0, backwards);
  if constexpr (kPreparesEarly) layers.prepare(addresses, tile);
  if constexpr (kIsCluster) {
    __syncwarp();
    cluster_wait();
  }

  load_maps<false, true>(addresses, tile);
  release_dependents();
  if constexpr (!kIsPersistent) load_maps<true>(addresses, tile);
#pragma unroll 1
  for (unsigned turn = 1;; ++turn) {
    const Tile next(turn, backwards);
    Watch watch;
    layers.run(addresses, tile, next, watch);
    if (watch.is_alarmed()) alarms[tile.image / kBatchPerAlarm] = 1;
    if (!kIsPersistent || !next.exists) break;
    tile = next;
  }
}

}  // namespace besra::cuda
