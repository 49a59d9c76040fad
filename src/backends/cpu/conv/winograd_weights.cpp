#include "backends/cpu/conv/winograd.hpp"

namespace besra::cpu {
namespace {

using Layout = WinogradWeights::Layout;

constexpr int64_t kTaps = WinogradWeights::kTaps;
/// The taps of this many channels of a panel stay in L1.
constexpr int64_t kChunkChannels = 16;

int64_t chunk_count(const Layout& layout) {
  return layout.panels.size() * ceil_div(layout.channels, kChunkChannels);
}

/// Some channels of one panel.
struct Chunk {
  Chunk(const Layout& layout, int64_t index)
      : number(index / ceil_div(layout.channels, kChunkChannels)),
        panel(layout.panels[number]),
        first(index % ceil_div(layout.channels, kChunkChannels) * kChunkChannels),
        channels(std::min(kChunkChannels, layout.channels - first)) {}

  int64_t number;  ///< Of the panel.
  const Panel& panel;
  int64_t first;
  int64_t channels;
};

void transform_chunk(const Layout& layout, const Chunk& chunk, const float* taps, float* out) {
  const Band& band =
      *std::ranges::upper_bound(layout.panels.bands(), chunk.number, {}, &Band::end_panel);
  const WinogradScheme& scheme = layout.scheme;
  for (int row = 0; row < scheme.kinds; ++row) {
    const int64_t start = layout.offset(band, int64_t{row} * scheme.kinds, chunk.panel);
    scheme.transform_weights(row, taps, chunk.channels, chunk.panel.width,
                             out + start + chunk.first * chunk.panel.width,
                             layout.channels * band.width);
  }
}

int64_t packed_floats(const Layout& layout, bool transforms) {
  return transforms ? layout.floats() : kTaps * layout.channels * layout.panels.padded_columns();
}

/// The weights, and then the padded bias.
PackedWeights pack(const StepContext& context, const Layout& layout, bool transforms) {
  const RowKernels kernels = context.machine.rows;
  const int64_t floats = packed_floats(layout, transforms);
  const int64_t padded = layout.panels.padded_columns();
  const auto write = [=](const float* weights, const float* bias, ThreadPool& pool, float* out) {
    pool.parallel_for(chunk_count(layout), [&](int64_t index, int) {
      const Chunk chunk(layout, index);
      alignas(kCacheLine) std::array<float, kTaps * kChunkChannels * kWidestPanel> buffer;
      float* taps = transforms ? buffer.data() : out + layout.tap_offset(chunk.panel, chunk.first);
      const int64_t depth = layout.channels * kTaps;
      const float* start = weights + chunk.panel.column * depth + chunk.first * kTaps;
      pack_chunk(kernels, {start, depth, chunk.channels * kTaps, 1}, chunk.panel, taps, 0);
      if (transforms) transform_chunk(layout, chunk, taps, out);
    });
    pack_bias(bias, layout.panels.columns(), padded, out + floats);
  };
  return {context,
          fmt::format("{} {} {}", transforms ? layout.scheme.name : "taps", layout.panels.size(),
                      layout.panels.bands().size()),
          floats + padded, write};
}

}  // namespace

WinogradWeights::WinogradWeights(const StepContext& context, const WinogradPlan& plan)
    : when_(plan.weights),
      layout_{*plan.scheme,
              Panels(context.output().shape[3], context.machine.gemm, plan.band_width),
              context.input(0).shape[3]},
      packed_(pack(context, layout_, when_ == WinogradPlan::kOnce)) {
  if (when_ == WinogradPlan::kOnce)
    context.winograd_weight_budget -= layout_.floats() * kFloatBytes;
}

std::size_t WinogradWeights::shared_bytes() const {
  return when_ == WinogradPlan::kEachRun ? layout_.floats() * kFloatBytes : 0;
}

WinogradWeights::Ready WinogradWeights::prepare(const Frame& frame) const {
  const float* packed = packed_.get(frame);
  const float* bias = packed + packed_floats(layout_, when_ == WinogradPlan::kOnce);
  if (when_ != WinogradPlan::kEachRun) return {packed, bias};

  auto* out = reinterpret_cast<float*>(frame.shared_scratch);
  frame.parallel_for(chunk_count(layout_), [&](int64_t index, Worker&) {
    const Chunk chunk(layout_, index);
    transform_chunk(layout_, chunk, packed + layout_.tap_offset(chunk.panel, chunk.first), out);
  });
  return {out, bias};
}

}  // namespace besra::cpu
