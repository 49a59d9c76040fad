#pragma once

// Neighbouring layers as one launch, which keeps the maps between them on the chip. The tuner times
// a chain against its layers, and takes the faster. A chain rounds each map to the type that it
// would be stored as, and watches for overflows as its layers would.

#include "backends/cuda/conv/conv.hpp"

namespace besra::cuda {

/// The channels from `first` on of one of the buffers that a chain touches.
struct ChainView {
  int buffer = -1;
  int first = 0;
  bool operator==(const ChainView&) const = default;
};

struct ChainLayer {
  enum Kind {
    kConv,
    kMaxPool,
    kInterleave,  ///< From dense FP32 planes, [N, C, H, W], to FP16 pixels.
  };

  Kind kind = kConv;
  /// The other kinds use only its shapes, its operands and its window.
  ConvProblem problem;
  ChainView input, output, residual;
  bool is_stored = false;  ///< Something outside the chain reads its output.

  int channels() const { return static_cast<int>(problem.input_shape[3]); }
  int filters() const { return static_cast<int>(problem.filters); }
  bool has_residual() const { return problem.conv.residual != op::Conv::kNoResidual; }
  bool operator==(const ChainLayer&) const = default;
};

/// Neighbouring channels of a view that have one origin.
struct ChainPiece {
  static constexpr int kOutside = -1;

  int layer = kOutside;  ///< That computes them.
  int first = 0;         ///< Among that layer's filters; from outside, among the view's channels.
  int count = 0;
};

/// Each layer reads the output of an earlier one, but for the first and for a shortcut: a layer
/// whose output is only the next one's residual.
struct ChainProblem {
  std::vector<ChainLayer> layers;

  int size() const { return static_cast<int>(layers.size()); }
  int buffers() const;
  /// In the order of the channels. A concatenation has several.
  std::vector<ChainPiece> input_pieces(int layer) const;
  /// None without a residual.
  std::vector<ChainPiece> residual_pieces(int layer) const;
  /// The fewest bytes that a run moves, without the weights.
  double traffic() const;
  bool operator==(const ChainProblem&) const = default;
};

/// Serves as a key, as that of a ConvProblem does.
std::string to_string(const ChainProblem& problem);

/// Whether some family has a kernel for such layers. It is quick, and may say yes in vain.
bool can_chain(const ChainProblem& problem, const DeviceInfo& device);

/// As for pack_conv_weights(). The other kinds have none.
struct LayerConstants {
  Tensor weights;
  Tensor bias;
};

std::vector<std::byte> pack_chain_weights(const ChainProblem& problem, const ConvTactic& tactic,
                                          std::span<const LayerConstants> constants);
/// Equal for two tactics only if they pack the same constants into the same bytes.
std::string chain_packing_key(const ChainProblem& problem, const ConvTactic& tactic);

struct ChainAddresses {
  /// Of the views' first elements, without weights and alarms. Only the channels that come from
  /// outside may be read, and only the outputs that are stored may be written.
  std::vector<ConvAddresses> layers;
  Address weights = 0;  ///< What pack_chain_weights() gave.
  Address alarms = 0;
};

/// The launch without its arguments.
Launch chain_kernel(const ChainProblem& problem, const ConvTactic& tactic);
Launch chain_launch(const ChainProblem& problem, const ConvTactic& tactic,
                    const ChainAddresses& addresses, ConvOrder order = ConvOrder::kForwards);

}  // namespace besra::cuda
