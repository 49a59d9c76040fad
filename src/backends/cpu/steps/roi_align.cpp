// RoiAlign. Bilinear samples on a grid separate into rows and columns, so a bin is a weighted sum
// over a few of each, and reads a pixel once however many of its samples touch it.
#include <cmath>

#include "backends/cpu/step.hpp"

namespace besra::cpu {
namespace {

class RoiAlignStep {
 public:
  RoiAlignStep(const StepContext& context, op::RoiAlign align)
      : align_(std::move(align)),
        boxes_(context.output().shape[0]),
        channels_(context.output().shape[3]),
        kernels_(context.machine.boxes) {
    for (int input = 2; input < std::ssize(context.node.inputs); ++input) {
      const Shape& shape = maps_.emplace_back(context.input(input).shape);
      most_taps_ = std::max({most_taps_, shape[1], shape[2]});
    }
    const int samples = align_.samples > 0 ? align_.samples : op::RoiAlign::kMostSamples;
    most_taps_ = std::min(most_taps_, int64_t{2} * samples);
    taps_ = scratch_.add<BinTap>((align_.size[1] + int64_t{1}) * most_taps_);
    columns_ = scratch_.add<Bin>(align_.size[1]);
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    frame.parallel_ranges(frame.counted(boxes_), box_floats(),
                          [&](int64_t first, int64_t end, Worker& worker) {
                            for (int64_t box = first; box < end; ++box) crop(frame, box, worker);
                          });
  }

 private:
  using Bin = std::span<const BinTap>;

  /// How one side of a box lies on its map.
  struct Side {
    float start;
    float bin_size;
    float samples;
    int64_t extent;  ///< Of the map.
    int64_t stride;
  };

  int64_t box_floats() const { return channels_ * align_.size[0] * align_.size[1]; }

  Side side_of(float from, float to, int bins, int64_t extent, int64_t stride) const {
    const float shift = align_.half_pixel ? 0.5F : 0;
    const float length = to - shift - (from - shift);
    const float bin_size =
        (align_.half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
    const float samples = align_.samples > 0
                              ? static_cast<float>(align_.samples)
                              : std::min<float>(std::ceil(bin_size), op::RoiAlign::kMostSamples);
    return {from - shift, bin_size, samples, extent, stride};
  }

  /// Writes the pixels that a bin reads to `taps`, each once and in rising order.
  static Bin find_taps(const Side& side, int bin, BinTap* taps) {
    BinTap* end = taps;
    const auto add = [&](int64_t pixel, float share) {
      const BinTap tap{pixel * side.stride, share / side.samples};
      BinTap* place = end;
      while (place != taps && place[-1].offset >= tap.offset) --place;
      if (place == end) {
        *end++ = tap;
      } else {
        place->weight += tap.weight;
      }
    };
    const auto last = static_cast<float>(side.extent - 1);
    for (float i = 0; i < side.samples; ++i) {
      // An inverted box is walked backwards, so that the positions still rise.
      const float sample = side.bin_size < 0 ? side.samples - 1 - i : i;
      const float at = side.start + static_cast<float>(bin) * side.bin_size +
                       (sample + 0.5F) * side.bin_size / side.samples;
      if (!(at >= -1 && at <= last + 1)) continue;
      const float inside = std::clamp(at, 0.0F, last);
      const auto low = static_cast<int64_t>(inside);
      const float share = inside - static_cast<float>(low);
      add(low, 1 - share);
      add(std::min(low + 1, side.extent - 1), share);
    }
    return {taps, end};
  }

  void crop(const Frame& frame, int64_t box, const Worker& worker) const {
    float* out = frame.output() + box * box_floats();
    int64_t image = frame.input<int64_t>(1)[box];
    int map = 0;
    while (map < std::ssize(maps_) && image >= maps_[map][0]) image -= maps_[map++][0];
    if (image < 0 || map == std::ssize(maps_)) {
      std::fill_n(out, box_floats(), 0.0F);
      return;
    }
    const int64_t height = maps_[map][1];
    const int64_t width = maps_[map][2];
    const float* pixels = frame.input(2 + map) + image * height * width * channels_;
    const float* corners = frame.input(0) + 4 * box;
    const float scale = align_.scales[map];
    const auto [rows, columns] = align_.size;
    const Side across = side_of(corners[0] * scale, corners[2] * scale, columns, width, channels_);
    const Side down =
        side_of(corners[1] * scale, corners[3] * scale, rows, height, width * channels_);

    auto* taps = worker.at<BinTap>(taps_);
    auto* column_bins = worker.at<Bin>(columns_);
    for (int x = 0; x < columns; ++x, taps += most_taps_) {
      column_bins[x] = find_taps(across, x, taps);
    }
    for (int y = 0; y < rows; ++y) {
      const Bin row_bin = find_taps(down, y, taps);
      for (int x = 0; x < columns; ++x, out += channels_) {
        kernels_.pool_bin(pixels, row_bin, column_bins[x], channels_, out);
      }
    }
  }

  op::RoiAlign align_;
  int64_t boxes_;
  int64_t channels_;
  BoxKernels kernels_;
  std::vector<Shape> maps_;
  int64_t most_taps_ = 0;  ///< Along one side of a bin.
  ScratchLayout scratch_;
  std::size_t taps_ = 0;
  std::size_t columns_ = 0;
};

}  // namespace

Step make_step(const StepContext& context, const op::RoiAlign& align) {
  const RoiAlignStep step(context, align);
  return {"roi align", step, step.worker_bytes()};
}

}  // namespace besra::cpu
