#pragma once

#include "backends/cpu/step.hpp"

namespace besra::cpu {

/// Walks over an output and up to three inputs of one shape, in parallel, a Block at a time.
class BlockLoop {
 public:
  struct Operand {
    DType dtype;
    Shape strides;
  };

  /// The output comes first. Axes that all operands cross as one are joined.
  BlockLoop(const Shape& shape, const std::vector<Operand>& operands);

  /// Whether the output's rows are contiguous, and each input's are too or repeat one element.
  bool has_unit_columns() const;
  /// Makes has_unit_columns() true, with rows of one element if it must.
  void force_unit_columns();
  /// If it can, makes blocks contiguous along their columns in the output and along their rows in
  /// the first input.
  bool arrange_as_transpose();
  int64_t column_stride(int operand) const { return axes_.back().strides[operand]; }

  /// Calls kernel(block) with the operands at `starts`.
  template <class Kernel>
  void run(const Frame& frame, const std::array<void*, 4>& starts, const Kernel& kernel) const {
    frame.parallel_ranges(block_count(frame), block_rows_ * block_columns_,
                          [&](int64_t first, int64_t end, Worker&) {
                            for (int64_t i = first; i < end; ++i) kernel(block(i, starts));
                          });
  }

 private:
  struct Axis {
    int64_t extent = 1;
    std::array<int64_t, 4> strides{};
  };

  /// Sizes the blocks: as wide as a task allows, once they have up to `least_rows`.
  void cut(int64_t least_rows, int64_t elements);
  /// Of the blocks that cover the frame's counted rows, which come first.
  int64_t block_count(const Frame& frame) const;
  Block block(int64_t index, const std::array<void*, 4>& starts) const;

  std::vector<Axis> axes_;  ///< At least two: the last are a block's rows and columns.
  std::vector<int64_t> element_bytes_;
  bool is_first_axis_moved_ = false;
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
};

}  // namespace besra::cpu
