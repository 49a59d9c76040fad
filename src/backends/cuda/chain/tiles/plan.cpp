#include "backends/cuda/chain/tiles/plan.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::chain::tiles {
namespace {

constexpr std::size_t kTilingInts = sizeof(Tiling) / sizeof(int);
constexpr std::size_t kMappingInts = sizeof(Mapping) / sizeof(int);

int padded(int64_t bytes) { return static_cast<int>(round_up(bytes, 128)); }

TileAxis axis_of(const Reach& reach, int tile) {
  return {reach.extent, reach.scale * tile, -reach.before, reach.length(tile)};
}

/// Room for values that each live from the start of one layer to the end of another.
class SharedMemory {
 public:
  explicit SharedMemory(int start) : start_(start), end_(start) {}

  int take(int bytes, int first_layer, int last_layer) {
    int offset = start_;
    for (const Range& range : ranges_) {
      const bool meets = range.first_layer <= last_layer && first_layer <= range.last_layer;
      if (meets && range.offset < offset + bytes) offset = std::max(offset, range.end);
    }
    ranges_.insert(std::ranges::upper_bound(ranges_, offset, {}, &Range::offset),
                   {offset, offset + bytes, first_layer, last_layer});
    end_ = std::max(end_, offset + bytes);
    return offset;
  }
  int end() const { return end_; }

