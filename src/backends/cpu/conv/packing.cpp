#include "backends/cpu/conv/packing.hpp"

#include <cstring>

namespace besra::cpu {

Panels::Panels(int64_t columns, const GemmKernels& gemm, int64_t band_width) : columns_(columns) {
  const int64_t vectors = ceil_div(columns, gemm.lanes);
  const int64_t count =
      ceil_div(vectors, std::clamp<int64_t>(band_width / gemm.lanes, 1, gemm.panel_vectors));
  for (int64_t i = 0, column = 0; i < count; ++i) {
    const int64_t size = vectors / count + (i < vectors % count ? 1 : 0);
    const int64_t width = size * gemm.lanes;
    panels_.push_back({column, width, std::min(width, columns - column), gemm.multiply[size]});
    column += width;
  }
  const int64_t band_count =
      std::clamp(padded_columns() / band_width, ceil_div(count, kMostBandPanels), count);
  for (int64_t i = 0; i < band_count; ++i) {
    Band band{i * count / band_count, (i + 1) * count / band_count};
    const Panel& last = panels_[band.end_panel - 1];
    band.column = panels_[band.first_panel].column;
    band.width = last.column + last.width - band.column;
    band.used = last.column + last.used - band.column;
    bands_.push_back(band);
  }
}

int64_t Panels::widest_band() const { return std::ranges::max(bands_, {}, &Band::width).width; }

void pack_chunk(const RowKernels& kernels, const WeightChunk& chunk, const Panel& panel, float* out,
                int64_t tap_stride) {
  constexpr int64_t kRows = 48;
  alignas(kCacheLine) std::array<float, kRows * kWidestPanel> rows{};
  const int64_t total = chunk.channels * chunk.taps;
  int64_t tap = 0;
  for (int64_t first = 0; first < total; first += kRows) {
    const int64_t count = std::min(kRows, total - first);
    const Block::Operand source{const_cast<float*>(chunk.weights) + first, 1, chunk.filter_stride};
    kernels.transpose({count, panel.used, {rows.data(), panel.width, 1}, {source}});
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(out + tap * tap_stride, &rows[i * panel.width], panel.width * sizeof(float));
      if (++tap < chunk.taps) continue;
      tap = 0;
      out += panel.width;
    }
  }
}

PackedWeights::PackedWeights(const StepContext& context, const std::string& layout, int64_t count,
                             Pack pack) {
  const std::array sources{context.graph.constant(context.node.inputs[1]),
                           context.graph.constant(context.node.inputs[2])};
  if (!sources[0] || !sources[1]) {
    buffer_ = Tensor(DType::kF32, {count});
    pack_ = std::move(pack);
    return;
  }
  constant_ = context.weights.find_or_pack(
      fmt::format("{} {}", name_of(context.machine.isa), layout), sources, count, [&](float* out) {
        pack(sources[0].values<float>().data(), sources[1].values<float>().data(), context.pool,
             out);
      });
}

const float* PackedWeights::get(const Frame& frame) const {
  if (constant_ != nullptr) return constant_.get();
  float* out = buffer_.values<float>().data();
  pack_(frame.input(1), frame.input(2), frame.pool, out);
  return out;
}

PackedWeights pack_panels(const StepContext& context, const Panels& panels, int64_t groups) {
  constexpr int64_t kChunkChannels = 64;
  const Shape& shape = context.input(1).shape;
  const int64_t channels = shape[1];
  const int64_t taps = shape[2] * shape[3];
  const int64_t depth = channels * taps;
  const int64_t chunks = ceil_div(channels, kChunkChannels);
  const int64_t padded = panels.padded_columns();
  const RowKernels kernels = context.machine.rows;
  const auto pack = [=](const float* weights, const float* bias, ThreadPool& pool, float* out) {
    pool.parallel_for(groups * panels.size() * chunks, [&](int64_t task, int) {
      const int64_t group = task / chunks / panels.size();
      const Panel& panel = panels[task / chunks % panels.size()];
      const int64_t channel = task % chunks * kChunkChannels;
      const float* filters = weights + (group * panels.columns() + panel.column) * depth;
      pack_chunk(
          kernels,
          {filters + channel * taps, depth, std::min(kChunkChannels, channels - channel), taps},
          panel, out + (group * padded + panel.column) * depth + channel * panel.width,
          channels * panel.width);
    });
    for (int64_t group = 0; group < groups; ++group) {
      pack_bias(bias + group * panels.columns(), panels.columns(), padded,
                out + (groups * depth + group) * padded);
    }
  };
  return {context, fmt::format("panels {}", groups), groups * padded * (depth + 1), pack};
}

void pack_bias(const float* bias, int64_t count, int64_t padded, float* out) {
  std::fill(std::copy_n(bias, count, out), out + padded, 0.0F);
}

}  // namespace besra::cpu
