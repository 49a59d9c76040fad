#pragma once

// The shape of one instance of kernels/mma.cu or kernels/wide.cu.

#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::conv {

struct Mma {
  int tile_height, tile_width;
  int fragments_m, fragments_n;   ///< Of each warp: 16 pixels and 8 filters each.
  int warps_m, warps_n, warps_k;  ///< Along the pixels, the filters and the channels (split-K).
  int ranks;                      ///< The blocks of a cluster, for split-K across blocks.
  int slice_units;                ///< What one warp takes of each pixel of a chunk.
  int stages;
  int keeps_weights;  ///< For all tiles: in registers, or in a wide kernel's shared memory.
  int workers;        ///< The blocks that share the tiles for one range of filters.
  int blocks_per_multiprocessor;  ///< Bounds the registers.
  int part_steps;                 ///< Between a wide kernel's barriers; 0 for the other kernel.
  int stacks_images;              ///< Tiles run from one image into the next.

  bool is_wide() const { return part_steps > 0; }
  int warps() const { return warps_m * warps_n * warps_k; }
  int slices() const { return warps_k * ranks; }
  int tile_filters() const { return warps_n * fragments_n * 8; }
};

/// One axis of the patch in shared memory, whose neighbouring places are `step` pixels apart.
struct PatchAxis {
  int step, stride, taps, dilation;
  int64_t extent(int outputs) const {
    return int64_t{outputs - 1} * stride + int64_t{taps - 1} * dilation + 1;
  }
};

/// How a layer's input is cut into units of 16 bytes.
struct Units {
  explicit Units(const Geometry& layer);

  bool paired;  ///< A unit is two neighbouring pixels of up to four channels.
  int in_pixel;
  int piece_bytes;  ///< The widest copy that the alignment allows.
  PatchAxis rows, columns;
};

/// The rows of the output that each image takes when they are stacked, with padding between them.
int stacked_rows(const Axis& rows);
/// The rows that tiles have to cover: of all the images if they are stacked, and else of one.
int64_t tiled_rows(const Geometry& layer, const Mma& mma);

/// What follows from the parameters.
struct MmaPlan {
  MmaPlan(const Geometry& layer, const Mma& mma);

  /// What the registers of one lane hold at most, besides addresses.
  int registers(const Mma& mma, const DeviceInfo& device) const;

  Units units;
  int64_t tiles;
  int64_t block_columns;  ///< The grid's width: ranks, ranges of filters and groups.
  int chunks;
  int depth_steps;  ///< Of one warp in one chunk.
  int run_fragments;
  int64_t patch_rows, patch_columns, phase_columns;
  int64_t pixel_bytes, row_bytes, patch_bytes;
  int load_pieces, load_columns, load_rows;
  int64_t load_passes;
  int64_t chunk_weight_bytes;
  int parts;  ///< In which the weights of a chunk come.
  int patch_stages;
  int residual_registers;
  bool fetches_early;  ///< Registers can be spared for the residual while a tile is multiplied.
  int partial_stride;
  int64_t weights_offset, partials_offset, shared_bytes;
};

std::vector<Candidate> mma_candidates(const Geometry& layer, const DeviceInfo& device);
std::vector<Candidate> wide_candidates(const Geometry& layer, const DeviceInfo& device);

}  // namespace besra::cuda::conv
