#include "backends/cuda/chain/tiles/form.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace besra::cuda::chain::tiles {
namespace {

bool is_supported(const ChainLayer& layer, const conv::Geometry& geometry) {
  constexpr int kMostTaps = 7;  // A window is unrolled.
  constexpr int64_t kMostPixels = int64_t{1} << 30;
  const Shape& shape = layer.problem.input_shape;
  return layer.kind == ChainLayer::kConv && layer.channels() > kStemPixelStride &&
         geometry.input.bytes <= 2 && !geometry.norm_epsilon &&
         (geometry.groups == 1 || geometry.is_depthwise()) &&
         std::max(geometry.y.taps, geometry.x.taps) <= kMostTaps &&
         std::max(shape[0] * shape[1] * shape[2], geometry.output_pixels()) < kMostPixels &&
         shape[0] % layer.problem.images == 0;
}

int units_of(int channels, int element_bytes) {
  return static_cast<int>(ceil_div(channels * element_bytes, 16));
}

MapForm map_of(const Shape& shape, const ConvOperand& operand, int channels) {
  const int bytes = static_cast<int>(size_of(operand.dtype));
  return {.y = {.extent = static_cast<int>(shape[1])},
          .x = {.extent = static_cast<int>(shape[2])},
          .element_bytes = bytes,
          .channels = channels,
          .units = units_of(channels, bytes),
          .pixel_stride = operand.pixel_stride};
}

/// Adds what the windows of `output` cover. False if two readers move over the map at other paces.
bool widen(Reach& map, const Reach& output, const conv::Axis& axis) {
  const int scale = output.scale * axis.stride;
  const int before = output.before * axis.stride + axis.pad;
  const int after = output.after * axis.stride + static_cast<int>(axis.span(0)) - axis.pad;
  if (map.scale == 0) map = {map.extent, scale, before, after};
  map.before = std::max(map.before, before);
  map.after = std::max(map.after, after);
  return map.scale == scale;
}

class FormFinder {
 public:
  explicit FormFinder(const ChainProblem& problem) : problem_(problem) {}

  std::optional<Form> find() && {
    for (const ChainLayer& layer : problem_.layers) {
      if (layer.kind != ChainLayer::kConv || !add_layer(layer)) return std::nullopt;
    }
    for (int index = 0; index < problem_.size(); ++index) {
      note_ends(problem_.layers[index].input, problem_.input_pieces(index));
      note_ends(problem_.layers[index].residual, problem_.residual_pieces(index));
    }
    for (int index = 0; index < problem_.size(); ++index) {
      if (!add_sources(index)) return std::nullopt;
    }
    if (!find_reaches() || overwrites_input()) return std::nullopt;
    choose_phases();
    form_.batch = static_cast<int>(problem_.layers[0].problem.input_shape[0]);
    form_.images = static_cast<int>(problem_.layers[0].problem.images);
    form_.traffic = problem_.traffic();
    reshape_if_pointwise();
    return std::move(form_);
  }

 private:
  bool add_layer(const ChainLayer& layer) {
    LayerForm own{conv::Geometry(layer.problem), layer.is_stored};
    const conv::Geometry& geometry = own.geometry;
    if (!is_supported(layer, geometry)) return false;
    if (geometry.output.bytes == 1 || (geometry.has_residual() && geometry.residual.bytes == 1) ||
        (own.is_depthwise() && geometry.is_quantized())) {
      own.granule = 16;
    }
    MapForm& map = form_.maps.emplace_back(
        map_of(layer.problem.output_shape(), layer.problem.output, layer.filters()));
    map.units = units_of(own.padded_filters(), map.element_bytes);
    form_.layers.push_back(std::move(own));
    return true;
  }

  void note_ends(const ChainView& view, const std::vector<ChainPiece>& pieces) {
    for (const ChainPiece& piece : pieces) {
      if (piece.layer != ChainPiece::kOutside) continue;
      ends_.emplace(view.buffer, view.first + piece.first);
      ends_.emplace(view.buffer, view.first + piece.first + piece.count);
    }
  }

