#include "backends/cpu/steps/block_loop.hpp"

namespace besra::cpu {

BlockLoop::BlockLoop(const Shape& shape, const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) element_bytes_.push_back(size_of(operand.dtype));
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    Axis axis{shape[i]};
    bool joins = !axes_.empty();
    for (std::size_t k = 0; k < operands.size(); ++k) {
      axis.strides[k] = operands[k].strides[i];
      joins = joins && axes_.back().strides[k] == axis.strides[k] * axis.extent;
    }
    if (joins) {
      axes_.back() = {axes_.back().extent * axis.extent, axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
  while (axes_.size() < 2) axes_.insert(axes_.begin(), Axis{});
  cut(1, Frame::kTaskElements);
}

bool BlockLoop::has_unit_columns() const {
  const auto is_unit = [](int64_t stride) { return stride == 0 || stride == 1; };
  return std::ranges::all_of(axes_.back().strides, is_unit);
}

void BlockLoop::force_unit_columns() {
  if (has_unit_columns()) return;
  axes_.emplace_back();
  cut(1, Frame::kTaskElements);
}

bool BlockLoop::arrange_as_transpose() {
  const auto last = axes_.end() - 1;
  const auto along_input =
      std::find_if(axes_.begin(), last, [](const Axis& axis) { return axis.strides[1] == 1; });
  if (along_input == last || last->strides[0] != 1) return false;
  is_first_axis_moved_ = along_input == axes_.begin() && axes_.size() > 2;
  std::rotate(along_input, along_input + 1, last);
  // Runs of several cache lines on both sides.
  cut(512, 4 * Frame::kTaskElements);
  return true;
}

void BlockLoop::cut(int64_t least_rows, int64_t elements) {
  const int64_t rows = std::max<int64_t>(axes_.end()[-2].extent, 1);
  const int64_t widest = round_up(elements / std::min(rows, least_rows), kCacheLine);
  block_columns_ = std::clamp<int64_t>(axes_.back().extent, 1, widest);
  block_rows_ = std::min(rows, std::max(least_rows, elements / block_columns_));
}

int64_t BlockLoop::block_count(const Frame& frame) const {
  int64_t count = 1;
  bool is_outermost = !is_first_axis_moved_;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const int64_t extent = axes_[i].extent;
    const int64_t size = i + 1 == axes_.size()   ? block_columns_
                         : i + 2 == axes_.size() ? block_rows_
                                                 : 1;
    count *= ceil_div(is_outermost ? frame.counted(extent) : extent, size);
    is_outermost = is_outermost && extent == 1;
  }
  return count;
}

Block BlockLoop::block(int64_t index, const std::array<void*, 4>& starts) const {
  std::array<int64_t, 4> offsets{};
  // Takes the axis's digit off the index, and returns the block's extent along it.
  const auto locate = [&](const Axis& axis, int64_t size) {
    const int64_t count = ceil_div(axis.extent, size);
    const int64_t position = index % count * size;
    index /= count;
    for (std::size_t k = 0; k < offsets.size(); ++k) offsets[k] += position * axis.strides[k];
    return std::min(size, axis.extent - position);
  };
  const Axis& rows = axes_.end()[-2];
  const Axis& columns = axes_.back();
  Block block;
  block.columns = locate(columns, block_columns_);
  block.rows = locate(rows, block_rows_);
  for (auto axis = axes_.rbegin() + 2; axis != axes_.rend(); ++axis) locate(*axis, 1);
  for (std::size_t k = 0; k < element_bytes_.size(); ++k) {
    (k == 0 ? block.out : block.in[k - 1]) = {
        static_cast<std::byte*>(starts[k]) + offsets[k] * element_bytes_[k], rows.strides[k],
        columns.strides[k]};
  }
  return block;
}

}  // namespace besra::cpu
