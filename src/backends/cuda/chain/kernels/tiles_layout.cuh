#pragma once

// Where the `tiles` kernel keeps things. The host works these out, and writes them into the source
// as kMaps, kSources and kLayers. A unit is 16 bytes of one pixel's channels.

namespace besra::cuda {

/// The part of a map's rows or columns that a block holds: for the tile number t, `length` of them
/// from t * step + first on. The tile owns the `step` from t * step on, and the rest is halo.
struct TileAxis {
  int extent, step, first, length;
};

/// A layer's output, or channels from outside. In shared memory it is [rows, units, columns], so
/// that eight neighbouring pixels of a unit are one conflict-free row of ldmatrix.
struct TileMap {
  TileAxis y, x;
  int element_bytes, channels;
  int pixel_stride;  ///< In global memory, in elements.
  /// A residual is upsampled as it is loaded, and `y` and `x` are those of the result.
  int upsampling_y, upsampling_x;
  int units;         ///< That a block holds.
  int is_sliced;     ///< A block holds only the channels of its rank.
  int is_exchanged;  ///< Each rank computes some channels, and sends them to the whole cluster.
  int is_padding;    ///< Its pixels outside the image must be zeros.
  int is_late;       ///< It stays in registers while the first layer runs.
  int phases;        ///< Columns this far apart lie side by side, for a reader with that stride.
  int unit_bytes, row_bytes;
  int offset, size;  ///< In shared memory. A map that no layer reads takes none.
};

/// The part of a map that a layer reads.
struct TileSource {
  int map, first_unit, units;
  int top, left;   ///< Where the layer's first window starts, among the pixels that are held.
  int first_step;  ///< Among those of a warp.
};

enum TileWeightPlace {
  kInSharedMemory,
  kInRegisters,
  kInGlobalMemory,
  kForWgmma,  ///< In shared memory, where Hopper's wgmma reads them for four warps at once.
};

/// A layer's pixels are cut into strips, each one column wide. A task is 16 strips, which make an
/// A fragment of each of their rows, times a group of filters and a slice of the depth.
struct TileLayer {
  int first_source, sources;  ///< The residual, if there is one, follows these.
  int is_depthwise, is_stored;
  int is_split;  ///< The ranks divide its filters. Otherwise each computes all of them.
  int filters;   ///< Of a block, padded to whole units.
  int strip_rows;
  int fragments;        ///< Of eight filters each, in a group.
  int run_fragments;    ///< Whose columns are neighbouring channels in a lane.
  int slices;           ///< For split-K among warps.
  int accumulators;     ///< Sets of them, which take the steps in turn to hide the latency.
  int steps;            ///< Of a task, each two units deep.
  int weight_place;     ///< A TileWeightPlace.
  int columns_at_once;  ///< Of the windows, for wgmma.
  /// Both count from the start of the rank's packed constants, which start shared memory too.
  int constants_offset, weights_offset;
  int partials_offset;
};

}  // namespace besra::cuda
