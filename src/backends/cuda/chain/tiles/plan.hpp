#pragma once

// A tactic of the `tiles` family, and the layout that follows from it.

#include "backends/cuda/chain/kernels/tiles_layout.cuh"
#include "backends/cuda/chain/tiles/form.hpp"

namespace besra::cuda::chain::tiles {

/// The first parameters of a tactic.
struct Tiling {
  int height = 1, width = 1;  ///< Of a tile of the last output.
  int ranks = 1;              ///< The blocks that share a tile.
  int first_split = 0;        ///< They divide the filters of the layers from this one on.
  int warps = 4;
  int blocks_per_multiprocessor = 1;
  int workers = 1;  ///< Sets of ranks, which take the tiles in turn.
  /// A persistent block loads the next tile's input into registers, and not just into the L2 cache.
  int holds_next_input = 0;

  bool splits(int layer) const { return ranks > 1 && layer >= first_split; }
};

/// Those that follow for each layer: see TileLayer.
struct Mapping {
  int strip_rows = 1;
  int fragments = 1;
  int slices = 1;
  int weight_place = kInSharedMemory;

  bool uses_wgmma() const { return weight_place == kForWgmma; }
};

struct Tactic {
  Tiling tiling;
  std::vector<Mapping> layers{};
};

ConvTactic to_parameters(const Tactic& tactic);
Tactic from_parameters(const Form& form, const ConvTactic& tactic);

int64_t count_tiles(const Form& form, const Tiling& tiling);
int block_filters(const Form& form, const Tiling& tiling, int layer);
bool is_sliced(const Form& form, const Tiling& tiling, int map);
bool is_exchanged(const Form& form, const Tiling& tiling, int map);
bool is_cluster(const Form& form, const Tiling& tiling);
/// Whether the addresses of all layers are worked out before the inputs are waited for.
bool prepares_early(const Form& form, const Tiling& tiling);
/// Those that a map from outside passes through.
int input_registers(const Form& form, const Tiling& tiling, int map);
bool is_late(const Form& form, const Tiling& tiling, int map);
/// Without padding.
int64_t held_bytes(const Form& form, const Tiling& tiling, int map);

/// The columns of windows, each two units deep, that a warp multiplies for the source.
int window_columns(const LayerForm& layer, const SourceForm& source, int slices);
int window_columns(const LayerForm& layer, int slices);
/// Of a block.
int64_t weight_bytes(const LayerForm& layer, int filters);
int run_fragments(const LayerForm& layer, int fragments);
/// Those that a column of a strip's windows covers.
int input_rows(const LayerForm& layer, int strip_rows);
int columns_at_once(const LayerForm& layer, int strip_rows);
int accumulator_sets(const Mapping& mapping, int steps, bool is_persistent);

struct Plan {
  Plan(const Form& form, const Tactic& tactic);

  std::vector<TileMap> maps;
  std::vector<TileSource> sources;
  std::vector<TileLayer> layers;
  bool is_persistent = false;
  int resident_bytes = 0;  ///< The start of a rank's constants, which goes to shared memory.
  int rank_bytes = 0;
  int barriers_offset = 0;
  int shared_bytes = 0;
};

}  // namespace besra::cuda::chain::tiles
