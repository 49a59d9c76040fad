#pragma once

#include "backends/cpu/conv/conv.hpp"

namespace besra::cpu {

/// Where the taps of output pixels lie. A segment is one tap's channels, or a whole row of taps
/// where those follow each other in memory, which is what makes a stem of three channels fast.
class Taps {
 public:
  explicit Taps(const StepContext& context)
      : window_(context.node.as<op::Conv>()->window),
        in_(context.input(0), context.input_stride(0)),
        out_(context.output(), context.output_stride()),
        channels_(context.input(1).shape[1]),
        joined_(in_.stride == channels_ && window_.dilation[1] == 1 &&
                        channels_ * window_.size[1] <= kLongestJoinedRow
                    ? window_.size[1]
                    : 1),
        zeros_(DType::kF32, {depth()}) {}

  bool is_pointwise() const { return window_ == op::Window{}; }
  int64_t segments() const { return int64_t{window_.size[0]} * window_.size[1] / joined_; }
  int64_t depth() const { return channels_ * joined_; }
  /// The floats that fill() may need for `rows` pixels.
  int64_t patch_floats(int64_t rows) const { return joined_ > 1 ? rows * segments() * depth() : 0; }

  /// Writes table[segment * table_stride + i]. Joined taps that cross the image's edge are copied
  /// to `patches` with their padding.
  void fill(const float* x, Interval pixels, const float** table, int64_t table_stride,
            float* patches) const {
    for (int64_t pixel = pixels.first; pixel < pixels.end;) {
      const int64_t column = pixel % out_.width;
      const int64_t count = std::min(out_.width - column, pixels.end - pixel);
      const int64_t image = pixel / out_.width / out_.height;
      const int64_t top =
          pixel / out_.width % out_.height * window_.stride[0] - window_.pad_before[0];
      const int64_t left = column * window_.stride[1] - window_.pad_before[1];
      const float** entries = table + (pixel - pixels.first);
      for (int64_t ky = 0; ky < window_.size[0]; ++ky) {
        const int64_t y = top + ky * window_.dilation[0];
        for (int64_t kx = 0; kx < window_.size[1]; kx += joined_, entries += table_stride) {
          if (y < 0 || y >= in_.height) {
            std::fill_n(entries, count, zeros());
          } else {
            const float* row = x + (image * in_.height + y) * in_.width * in_.stride;
            fill_row(row, left + kx * window_.dilation[1], count, entries, patches);
          }
        }
      }
      pixel += count;
    }
  }

  /// About the part of the input that `pixels` are the first to read.
  Region new_input(const float* x, Interval pixels) const {
    const int64_t area = int64_t{window_.stride[0]} * window_.stride[1];
    if (area > int64_t{window_.size[0]} * window_.size[1]) return {};
    const int64_t lead_rows =
        int64_t{window_.size[0] - 1} * window_.dilation[0] - window_.pad_before[0];
    return in_.region(x, pixels.first * area + std::max<int64_t>(lead_rows, 0) * in_.width,
                      pixels.size() * area);
  }

 private:
  static constexpr int64_t kLongestJoinedRow = 128;

  const float* zeros() const { return static_cast<const float*>(zeros_.data()); }

  void fill_row(const float* row, int64_t left, int64_t count, const float** entries,
                float*& patches) const {
    const int64_t step = window_.stride[1];
    const Interval inside = steps_inside(left, step, count, in_.width - joined_ + 1);
    for (int64_t i = 0; i < inside.first; ++i) entries[i] = padded(row, left + i * step, patches);
    int64_t offset = (left + inside.first * step) * in_.stride;
    const int64_t advance = step * in_.stride;
    for (int64_t i = inside.first; i < inside.end; ++i, offset += advance)
      entries[i] = row + offset;
    for (int64_t i = inside.end; i < count; ++i) entries[i] = padded(row, left + i * step, patches);
  }

  const float* padded(const float* row, int64_t x, float*& patches) const {
    const Interval inside = steps_inside(x, 1, joined_, in_.width);
    if (inside.size() == 0) return zeros();
    std::fill_n(patches, depth(), 0.0F);
    std::copy_n(row + (x + inside.first) * channels_, inside.size() * channels_,
                patches + inside.first * channels_);
    return std::exchange(patches, patches + depth());
  }

  op::Window window_;
  Image in_;
  Image out_;
  int64_t channels_;  ///< Of a group.
  int64_t joined_;    ///< The taps in a segment.
  Tensor zeros_;
};

}  // namespace besra::cpu
