#pragma once

// The shape of one instance of kernels/wgmma.cu.

#include "backends/cuda/conv/family.hpp"

namespace besra::cuda::conv {

struct Wgmma {
  int patches;  ///< Whether each input pixel is loaded once for all taps.
  int tile_filters;
  int warpgroup_blocks;     ///< Of 64 pixels, in each warpgroup.
  int consumer_warpgroups;  ///< The warpgroups that share a tile.
  int consumers;            ///< More than one run in ping-pong.
  int chunk_bytes;          ///< What one stage of input, a slab, holds of each pixel.
  int part_taps;            ///< The taps in one stage of weights, a part.
  int input_stages;
  int weight_stages;
  int workers;                    ///< The blocks that share the tiles for one range of filters.
  int blocks_per_multiprocessor;  ///< Bounds the registers.
  int multicasts;                 ///< Whether clusters of two blocks fetch the input once for both.

  int tile_blocks() const { return warpgroup_blocks * consumer_warpgroups; }
  int warpgroups() const { return consumer_warpgroups * consumers; }
};

/// What follows from the parameters.
struct WgmmaPlan {
  WgmmaPlan(const Geometry& layer, const Wgmma& wgmma);

  int64_t tiles;
  int filter_tiles;
  int slabs, parts;  ///< Of a tile.
  int patch_rows, patch_columns, phases;
  int block_pixels;  ///< What one block takes of a slab.
  int block_bytes, slab_bytes, part_bytes;
  int64_t tile_weight_bytes;
  bool resident;
  int64_t weights_offset, bias_offset, barriers_offset, shared_bytes;

  int threads;
  /// Above 0 if the consumers need registers that the producers give up.
  int consumer_registers;
  int producer_registers;
  bool has_enough_registers;
};

std::vector<Candidate> wgmma_candidates(const Geometry& layer, const DeviceInfo& device);

}  // namespace besra::cuda::conv
