#pragma once

#include "passes/declined.hpp"
#include "passes/strided_view.hpp"

namespace besra {

/// Attention as it is written out in a graph: two products, with a softmax between them.
struct AttentionMatch {
  /// A batch of matrices with a row for each query or key, or with a column if it is transposed.
  struct Matrices {
    ValueId id = kNoValue;
    bool transposed = false;
  };

  /// What is done to the scores before the softmax.
  struct Step {
    enum Kind { kScale, kMultiply, kDivide, kAdd, kSubtract, kKeepWhere, kMaskWhere };
    Kind kind = kScale;
    /// The factor of kScale, or the score of what is masked.
    float number = 1;
    /// Of the other kinds: their operand for each score, in the order [matrix, query, key].
    StridedView operand;
  };

  Shape batch;  ///< The leading axes of the first product.
  int64_t query_count = 0;
  int64_t key_count = 0;
  Matrices queries;
  Matrices keys;
  Matrices values;  ///< The result is transposed if these are.
  std::vector<Step> steps;
};

/// Matches the attention that ends in `product`, a MatMul. `views` are from find_views().
std::optional<AttentionMatch> match_attention(const Graph& graph, const std::vector<int>& uses,
                                              const std::vector<StridedView>& views,
                                              const Node& product, Declined* declined);

}  // namespace besra
