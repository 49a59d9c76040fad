#include "backends/cpu/narrow/slab.hpp"

#include <cstring>

namespace besra::cpu {

Slab::Slab(const StepContext& context, const DotKernel& kernel)
    : window_(context.node.as<op::Conv>()->window),
      in_(context.input(0), context.input_stride(0)),
      out_(context.output(), context.output_stride()),
      kernel_(kernel),
      convert_(conversions(context.machine.isa, context.input(0).dtype).to_operand[kernel.operand]),
      element_bytes_(static_cast<int64_t>(size_of(context.input(0).dtype))),
      padding_(context.node.as<op::Conv>()->integers.input_zero),
      pixel_bytes_(in_.channels * kernel.operand_bytes()) {
  if (window_ == op::Window{}) {
    in_.height = out_.height = in_.pixels();
    in_.batch = out_.batch = in_.width = out_.width = 1;
  }
  const bool has_groups = context.node.as<op::Conv>()->groups > 1;
  // Rows that are a power of two apart would share a few sets of the cache.
  if (!has_groups && pixel_bytes_ % (4 * kCacheLine) == 0) {
    pixel_bytes_ += kCacheLine;
  } else if (!has_groups && window_.dilation[1] == 1) {
    joined_taps_ = window_.size[1];
  }

  // A row's left padding is also the right padding of the row above.
  const int64_t padded_width = in_.width + std::max(window_.pad_before[1], window_.pad_after[1]);
  pitch_ = std::max(ceil_div(padded_width, window_.stride[1]), out_.width);
  row_bytes_ = pitch_ * position_bytes();
  for (int64_t y = 0; y < window_.size[0]; ++y) {
    const int64_t phase = y * window_.dilation[0] % window_.stride[0];
    if (std::ranges::count(phases_, phase) == 0) phases_.push_back(phase);
  }
  halo_rows_ = int64_t{window_.size[0] - 1} * window_.dilation[0] / window_.stride[0];
  tail_bytes_ = int64_t{window_.size[1]} * window_.dilation[1] * pixel_bytes_ + 2 * kCacheLine;
}

void Slab::reserve(int64_t rows) {
  plane_bytes_ = round_up((rows + halo_rows_) * row_bytes_ + tail_bytes_, kCacheLine);
  for (int64_t y = 0; y < window_.size[0]; ++y) {
    const int64_t row = y * window_.dilation[0];
    const int64_t plane = std::ranges::find(phases_, row % window_.stride[0]) - phases_.begin();
    for (int64_t x = 0; x < window_.size[1]; x += joined_taps_) {
      segment_offsets_.push_back(plane * plane_bytes_ + row / window_.stride[0] * row_bytes_ +
                                 x * window_.dilation[1] * pixel_bytes_);
    }
  }
}

int64_t Slab::bytes() const {
  return std::ssize(phases_) * plane_bytes_ + kernel_.tile_rows * position_bytes();
}

void Slab::pad(std::byte* from, int64_t bytes) const {
  if (kernel_.operand == DotKernel::kF32) {
    std::fill_n(reinterpret_cast<float*>(from), bytes / 4, static_cast<float>(padding_));
  } else if (kernel_.operand == DotKernel::kI16) {
    std::fill_n(reinterpret_cast<std::int16_t*>(from), bytes / 2, padding_);
  } else {
    std::memset(from, padding_, bytes);
  }
}

void Slab::fill(const std::byte* x, int64_t image, Interval rows, std::byte* slab) const {
  const auto convert = [&](int64_t y, int64_t pixels, std::byte* to) {
    const int64_t pixel = (image * in_.height + y) * in_.width;
    convert_({pixels, in_.channels, x + pixel * in_.stride * element_bytes_, in_.stride, to,
              pixel_bytes_ / kernel_.operand_bytes()});
  };
  if (window_ == op::Window{}) {
    convert(rows.first, rows.size(), slab);
    return pad(slab + rows.size() * row_bytes_, tail_bytes_);
  }
  const int64_t left_bytes = window_.pad_before[1] * pixel_bytes_;
  for (const int64_t phase : phases_) {
    std::byte* row = slab;
    std::byte* unwritten = slab;
    for (int64_t i = rows.first; i < rows.end + halo_rows_; ++i, row += row_bytes_) {
      const int64_t y = i * window_.stride[0] + phase - window_.pad_before[0];
      if (y < 0 || y >= in_.height) continue;
      pad(unwritten, row + left_bytes - unwritten);
      convert(y, in_.width, row + left_bytes);
      unwritten = row + left_bytes + in_.width * pixel_bytes_;
    }
    pad(unwritten, row + tail_bytes_ - unwritten);
    slab += plane_bytes_;
  }
}

}  // namespace besra::cpu
