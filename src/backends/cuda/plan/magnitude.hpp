#pragma once

#include <set>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace besra::cuda {

/// Leaves room for values that are four times as large as was estimated or seen.
constexpr float kLargestInHalf = 16384;
/// A smaller map would have many subnormal elements.
constexpr float kFaintestInHalf = 1e-3F;

/// Stands for a value in a model's graphs for all input sizes, whose ValueIds may differ.
struct ValueName {
  std::string layer;
  int number = 0;  ///< Among the values of layers of that name.
  auto operator<=>(const ValueName&) const = default;
};
using ValueNames = std::set<ValueName>;

/// By ValueId. Those of constants mean nothing.
std::vector<ValueName> name_values(const Graph& graph);

/// By ValueId. A trained layer keeps its activations near 1, whereas integer sums, exponentials
/// and large constants make them large, and all that follows from them until it is normalised.
/// Tiny filters make them faint likewise. The estimates of constants mean nothing.
std::vector<double> estimate_sizes(const Graph& graph);

/// Which values are safe in FP16, whose largest number is 65504, by those estimates.
class HalfRange {
 public:
  /// With `allowed` false, nothing is safe. The `wide` ones are not, whatever the estimate.
  HalfRange(const Graph& graph, bool allowed, const ValueNames& wide);

  bool fits(ValueId id) const { return fits_[id]; }

 private:
  std::vector<bool> fits_;
};

}  // namespace besra::cuda
