#pragma once

#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/narrow/conversions.hpp"

namespace besra::cpu {

/// A thread's copy of the input that some rows of a convolution's output need, padded and in the
/// kernel's type. Output pixels are numbered as positions, pitch() to a row, so that each
/// position's taps lie a fixed distance after the last one's: the convolution is then a plain
/// matrix product. The positions past the end of a row are computed too, and dropped.
class Slab {
 public:
  Slab(const StepContext& context, const DotKernel& kernel);

  /// A pointwise convolution has one image, with a row for each pixel.
  int64_t images() const { return out_.batch; }
  int64_t rows() const { return out_.height; }
  int64_t width() const { return out_.width; }
  int64_t pitch() const { return pitch_; }
  int64_t position_bytes() const { return window_.stride[1] * pixel_bytes_; }
  /// The taps in a segment: a row of them where they follow each other.
  int64_t joined_taps() const { return joined_taps_; }
  /// What each row of the output adds to the slab.
  int64_t bytes_per_row() const { return std::ssize(phases_) * row_bytes_; }

  /// Makes room for this many rows of the output; what follows needs it.
  void reserve(int64_t rows);
  int64_t bytes() const;
  const std::vector<int64_t>& segment_offsets() const { return segment_offsets_; }
  void fill(const std::byte* x, int64_t image, Interval rows, std::byte* slab) const;

 private:
  void pad(std::byte* from, int64_t bytes) const;

  op::Window window_;
  Image in_;
  Image out_;
  DotKernel kernel_;
  Convert convert_;
  int64_t element_bytes_;  ///< Of the input.
  int padding_;
  int64_t joined_taps_ = 1;
  int64_t pixel_bytes_;
  int64_t pitch_ = 0;
  int64_t row_bytes_ = 0;
  /// With a stride, rows go to one plane for each remainder of their index that a tap has.
  std::vector<int64_t> phases_;
  int64_t halo_rows_ = 0;
  int64_t tail_bytes_ = 0;  ///< What products read past a plane's last row.
  int64_t plane_bytes_ = 0;
  std::vector<int64_t> segment_offsets_;
};

}  // namespace besra::cpu
