#pragma once

#include <cstdint>

#include "core/isa.hpp"

// The vector code around the products of attention.
namespace besra::cpu {

using std::int64_t;

/// In BF16, a 32-bit word holds number i of a group and number i + kPairDistance. Two vectors then
/// become one without moving between lanes.
constexpr int64_t kPairDistance = 16;
constexpr int64_t kPairGroup = 2 * kPairDistance;

/// Some columns of the rows of one window.
struct TokenRows {
  float* data = nullptr;
  int64_t stride = 0;
  const int* order = nullptr;  ///< If set, the places of the rows.
  int64_t count = 0;
  int64_t columns = 0;

  float* operator[](int64_t row) const { return data + (order ? order[row] : row) * stride; }
  TokenRows rows(int64_t first, int64_t rows) const {
    return {order ? data : data + first * stride, stride, order ? order + first : order, rows,
            columns};
  }
};

/// The scores of some queries for one tile of keys, and the state of their online softmax.
struct ScoreTile {
  int64_t rows = 0;
  int64_t keys = 0;
  /// Become weights that are not yet normalised. A row has room for whole groups of kPairGroup.
  float* scores = nullptr;
  int64_t stride = 0;
  /// Without a bias, the scores are already multiplied by log2(e).
  const float* bias = nullptr;
  int64_t bias_row_stride = 0;
  int64_t bias_key_stride = 0;  ///< 0 or 1.

  bool is_first = true;     ///< If so, there is no state yet.
  float* maxima = nullptr;  ///< For each row.
  float* totals = nullptr;  ///< Of the weights: kPairDistance numbers for each row.
  /// The weighted values so far, which are scaled down as the maximum rises. Whole vectors.
  float* sums = nullptr;
  int64_t sums_stride = 0;
};

struct AttentionKernels {
  /// For one type of operand: FP32, or pairs of BF16.
  struct Operands {
    /// Writes each row times `scale`, padded with zeros to whole vectors or groups.
    void (*pack_rows)(const TokenRows&, float scale, float* out, int64_t stride) = nullptr;
    /// Writes a panel whose depth runs down the rows. In BF16, it is padded to whole groups.
    void (*pack_panel)(const TokenRows&, float* out, int64_t width) = nullptr;
    void (*softmax)(const ScoreTile&) = nullptr;
  };
  Operands fp32;
  Operands bf16;
  /// Writes a panel whose depth runs along the rows, which may hold any words.
  void (*pack_transposed)(const TokenRows&, float* out, int64_t width) = nullptr;
  /// Divides the tile's sums by its totals.
  void (*normalize)(const ScoreTile&, const TokenRows& out) = nullptr;
};

AttentionKernels attention_kernels(Isa isa);

}  // namespace besra::cpu