  /// Of `count` channels from the operand's `first` on.
  std::optional<SourceForm> outside_source(int index, bool is_residual, int first, int count) {
    const ChainLayer& layer = problem_.layers[index];
    const ConvOperand& operand = is_residual ? layer.problem.residual : layer.problem.input;
    MapForm map = map_of(is_residual ? layer.problem.output_shape() : layer.problem.input_shape,
                         operand, count);
    if (!operand.aligned || operand.pixel_stride * map.element_bytes % 16 != 0 ||
        first * map.element_bytes % 16 != 0) {
      return std::nullopt;
    }
    map.view = is_residual ? layer.residual : layer.input;
    map.view.first += first;
    if (is_residual) map.upsampling = layer.problem.residual_upsampling;
    map.viewer = index;
    map.is_viewed_as_residual = is_residual;
    const auto known = std::ranges::find_if(form_.maps, [&](const MapForm& other) {
      return other.view == map.view && other.channels == count &&
             other.upsampling == map.upsampling;
    });
    const int number = static_cast<int>(known - form_.maps.begin());
    if (known == form_.maps.end()) form_.maps.push_back(map);
    return SourceForm{.map = number, .units = map.units, .first_channel = first, .channels = count};
  }

  SourceForm inside_source(const ChainPiece& piece, int first_channel) const {
    const int bytes = form_.maps[piece.layer].element_bytes;
    const int first_unit = piece.first * bytes / 16;
    return {.map = piece.layer,
            .first_unit = first_unit,
            .units = units_of(piece.first + piece.count, bytes) - first_unit,
            .first_channel = first_channel,
            .channels = piece.count,
            .skipped = piece.first % (16 / bytes)};
  }

  /// For an operand with a channel for each filter, which must lie in one map.
  std::optional<SourceForm> whole_source(int index, bool is_residual) {
    const auto pieces =
        is_residual ? problem_.residual_pieces(index) : problem_.input_pieces(index);
    const bool is_upsampled =
        is_residual && problem_.layers[index].problem.residual_upsampling != std::array{1, 1};
    if (pieces.size() != 1 || (is_upsampled && pieces[0].layer != ChainPiece::kOutside)) {
      return std::nullopt;
    }
    const std::optional<SourceForm> source =
        pieces[0].layer == ChainPiece::kOutside
            ? outside_source(index, is_residual, 0, pieces[0].count)
            : inside_source(pieces[0], 0);
    if (!source) return std::nullopt;
    MapForm& map = form_.maps[source->map];
    const int units = units_of(form_.layers[index].padded_filters(), map.element_bytes);
    if (source->skipped != 0 || source->first_unit + units > map.units) return std::nullopt;
    note_reader(map, index, source->channels == map.channels);
    return source;
  }

  static void note_reader(MapForm& map, int index, bool is_by_filter) {
    if (map.first_reader < 0) map.first_reader = index;
    map.last_reader = index;
    map.is_read_by_filter = map.is_read_by_filter && is_by_filter;
  }

  bool add_sources(int index) {
    LayerForm& layer = form_.layers[index];
    if (!layer.is_depthwise()) {
      if (!add_dense_sources(index)) return false;
    } else if (const auto source = whole_source(index, false)) {
      layer.sources = {*source};
    } else {
      return false;
    }
    if (layer.geometry.has_residual()) layer.residual = whole_source(index, true);
    return layer.residual.has_value() == layer.geometry.has_residual();
  }

  /// A piece from outside is cut where those of other layers end, so that they can share maps.
  bool add_dense_sources(int index) {
    LayerForm& layer = form_.layers[index];
    const ChainView& view = problem_.layers[index].input;
    int done = 0;
    for (const ChainPiece& piece : problem_.input_pieces(index)) {
      const int end = done + piece.count;
      if (piece.layer != ChainPiece::kOutside) {
        layer.sources.push_back(inside_source(piece, std::exchange(done, end)));
      }
      for (auto cut = ends_.upper_bound({view.buffer, view.first + done}); done < end; ++cut) {
        const int until = cut->second - view.first;
        if (until < end && until * layer.geometry.input.bytes % 16 != 0) continue;
        const auto source = outside_source(index, false, done, until - done);
        if (!source) return false;
        layer.sources.push_back(*source);
        done = until;
      }
    }
    for (const SourceForm& source : layer.sources) {
      MapForm& map = form_.maps[source.map];
      note_reader(map, index, false);
      if (map.main_reader < 0 ||
          form_.layers[map.main_reader].geometry.taps() < layer.geometry.taps()) {
        map.main_reader = index;
      }
    }
    return true;
  }

