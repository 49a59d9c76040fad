#pragma once

// The shape of one instance of kernels/wgmma.cu.

#include "backends/cuda/conv/launchers/family.hpp"
#include "backends/cuda/driver/api.hpp"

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

  // A kernel that does more than the one layer calls these again.
  void place_in_shared(const Wgmma& wgmma, int64_t weight_bytes, int constant_bytes);
  /// `widest` is the most filters of any multiplication.
  void share_registers(const Geometry& layer, const Wgmma& wgmma, int needed, int widest);

  int64_t tiles;
  int filter_tiles;
  int slabs, parts;  ///< Of a tile.
  int patch_rows, patch_columns, phases;
  int block_pixels;  ///< What one block takes of a slab.
  int block_bytes, slab_bytes, part_bytes;
  int stage_bytes;  ///< Of the weights.
  int64_t tile_weight_bytes;
  bool resident;  ///< All the weights stay in shared memory.
  int64_t weights_offset, bias_offset, barriers_offset, shared_bytes;

  int threads;
  /// Above 0 if the consumers need registers that the producers give up.
  int consumer_registers;
  int producer_registers;
  bool has_enough_registers;
};

/// Appends 32 bytes for each of `rows` filters, from bits_at(row, the number of a pair of bytes).
/// They are in the swizzle for that width, which swaps the halves of the last four rows in eight.
template <class BitsAt>
void pack_wgmma_step(std::vector<std::uint16_t>& packed, int rows, const BitsAt& bits_at) {
  for (int row = 0; row < rows; ++row) {
    for (int index = 0; index < 16; ++index) packed.push_back(bits_at(row, index ^ (row & 4) * 2));
  }
}

/// A function that does d += a b for 64 pixels, 32 bytes of each and `filters` filters. `a` is in
/// registers if `holds_a`. An asm statement must list each accumulator, which no template can do.
/// Unless it `adds`, it does d = a b.
std::string wgmma_code(std::string_view name, int filters, bool is_quantized, bool holds_a,
                       bool adds = true);

// What kernels/wgmma_loop.cuh needs. `run` is as for filter_of_column().
std::vector<std::uint16_t> pack_wgmma_weights(const Geometry& layer, const Wgmma& wgmma,
                                              const Weights& weights, int run);
Specialization wgmma_source(const Geometry& layer, const Wgmma& wgmma, const WgmmaPlan& plan);
CUtensorMap map_wgmma_input(const Geometry& layer, const Wgmma& wgmma, Address address);

/// On a device that has the instruction.
bool wgmma_can_run(const Geometry& layer);
std::vector<Candidate> wgmma_candidates(const Geometry& layer, const DeviceInfo& device);

}  // namespace besra::cuda::conv
