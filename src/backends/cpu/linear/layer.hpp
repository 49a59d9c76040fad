#pragma once

#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/linear/weights.hpp"

namespace besra::cpu {

/// A large 1x1 convolution, on blocks of packed rows. Two things save multiplications:
///
/// - One level of Strassen's algorithm takes seven products of half the size for eight. The sums of
///   weights are made as they are needed, so the packed weights are no larger than the model's.
/// - Winograd's inner product trades a multiplication for two additions. That pays on cores whose
///   adders run beside the multipliers.
///
/// Both add unrelated numbers, so each row and each filter is first scaled to a size of 1. Their
/// rounding errors then follow their own size, and not that of a neighbour.
class LinearLayer {
 public:
  /// Some rows of the layer's operands.
  struct Rows {
    MatrixRows in;
    MatrixRows next_in;  ///< What the thread will read after these.
    float* out = nullptr;
    int64_t out_stride = 0;
    const float* residual = nullptr;
    int64_t residual_stride = 0;
  };

  /// `norm` is a layer norm without a scale or a bias that the input goes through first, or null.
  LinearLayer(const StepContext& context, const Node* norm, const Node& conv, bool keeps_tiles);

  const LinearLayout& layout() const { return weights_.layout(); }
  /// Blocks are padded to a multiple of this many rows.
  int64_t row_step() const { return layout().halves() * kernels_.tile_rows; }
  /// The most rows that the L2 cache has room for.
  int64_t most_rows() const { return most_rows_; }

  /// Lays out the scratch memory for blocks of up to `rows`, and returns its size.
  std::size_t reserve(int64_t rows);
  /// Computes the filters of some panels.
  void run(const Rows& rows, Interval panels, const Worker& worker) const;

 private:
  class Pass;

  LinearKernels kernels_;
  op::Conv conv_;
  std::optional<float> norm_epsilon_;
  UnaryKernel activate_;
  LinearWeights weights_;
  // Either all slices of the rows are packed at once, and the sums of one panel are kept, or the
  // slices take turns, and the sums of several panels are.
  int64_t held_slices_ = 1;
  int64_t held_panels_ = 1;
  int64_t most_rows_ = 0;
  int64_t block_rows_ = 0;
  std::size_t operands_ = 0;
  std::size_t row_offsets_ = 0;
  std::size_t scaling_ = 0;
  std::size_t sums_ = 0;
  std::size_t tile_ = 0;
  std::size_t weight_sums_ = 0;
};

/// Whether a layer of these extents takes Strassen's algorithm.
bool strassen_pays(const Machine& machine, int64_t rows, int64_t channels, int64_t filters);

}  // namespace besra::cpu
