#pragma once

#include "backends/cpu/step.hpp"

namespace besra::cpu {

constexpr int kWidestPanel = 64;

/// The filters that one call of the product kernel computes.
struct Panel {
  int64_t column = 0;
  int64_t width = 0;  ///< Whole vectors.
  int64_t used = 0;   ///< Less than the width only in the last panel.
  GemmKernels::Multiply multiply = nullptr;
};

constexpr int kMostBandPanels = 8;

/// Neighbouring panels, which one task computes from the same input.
struct Band {
  int64_t first_panel = 0;
  int64_t end_panel = 0;
  int64_t column = 0;
  int64_t width = 0;
  int64_t used = 0;
};

/// A matrix's columns, cut into panels and bands of nearly equal widths.
class Panels {
 public:
  /// A smaller `band_width` gives more tasks, for an image with too few pixels to share out.
  Panels(int64_t columns, const GemmKernels& gemm, int64_t band_width = kWidestPanel);

  int64_t columns() const { return columns_; }
  int64_t padded_columns() const { return panels_.back().column + panels_.back().width; }
  int64_t size() const { return std::ssize(panels_); }
  const Panel& operator[](int64_t index) const { return panels_[index]; }
  int64_t widest() const { return panels_.front().width; }
  const std::vector<Band>& bands() const { return bands_; }
  int64_t widest_band() const;

 private:
  int64_t columns_;
  std::vector<Panel> panels_;
  std::vector<Band> bands_;
};

/// Some input channels of the filters of one panel, from weights of [filters, channels, taps].
struct WeightChunk {
  const float* weights = nullptr;  ///< At the panel's first filter and the chunk's first channel.
  int64_t filter_stride = 0;
  int64_t channels = 0;
  int64_t taps = 0;
};

/// Writes out[tap * tap_stride + channel * panel.width + filter], with zeros for unused filters.
void pack_chunk(const RowKernels& kernels, const WeightChunk& chunk, const Panel& panel, float* out,
                int64_t tap_stride);

/// A convolution's weights and bias in the layout of one kernel.
class PackedWeights {
 public:
  using Pack =
      std::function<void(const float* weights, const float* bias, ThreadPool&, float* out)>;

  PackedWeights() = default;
  /// `pack` writes all `count` floats. `layout` tells it from any other for the same weights.
  PackedWeights(const StepContext& context, const std::string& layout, int64_t count, Pack pack);

  /// Weights that the graph computes are packed now.
  const float* get(const Frame& frame) const;

 private:
  std::shared_ptr<const float> constant_;
  Tensor buffer_;
  Pack pack_;
};

/// For each group [panel][tap][channel][the panel's filters], and then each group's padded bias.
PackedWeights pack_panels(const StepContext& context, const Panels& panels, int64_t groups);

/// Copies `count` biases and pads them with zeros.
void pack_bias(const float* bias, int64_t count, int64_t padded, float* out);

}  // namespace besra::cpu