 private:
  struct Range {
    int offset, end, first_layer, last_layer;
  };
  std::vector<Range> ranges_;  ///< By their offsets.
  int start_, end_;
};

/// Pads the map against bank conflicts. The lanes that write 128 bytes have `spread` units of each
/// of some neighbouring pixels. Those that read have eight strips, which may run from the end of a
/// row of strips into the next.
void pad_map(TileMap& map, int spread, int reader_rows, int reader_width) {
  int pitch = static_cast<int>(round_up(map.x.length, map.phases));
  while (spread > 1 && pitch % (16 / spread) != 8 / spread) ++pitch;
  int row = pitch * map.units;
  for (int padding = 0; padding < 8; ++padding) {
    if ((row + padding) * reader_rows % 8 != reader_width % 8 && reader_width % 8 != 0) continue;
    row += padding;
    break;
  }
  map.unit_bytes = 16 * pitch;
  map.row_bytes = 16 * row;
  map.size = padded(int64_t{map.row_bytes} * map.y.length);
}

TileMap plan_map(const Form& form, const Tactic& tactic, int index) {
  const Tiling& tiling = tactic.tiling;
  const MapForm& own = form.maps[index];
  TileMap map{};
  map.y = axis_of(own.y, tiling.height);
  map.x = axis_of(own.x, tiling.width);
  map.element_bytes = own.element_bytes;
  map.channels = own.channels;
  map.pixel_stride = static_cast<int>(own.pixel_stride);
  map.upsampling_y = own.upsampling[0];
  map.upsampling_x = own.upsampling[1];
  map.is_sliced = is_sliced(form, tiling, index);
  map.units = map.is_sliced != 0 ? own.units / tiling.ranks : own.units;
  map.is_exchanged = is_exchanged(form, tiling, index);
  map.is_padding = own.is_padding;
  map.is_late = is_late(form, tiling, index);
  map.phases = own.phases;
  if (own.first_reader < 0) return map;

  int spread = map.units > 4 && own.main_reader >= 0 ? 8 : std::gcd(map.units, 4);
  if (index < form.size()) {
    const LayerForm& writer = form.layers[index];
    const int fragments = tactic.layers[index].fragments;
    spread = (writer.is_depthwise() ? fragments : run_fragments(writer, fragments)) *
             own.element_bytes / 2;
  }
  const int reader = own.main_reader >= 0 ? own.main_reader : own.first_reader;
  pad_map(map, spread, tactic.layers[reader].strip_rows * form.layers[reader].geometry.y.stride,
          form.maps[reader].x.length(tiling.width));
  return map;
}

void add_layer(Plan& plan, const Form& form, const Tactic& tactic, int index) {
  const LayerForm& own = form.layers[index];
  const Mapping& mapping = tactic.layers[index];
  TileLayer& layer = plan.layers.emplace_back();
  layer.first_source = static_cast<int>(plan.sources.size());
  layer.sources = static_cast<int>(own.sources.size());
  layer.is_depthwise = own.is_depthwise();
  layer.is_stored = own.is_stored;
  layer.is_split = tactic.tiling.splits(index);
  layer.filters = block_filters(form, tactic.tiling, index);
  layer.strip_rows = mapping.strip_rows;
  layer.fragments = mapping.fragments;
  layer.run_fragments = run_fragments(own, mapping.fragments);
  layer.slices = mapping.slices;
  layer.weight_place = mapping.weight_place;
  layer.columns_at_once = columns_at_once(own, mapping.strip_rows);

  const TileMap& output = plan.maps[index];
  const auto add_source = [&](const SourceForm& source, const conv::Axis& y, const conv::Axis& x) {
    const TileMap& map = plan.maps[source.map];
    plan.sources.push_back({source.map, source.first_unit, source.units,
                            output.y.first * y.stride - y.pad - map.y.first,
                            output.x.first * x.stride - x.pad - map.x.first, layer.steps});
  };
  for (const SourceForm& source : own.sources) {
    add_source(source, own.geometry.y, own.geometry.x);
    layer.steps += window_columns(own, source, mapping.slices) * own.geometry.y.taps;
  }
  if (own.residual) add_source(*own.residual, {}, {});
  layer.accumulators = accumulator_sets(mapping, layer.steps, plan.is_persistent);
}

bool has_resident_weights(const TileLayer& layer) {
  return layer.weight_place == kInSharedMemory || layer.weight_place == kForWgmma;
}

void place_constants(Plan& plan, const Form& form) {
  const auto take = [&](int64_t bytes) {
    return std::exchange(plan.rank_bytes, plan.rank_bytes + padded(bytes));
  };
  for (int index = 0; index < form.size(); ++index) {
    TileLayer& layer = plan.layers[index];
    const LayerForm& own = form.layers[index];
    layer.constants_offset = take(int64_t{4} * own.geometry.filter_constants() * layer.filters);
    if (!has_resident_weights(layer)) continue;
    layer.weights_offset = take(weight_bytes(own, layer.filters));
  }
  plan.resident_bytes = plan.rank_bytes;
  for (int index = 0; index < form.size(); ++index) {
    TileLayer& layer = plan.layers[index];
    if (has_resident_weights(layer)) continue;
    layer.weights_offset = take(weight_bytes(form.layers[index], layer.filters));
  }
}

void place_maps(Plan& plan, const Form& form) {
  plan.barriers_offset = plan.resident_bytes;
  SharedMemory memory(plan.barriers_offset + padded(8 * int64_t{form.size()}));
  for (int index = form.size(); index < std::ssize(plan.maps); ++index) {
    plan.maps[index].offset = memory.take(plan.maps[index].size, 0, form.maps[index].last_reader);
  }
  // Another block may send its part of a map while this one is still some layers behind.
  int settled = 0;
  for (int index = 0; index < form.size(); ++index) {
    TileMap& map = plan.maps[index];
    TileLayer& layer = plan.layers[index];
    if (map.size > 0) {
      map.offset = memory.take(map.size, map.is_exchanged != 0 ? settled : index,
                               form.maps[index].last_reader);
    }
    if (map.is_exchanged != 0) settled = index;
    if (layer.slices == 1) continue;
    const int64_t strips = round_up(ceil_div(map.y.length, layer.strip_rows) * map.x.length, 16);
    layer.partials_offset = memory.take(
        padded(4 * strips * layer.strip_rows * layer.filters * layer.slices), index, index);
  }
  plan.shared_bytes = memory.end();
}

}  // namespace

ConvTactic to_parameters(const Tactic& tactic) {
  ConvTactic result{ConvTactic::kTiles, conv::to_list(tactic.tiling)};
  for (const Mapping& mapping : tactic.layers) {
    std::ranges::copy(conv::to_list(mapping), std::back_inserter(result.parameters));
  }
  return result;
}

Tactic from_parameters(const Form& form, const ConvTactic& tactic) {
  require(tactic.parameters.size() == kTilingInts + kMappingInts * form.layers.size(),
          ErrorCode::kInternal, "no such tactic as {}", to_string(tactic));
  auto next = tactic.parameters.begin();
  const auto take = [&](std::ptrdiff_t count) {
    next += count;
    return ConvTactic{tactic.family, {next - count, next}};
  };
  Tactic result{conv::parameters_of<Tiling>(take(kTilingInts))};
  while (next != tactic.parameters.end()) {
    result.layers.push_back(conv::parameters_of<Mapping>(take(kMappingInts)));
  }
  return result;
}

