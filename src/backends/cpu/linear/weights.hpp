#pragma once

#include "backends/cpu/kernels/filters.hpp"
#include "backends/cpu/linear/layout.hpp"
#include "backends/cpu/step.hpp"

namespace besra::cpu {

/// A linear layer's filters, each scaled to a mean magnitude of 1. A tile is those of one panel and
/// one slice, as a packed block for each quadrant.
class LinearWeights {
 public:
  using Part = LinearLayout::Part;

  /// Unless it `keeps_tiles`, it holds on to the graph's weights, and packs a tile for each use.
  LinearWeights(const StepContext& context, const Node& conv, LinearLayout layout,
                bool keeps_tiles);

  const LinearLayout& layout() const { return layout_; }
  const float* scales() const { return packed_.get(); }
  const float* biases() const { return packed_.get() + layout_.padded_filters(); }
  /// For Winograd's inner product.
  const float* column_offsets(const Part& panel, int64_t slice, int64_t term) const {
    return packed_.get() + offsets_start(panel, slice) + term * panel.half;
  }

  /// What tile() needs for its buffer.
  int64_t buffer_floats() const;
  const float* tile(const Part& panel, const Part& slice, float* buffer) const;
  int64_t quadrant_start(const Part& panel, const Part& slice, const Quadrant& quadrant) const {
    return (quadrant.row * layout_.halves() + quadrant.column) * slice.half * panel.half;
  }
  /// The memory that a tile comes from.
  Prefetch source_of(const Part& panel, const Part& slice) const;

 private:
  // The packed numbers are the scales, the biases, the multipliers, the offsets and the tiles.
  int64_t multipliers_start() const { return 2 * layout_.padded_filters(); }
  int64_t offsets_start(const Part& panel, int64_t slice) const;
  int64_t tiles_start() const;
  int64_t tile_start(const Part& panel, const Part& slice) const;
  int64_t tile_floats(const Part& panel, const Part& slice) const;

  void pack_panel(const LinearKernels& kernels, const Part& panel, bool keeps_tiles,
                  float* packed) const;
  void pack_tile(const float* packed, const Part& panel, const Part& slice, float* out) const;
  void find_column_offsets(const float* tile, const Part& panel, const Part& slice,
                           float* out) const;

  LinearLayout layout_;
  PackFilters pack_filters_;
  Tensor source_;  ///< Empty once the tiles are kept.
  std::shared_ptr<const float> packed_;
};

}  // namespace besra::cpu
