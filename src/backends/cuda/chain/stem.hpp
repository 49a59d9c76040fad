#pragma once

// The host's side of kernels/stem.cu.

#include "backends/cuda/chain/stem_layers.hpp"

namespace besra::cuda::chain {

struct Stem {
  int tile_height;  ///< In the second layer's outputs.
  int tile_width;
  int warps;            ///< Of each worker.
  int first_fragments;  ///< Of 16 pixels, which a warp takes at once.
  int second_fragments;
  int uses_wgmma;
  int blocks;   ///< At most one for each multiprocessor.
  int workers;  ///< In each block.
};

/// What follows from a tactic.
struct StemPlan {
  struct Layer {
    int fragments = 0;  ///< Of 8 filters; an even number.
    int steps = 0;      ///< Of 32 bytes of depth; none for a pool.
    int words = 0;      ///< That a lane has of each output pixel.
    bool holds_weights = false;
    bool uses_wgmma = false;
    int weights_offset = 0;
    int constants_offset = 0;
  };

  StemPlan(const StemLayers& chain, const Stem& stem);

  int shared_bytes(int workers) const { return patch_offset + workers * worker_bytes; }

  std::array<Layer, 3> layers{};
  int64_t tiles;
  int map_rows, map_columns;  ///< Of the first layer's outputs, for one tile.
  int map_words = 0;          ///< That a lane keeps of each.
  int map_gap_bytes = 0;
  int map_row_bytes = 0;
  int pixel_halves;  ///< In the patch: the channels, and one more if words would else be split.
  int patch_shift;   ///< The pixels that a patch has before the first window, for alignment.
  int window_lead;   ///< Likewise the halves in a window's first word: 0 or 1.
  int window_words;  ///< In each of its rows.
  int patch_rows, patch_quads, patch_row_bytes;
  int table_offset = 0;  ///< Before it lie the packed constants.
  int table_pixels = 0;
  int patch_offset;  ///< From here on, each worker has a patch and a map.
  int patch_bytes, worker_bytes;
};

std::vector<Candidate> stem_candidates(const ChainProblem& problem, const DeviceInfo& device);

}  // namespace besra::cuda::chain
