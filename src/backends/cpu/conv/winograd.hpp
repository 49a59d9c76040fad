#pragma once

#include "backends/cpu/conv/conv.hpp"

namespace besra::cpu {

constexpr int64_t squared(int64_t x) { return x * x; }

/// How a Winograd convolution runs.
struct WinogradPlan {
  /// When the weights are transformed, which makes them several times larger.
  enum Weights {
    kOnce,
    kEachRun,   ///< Into shared scratch memory.
    kEachTask,  ///< A piece at a time, in the cache. For layers with too few tiles to hide
                ///< reading the transformed weights from memory.
  };

  const WinogradScheme* scheme = nullptr;
  Weights weights = kOnce;
  int64_t blocks = 1;  ///< Of tiles.
  int64_t band_width = kWidestPanel;
  double cost = 0;  ///< As direct_cost().
};

/// The fastest, with a null scheme if none fits the convolution.
WinogradPlan plan_winograd(const StepContext& context);
Step make_winograd_conv(const StepContext& context, const WinogradPlan& plan);

/// A convolution's weights in the form that a plan multiplies by.
class WinogradWeights {
 public:
  static constexpr int64_t kTaps = 9;

  /// Where one run finds them.
  struct Ready {
    /// As offset() says, or else for kEachTask as tap_offset() says.
    const float* weights = nullptr;
    const float* bias = nullptr;
  };

  /// Transformed weights lie as [band][kind][panel][channel][the panel's filters].
  struct Layout {
    const WinogradScheme& scheme;
    Panels panels;
    int64_t channels;

    int64_t floats() const { return squared(scheme.kinds) * channels * panels.padded_columns(); }
    int64_t offset(const Band& band, int64_t kind, const Panel& panel) const {
      return channels *
             (squared(scheme.kinds) * band.column + kind * band.width + panel.column - band.column);
    }
    /// Untransformed weights lie as [panel][channel][tap][the panel's filters].
    int64_t tap_offset(const Panel& panel, int64_t channel) const {
      return kTaps * (panel.column * channels + channel * panel.width);
    }
  };

  WinogradWeights(const StepContext& context, const WinogradPlan& plan);

  const Layout& layout() const { return layout_; }
  std::size_t shared_bytes() const;
  /// Uses the start of the frame's shared scratch memory.
  Ready prepare(const Frame& frame) const;

 private:
  WinogradPlan::Weights when_;
  Layout layout_;
  PackedWeights packed_;
};

}  // namespace besra::cpu
