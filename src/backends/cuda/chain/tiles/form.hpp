#pragma once

// What the `tiles` family needs to know of a chain, whatever the tactic: which maps there are, who
// reads which channels of them, and how far their halos reach.

#include <optional>

#include "backends/cuda/chain/chain.hpp"
#include "backends/cuda/conv/launchers/geometry.hpp"

namespace besra::cuda::chain::tiles {

/// A tile of n pixels of the last output owns n * scale of this map, and needs `before` and `after`
/// more. Either may be negative.
struct Reach {
  int extent = 0;
  int scale = 0;
  int before = 0, after = 0;

  int length(int tile) const { return before + tile * scale + after; }
};

struct MapForm {
  Reach y{}, x{};
  int element_bytes = 0;
  int channels = 0;
  int units = 0;  ///< Of 16 bytes, which hold the channels.
  int64_t pixel_stride = 0;
  std::array<int, 2> upsampling{1, 1};
  int first_reader = -1, last_reader = -1;  ///< -1 if no layer reads it.
  int main_reader = -1;                     ///< The dense layer with the most taps.
  /// Its readers need only the channel that has their filter's number.
  bool is_read_by_filter = true;
  bool is_padding = false;
  int phases = 1;
  /// For a map from outside: its channels, as some layer's input or residual names them.
  ChainView view{};
  int viewer = 0;
  bool is_viewed_as_residual = false;
};

/// Neighbouring channels of a layer's operand that lie in one map.
struct SourceForm {
  int map = 0;
  int first_unit = 0, units = 0;
  int first_channel = 0, channels = 0;  ///< Among the operand's.
  int skipped = 0;                      ///< The first unit's channels that come before them.
};

struct LayerForm {
  conv::Geometry geometry;
  bool is_stored = false;
  int granule = 8;  ///< So many filters make whole units in each map that is indexed by filter.
  std::vector<SourceForm> sources{};
  std::optional<SourceForm> residual{};

  bool is_depthwise() const { return geometry.is_depthwise(); }
  int filters() const { return geometry.groups * geometry.filters; }
  int padded_filters() const { return static_cast<int>(round_up(filters(), granule)); }
};

struct Form {
  int batch = 1;
  int images = 1;
  std::vector<LayerForm> layers;
  /// The layers' outputs, then the maps from outside, of which the first layer reads the first.
  std::vector<MapForm> maps;
  double traffic = 0;

  int size() const { return static_cast<int>(layers.size()); }
  const MapForm& last() const { return maps[layers.size() - 1]; }
  /// So many cover every map that is stored.
  int tiles_along(Reach MapForm::* axis, int tile) const;
  Work work() const;
};

/// None if the kernel cannot run the chain.
std::optional<Form> form_of(const ChainProblem& problem);

}  // namespace besra::cuda::chain::tiles
