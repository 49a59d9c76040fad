// Converts, resizes, pads and normalises, with a thread for each pixel of the network's input.
// The includer defines kInterpolation, kChannels, kPixelStride and kIsHalf.

#include "backends/cuda/kernels/values.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

using Pixel = Vec<int, kChannels>;

inline int clamped(int x, int highest) { return min(max(x, 0), highest); }

inline Pixel read_pixel(const ImageParameters& image, int x, int y) {
  x = image.first_column + clamped(x, image.columns.source - 1);
  auto levels = each<int, 3>([&](int c) {
    const SampleGrid& grid = image.samples[c];
    return grid.first[(y >> grid.y_shift) * grid.pitch + (x >> grid.x_shift) * grid.step];
  });
  if (image.is_yuv) {
    const YuvMatrix& m = image.matrix;
    const int luma = max(levels[0] - m.y_offset, 0) * m.y_gain + (1 << (YuvMatrix::kBits - 1));
    const int u = levels[1] - 128;
    const int v = levels[2] - 128;
    const int chroma[] = {v * m.v_to_r, u * m.u_to_g + v * m.v_to_g, u * m.u_to_b};
    levels =
        each<int, 3>([&](int c) { return clamped((luma + chroma[c]) >> YuvMatrix::kBits, 255); });
  }
  return each<int, kChannels>([&](int c) {
    return kChannels == 1 ? gray_level(levels[0], levels[1], levels[2]) : levels[c];
  });
}

/// One column of the resized picture, before it is resized downwards.
class Column {
 public:
  Column(const ImageParameters& image, int x)
      : image_(image), taps_(kInterpolation, image.columns, x) {
#pragma unroll
    for (int t = 0; t < kKept; ++t) weights_[t] = t < image.columns.taps ? taps_.weight(t) : 0;
  }

  Pixel at(int y) const {
    auto sums = splat<int, kChannels>(0);
    const auto add = [&](int t, int weight) {
      if (weight == 0) return;
      const Pixel pixel = read_pixel(image_, taps_.first() + t, y);
      sums = each<int, kChannels>([&](int c) { return sums[c] + weight * pixel[c]; });
    };
#pragma unroll
    for (int t = 0; t < kKept; ++t) add(t, weights_[t]);
    if constexpr (is_antialiased(kInterpolation)) {
      for (int t = kKept; t < image_.columns.taps; ++t) add(t, taps_.weight(t));
    }
    return each<int, kChannels>([&](int c) { return across(kInterpolation, sums[c]); });
  }

 private:
  /// The weights that stay in registers from row to row.
  static constexpr int kKept = is_antialiased(kInterpolation) ? 8 : fixed_tap_count(kInterpolation);

  const ImageParameters& image_;
  PositionTaps taps_;
  int weights_[kKept];
};

inline Pixel resized_pixel(const ImageParameters& image, int x, int y) {
  const Column column(image, x);
  const PositionTaps taps(kInterpolation, image.rows, y);
  const auto at_tap = [&](int t) {
    return column.at(image.gathered_taps > 0
                         ? y * image.gathered_taps + t
                         : image.first_row + clamped(taps.first() + t, image.rows.source - 1));
  };
  if constexpr (is_bilinear(kInterpolation)) {
    const Pixel upper = at_tap(0);
    const Pixel lower = taps.weight(1) == 0 ? upper : at_tap(1);
    return each<int, kChannels>(
        [&](int c) { return down_bilinear(upper[c], taps.weight(0), lower[c], taps.weight(1)); });
  } else {
    auto sums = splat<int, kChannels>(0);
    for (int t = 0; t < image.rows.taps; ++t) {
      const int weight = taps.weight(t);
      if (weight == 0) continue;
      const Pixel pixel = at_tap(t);
      sums = each<int, kChannels>([&](int c) { return sums[c] + weight * pixel[c]; });
    }
    return each<int, kChannels>([&](int c) { return down(sums[c]); });
  }
}

inline Vec<float, kChannels> normalized(const ImageParameters& image, const Pixel& pixel) {
  return each<float, kChannels>([&](int c) {
    return fmaf(image.blue_first ? pixel[kChannels - 1 - c] : pixel[c], image.scale[c],
                image.bias[c]);
  });
}

/// One pixel of the input, with the Gaussian filter, which blends the picture with its padding.
inline Vec<float, kChannels> blurred_pixel(const ImageParameters& image, int column, int row) {
  const GaussianTaps columns(image.gaussian_columns, column);
  const GaussianTaps rows(image.gaussian_rows, row);
  auto rise = splat<float, kChannels>(0);
  for (int j = 0; j < image.gaussian_rows.taps(); ++j) {
    const int y = rows.pixel(j);
    if (y < 0) continue;
    const float row_weight = rows.weight(j);
    for (int i = 0; i < image.gaussian_columns.taps(); ++i) {
      const int x = columns.pixel(i);
      if (x < 0) continue;
      const float weight = row_weight * columns.weight(i);
      const auto value = normalized(image, read_pixel(image, x, image.first_row + y));
      rise = each<float, kChannels>(
          [&](int c) { return fmaf(weight, value[c] - image.padding[c], rise[c]); });
    }
  }
  return each<float, kChannels>([&](int c) { return image.padding[c] + rise[c]; });
}

extern "C" __global__ void __launch_bounds__(kPreprocessColumns* kPreprocessRows)
    preprocess(const ImageParameters* __restrict__ images, void* input, int width, int height) {
  release_dependents();
  const int column = blockIdx.x * kPreprocessColumns + threadIdx.x;
  const int row = blockIdx.y * kPreprocessRows + threadIdx.y;
  if (column >= width || row >= height) return;

  const ImageParameters& image = images[blockIdx.z];
  const int x = column - image.left;
  const int y = row - image.top;
  auto values = each<float, kChannels>([&](int c) { return image.padding[c]; });
  if constexpr (is_gaussian(kInterpolation)) {
    values = blurred_pixel(image, column, row);
  } else if (x >= 0 && x < image.columns.resized && y >= 0 && y < image.rows.resized) {
    values = normalized(image, resized_pixel(image, x, y));
  }
  constexpr int kChunk = kPixelStride % 4 == 0 ? 4 : 1;
  const u64 at = ((u64{blockIdx.z} * height + row) * width + column) * kPixelStride;
  if constexpr (kIsHalf) {
    store<kPixelStride, kChunk, 1>(static_cast<f16*>(input) + at, values);
  } else {
    store<kPixelStride, kChunk, 1>(static_cast<f32*>(input) + at, values);
  }
}

}  // namespace besra::cuda
