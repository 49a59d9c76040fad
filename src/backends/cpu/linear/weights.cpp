#include "backends/cpu/linear/weights.hpp"

namespace besra::cpu {

LinearWeights::LinearWeights(const StepContext& context, const Node& conv, LinearLayout layout,
                             bool keeps_tiles)
    : layout_(std::move(layout)),
      pack_filters_(filter_packing_kernel(context.machine.isa)),
      source_(context.graph.constant(conv.inputs[1])) {
  const LinearKernels& kernels = context.machine.linear;
  const Tensor& bias = context.graph.constant(conv.inputs[2]);
  const int64_t tiles = keeps_tiles ? layout_.padded_filters() * layout_.padded_channels() : 0;
  packed_ = context.weights.find_or_pack(
      fmt::format("{} linear {} {} {}", name_of(context.machine.isa), layout_.halves(),
                  kernels.pairs, keeps_tiles),
      std::array{source_, bias}, tiles_start() + tiles, [&](float* packed) {
        std::ranges::copy(bias.values<float>(), packed + layout_.padded_filters());
        context.pool.parallel_for(std::ssize(layout_.panels()), [&](int64_t index, int) {
          pack_panel(kernels, layout_.panels()[index], keeps_tiles, packed);
        });
      });
  if (keeps_tiles) source_ = {};
}

int64_t LinearWeights::buffer_floats() const {
  return source_ ? tile_floats(layout_.panels().front(), layout_.slices().front()) : 0;
}

const float* LinearWeights::tile(const Part& panel, const Part& slice, float* buffer) const {
  if (!source_) return packed_.get() + tile_start(panel, slice);
  pack_tile(packed_.get(), panel, slice, buffer);
  return buffer;
}

Prefetch LinearWeights::source_of(const Part& panel, const Part& slice) const {
  if (!source_) {
    return Prefetch::of(packed_.get() + tile_start(panel, slice), 1, tile_floats(panel, slice), 0);
  }
  return Prefetch::of(&source_.values<float>()[panel.first * layout_.channels() + slice.first],
                      panel.used, slice.used, layout_.channels());
}

int64_t LinearWeights::offsets_start(const Part& panel, int64_t slice) const {
  const int64_t columns =
      panel.first / layout_.halves() * std::ssize(layout_.slices()) + slice * panel.half;
  return 3 * layout_.padded_filters() + columns * std::ssize(layout_.terms());
}

int64_t LinearWeights::tiles_start() const {
  return offsets_start(layout_.panels().back(), std::ssize(layout_.slices()));
}

int64_t LinearWeights::tile_start(const Part& panel, const Part& slice) const {
  return tiles_start() + panel.first * layout_.padded_channels() +
         slice.first * layout_.halves() * panel.half;
}

int64_t LinearWeights::tile_floats(const Part& panel, const Part& slice) const {
  return layout_.halves() * panel.half * layout_.halves() * slice.half;
}

void LinearWeights::pack_panel(const LinearKernels& kernels, const Part& panel, bool keeps_tiles,
                               float* packed) const {
  const int64_t channels = layout_.channels();
  std::vector<float> means(panel.used);
  kernels.measure(
      {&source_.values<float>()[panel.first * channels], channels, panel.used, channels},
      {means.data(), packed + multipliers_start() + panel.first, packed + panel.first});
  if (!keeps_tiles && !kernels.pairs) return;
  std::vector<float> buffer(keeps_tiles ? 0 : buffer_floats());
  for (int64_t s = 0; s < std::ssize(layout_.slices()); ++s) {
    const Part& slice = layout_.slices()[s];
    float* tile = keeps_tiles ? packed + tile_start(panel, slice) : buffer.data();
    pack_tile(packed, panel, slice, tile);
    if (kernels.pairs) find_column_offsets(tile, panel, slice, packed + offsets_start(panel, s));
  }
}

void LinearWeights::pack_tile(const float* packed, const Part& panel, const Part& slice,
                              float* out) const {
  for (int column = 0; column < layout_.halves(); ++column) {
    for (int row = 0; row < layout_.halves(); ++row) {
      const int64_t filter = panel.first + column * panel.half;
      const int64_t channel = slice.first + row * slice.half;
      MatrixRows filters;
      if (filter < layout_.filters() && channel < layout_.channels()) {
        filters = {&source_.values<float>()[filter * layout_.channels() + channel],
                   layout_.channels(), std::min(panel.half, layout_.filters() - filter),
                   std::min(slice.half, layout_.channels() - channel)};
      }
      pack_filters_({filters, packed + multipliers_start() + filter,
                     out + quadrant_start(panel, slice, {row, column}), slice.half, panel.half});
    }
  }
}

void LinearWeights::find_column_offsets(const float* tile, const Part& panel, const Part& slice,
                                        float* out) const {
  for (const SchemeTerm& term : layout_.terms()) {
    const float* x = tile + quadrant_start(panel, slice, term.weights[0]);
    const float* y = tile + quadrant_start(panel, slice, term.weights[1]);
    const auto weight = [&, sign = static_cast<float>(term.weights[1].sign)](int64_t k, int64_t i) {
      return x[k * panel.half + i] + sign * y[k * panel.half + i];
    };
    for (int64_t k = 0; k < slice.half; k += kPairingPeriod) {
      for (int64_t i = 0; i < panel.half; ++i) out[i] -= weight(k, i) * weight(k + 1, i);
    }
    out += panel.half;
  }
}

}  // namespace besra::cpu
