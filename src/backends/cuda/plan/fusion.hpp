#pragma once

#include <vector>

#include "backends/cuda/plan/magnitude.hpp"
#include "plan/storage.hpp"

namespace besra::cuda {

/// The longest line that one thread holds in registers: enough for a box side's distribution.
constexpr int64_t kShortLine = 40;
/// A block of a pool chain has a thread for each column, and shared memory for three pools of them.
constexpr int64_t kPoolChainColumns = 1024;
constexpr std::size_t kLongestPoolChain = 3;

/// Work that ends in a stored value.
struct Task {
  enum Method {
    kFormula,  ///< Each element by itself.
    kConv,
    kLines,
    kTopK,
    kCompact,
    kNms,
    kScatter,
    kMatMul,
    kAttention,
    kDeformableAttention,
    kPoolChain,
    kCustom,
  };

  Method method = kFormula;
  const Node* node = nullptr;
  std::vector<ValueId> results;
  /// A layer norm that a convolution takes in, and the value that it then reads.
  const Node* norm = nullptr;
  ValueId norm_input = kNoValue;
  /// The inputs of its Concat that convolutions store in place, so that it need not copy them.
  std::vector<ValueId> in_place;
};

/// Which values are stored. Any other is a formula, computed within the kernels that read it.
struct Fusion {
  std::vector<bool> is_stored;  ///< By ValueId. Inputs and constants are.
  std::vector<Task> tasks;      ///< Producers before consumers.
  /// The results of Upsamples that convolutions only add, and so read from the smaller map.
  std::vector<ValueId> upsampled_residuals;
};

/// Whether each element of the result is one of an input's, or a constant.
bool only_moves(const Node& node);

bool is_tiny_conv(const op::Conv& conv, const Shape& weights);

/// Whether the node is a convolution for conv/. The others are formulas: those with computed
/// weights, and the tiny ones that decode boxes, which must stay in FP32.
bool is_tuned_conv(const Graph& graph, const Node& node);

Fusion fuse(const Graph& graph, const Storage& storage, const HalfRange& range);

}  // namespace besra::cuda