  bool find_reaches() {
    bool agree = true;
    const auto read = [&](MapForm& map, const MapForm& output, const conv::Axis& y,
                          const conv::Axis& x) {
      agree = agree && widen(map.y, output.y, y) && widen(map.x, output.x, x);
    };
    for (int index = form_.size() - 1; index >= 0; --index) {
      const LayerForm& layer = form_.layers[index];
      MapForm& output = form_.maps[index];
      for (Reach* reach : {&output.y, &output.x}) {
        if (!layer.is_stored && reach->scale != 0) continue;
        *reach = {reach->extent, std::max(reach->scale, 1), std::max(reach->before, 0),
                  std::max(reach->after, 0)};
      }
      const conv::Axis &y = layer.geometry.y, &x = layer.geometry.x;
      const auto pads = [](const conv::Axis& axis) {
        return axis.pad > 0 || axis.span(axis.output) > axis.input;
      };
      for (const SourceForm& source : layer.sources) {
        MapForm& map = form_.maps[source.map];
        read(map, output, y, x);
        map.is_padding = map.is_padding || pads(y) || pads(x);
      }
      if (layer.residual) read(form_.maps[layer.residual->map], output, {}, {});
    }
    return agree;
  }

  /// Then one tile could read the halo that another has just replaced.
  bool overwrites_input() const {
    return std::ranges::any_of(problem_.layers, [&](const ChainLayer& layer) {
      return layer.is_stored && std::ranges::any_of(form_.maps, [&](const MapForm& map) {
               return map.view.buffer == layer.output.buffer &&
                      map.view.first < layer.output.first + layer.filters() &&
                      layer.output.first < map.view.first + map.channels;
             });
    });
  }

  /// A stride of 2 gets two phases, unless another reader's taps would then lie unevenly.
  void choose_phases() {
    for (const bool forbids : {false, true}) {
      for (const LayerForm& layer : form_.layers) {
        const conv::Axis& x = layer.geometry.x;
        const bool is_even = x.stride % 2 == 0;
        if (forbids ? is_even || x.taps == 1 : !is_even) continue;
        for (const SourceForm& source : layer.sources) {
          form_.maps[source.map].phases = forbids ? 1 : 2;
        }
      }
    }
  }

  /// Without windows, an image's pixels may as well be rows as wide as a fragment.
  void reshape_if_pointwise() {
    constexpr int kWidth = 16;
    const int pixels = form_.layers[0].geometry.image_pixels;
    const auto is_pointwise = [](const LayerForm& layer) { return layer.geometry.is_pointwise; };
    const auto is_plain = [](const ChainLayer& layer) { return layer.problem.has_plain_pixels(); };
    if (pixels % kWidth != 0 || !std::ranges::all_of(form_.layers, is_pointwise) ||
        !std::ranges::all_of(problem_.layers, is_plain)) {
      return;
    }
    form_.batch = form_.images;
    for (MapForm& map : form_.maps) {
      map.y.extent = pixels / kWidth;
      map.x.extent = kWidth;
    }
  }

  const ChainProblem& problem_;
  Form form_;
  std::set<std::pair<int, int>> ends_;  ///< Of the pieces from outside: a buffer and a channel.
};

}  // namespace

int Form::tiles_along(Reach MapForm::* axis, int tile) const {
  int64_t tiles = 1;
  for (int index = 0; index < size(); ++index) {
    const Reach& reach = maps[index].*axis;
    if (!layers[index].is_stored) continue;
    tiles = std::max(tiles, ceil_div(reach.extent, int64_t{reach.scale} * tile));
  }
  return static_cast<int>(tiles);
}

Work Form::work() const {
  Work work{.bytes = traffic, .element_bytes = layers[0].geometry.input.bytes};
  for (const LayerForm& layer : layers) {
    const conv::Geometry& geometry = layer.geometry;
    work.products += static_cast<double>(geometry.output_pixels()) * layer.filters() *
                     geometry.channels * geometry.taps();
  }
  return work;
}

std::optional<Form> form_of(const ChainProblem& problem) { return FormFinder(problem).find(); }

}  // namespace besra::cuda::chain::tiles
