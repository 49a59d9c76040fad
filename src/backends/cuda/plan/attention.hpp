#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace besra::cuda {

/// softmax(f(queries keys)) values, where f works element by element: a scale, a mask, a bias.
struct Attention {
  /// A stack of matrices whose rows are queries or keys, unless it is transposed.
  struct Matrices {
    ValueId id = kNoValue;
    bool transposed = false;
  };

  Matrices queries;
  Matrices keys;
  Matrices values;
  Matrices scores;  ///< The softmax's input.
  Matrices output;
  ValueId product = kNoValue;  ///< Of the queries and the keys.
  /// The values from the product to the second MatMul, which nothing else reads.
  std::vector<ValueId> inner;
};

/// The attention that ends in `matmul`, if there is one. `uses` is graph.use_counts().
std::optional<Attention> match_attention(const Graph& graph, const std::vector<int>& uses,
                                         const Node& matmul);

}  // namespace besra::cuda