int64_t count_tiles(const Form& form, const Tiling& tiling) {
  return int64_t{form.batch} * form.tiles_along(&MapForm::y, tiling.height) *
         form.tiles_along(&MapForm::x, tiling.width);
}

int block_filters(const Form& form, const Tiling& tiling, int layer) {
  return form.layers[layer].padded_filters() / (tiling.splits(layer) ? tiling.ranks : 1);
}

bool is_sliced(const Form& form, const Tiling& tiling, int map) {
  const MapForm& own = form.maps[map];
  return own.is_read_by_filter && tiling.splits(map < form.size() ? map : own.first_reader);
}

bool is_exchanged(const Form& form, const Tiling& tiling, int map) {
  return map < form.size() && tiling.splits(map) && !form.maps[map].is_read_by_filter;
}

bool is_cluster(const Form& form, const Tiling& tiling) {
  for (int map = 0; map < form.size(); ++map) {
    if (is_exchanged(form, tiling, map)) return true;
  }
  return false;
}

bool prepares_early(const Form& form, const Tiling& tiling) {
  return tiling.workers == count_tiles(form, tiling) &&
         conv::register_limit(tiling.warps, tiling.blocks_per_multiprocessor) >= 128;
}

int input_registers(const Form& form, const Tiling& tiling, int map) {
  const int rows = form.maps[map].y.length(tiling.height);
  const int64_t row_units = held_bytes(form, tiling, map) / 16 / rows;
  const int threads = 32 * tiling.warps;
  return 4 * static_cast<int>(row_units <= threads ? ceil_div(rows, threads / row_units)
                                                   : rows * ceil_div(row_units, threads));
}

bool is_late(const Form& form, const Tiling& tiling, int map) {
  constexpr int kMostRegisters = 32;
  return map >= form.size() && form.maps[map].first_reader > 0 && prepares_early(form, tiling) &&
         input_registers(form, tiling, map) <= kMostRegisters;
}

int64_t held_bytes(const Form& form, const Tiling& tiling, int map) {
  const MapForm& own = form.maps[map];
  if (own.first_reader < 0) return 0;
  return int64_t{16} * own.y.length(tiling.height) * own.x.length(tiling.width) *
         (is_sliced(form, tiling, map) ? own.units / tiling.ranks : own.units);
}

int window_columns(const LayerForm& layer, const SourceForm& source, int slices) {
  const int width = layer.geometry.x.taps;
  return source.units / (2 * slices) * width + source.units % 2 * ((width + 1) / 2);
}

int window_columns(const LayerForm& layer, int slices) {
  int columns = 0;
  for (const SourceForm& source : layer.sources) columns += window_columns(layer, source, slices);
  return columns;
}

int64_t weight_bytes(const LayerForm& layer, int filters) {
  if (layer.is_depthwise()) return int64_t{4} * filters * layer.geometry.taps();
  return int64_t{32} * filters * window_columns(layer, 1) * layer.geometry.y.taps;
}

int run_fragments(const LayerForm& layer, int fragments) {
  const conv::Geometry& geometry = layer.geometry;
  const bool has_floats = geometry.output.bytes == 4 || geometry.residual.bytes == 4;
  return std::gcd(fragments, has_floats ? 2 : 4);
}

int input_rows(const LayerForm& layer, int strip_rows) {
  const conv::Axis& y = layer.geometry.y;
  return std::min(static_cast<int>(y.span(strip_rows)), strip_rows * y.taps);
}

int columns_at_once(const LayerForm& layer, int strip_rows) {
  constexpr int kFragments = 6;
  return std::max(1, kFragments / input_rows(layer, strip_rows));
}

int accumulator_sets(const Mapping& mapping, int steps, bool is_persistent) {
  const int fragments = mapping.strip_rows * mapping.fragments;
  if (is_persistent || mapping.uses_wgmma() || steps < 8 || fragments > 4) return 1;
  return fragments > 2 ? 2 : 3;
}

Plan::Plan(const Form& form, const Tactic& tactic)
    : is_persistent(tactic.tiling.workers < count_tiles(form, tactic.tiling)) {
  for (int index = 0; index < std::ssize(form.maps); ++index) {
    maps.push_back(plan_map(form, tactic, index));
  }
  for (int index = 0; index < form.size(); ++index) add_layer(*this, form, tactic, index);
  place_constants(*this, form);
  place_maps(*this, form);
}

}  // namespace besra::cuda::chain::tiles
