#pragma once

#include "backends/cuda/kernels/math.cuh"

namespace besra::cuda {

/// The samples of one bin of a box, along one axis of a map that has kExtent pixels there. The
/// other parameters are those of op::RoiAlign.
template <int kExtent, int kBins, int kSamples, int kMostSamples, bool kHalfPixel>
class BinAxis {
 public:
  static constexpr int kUnrolled = kSamples == 2 ? 2 : 1;

  /// The two pixels around a sample, and their weights.
  struct Taps {
    u32 at[2];
    float weights[2];
  };

  BinAxis(float from, float to, float scale, u32 bin) {
    // Unfused, so that a box gets as many samples as on the host.
    constexpr float kShift = kHalfPixel ? 0.5F : 0;
    const float start = __fmul_rn(from, scale) - kShift;
    const float length = __fmul_rn(to, scale) - kShift - start;
    size_ = (!kHalfPixel && length < 1 ? 1 : length) / kBins;
    origin_ = start + __fmul_rn(bin, size_);
    if constexpr (kSamples == 0) {
      samples_ = clip(ceilf(size_), 0, kMostSamples);
      // Only the samples near the map are visited, so a wild box costs no more than the map's size.
      const auto sample_at = [&](float position, float margin) {
        return fminf(fmaxf((position - origin_) / size_ * samples_ + margin, 0), samples_);
      };
      first = sample_at(-1, -2);
      end = sample_at(kExtent, 2);
    }
  }

  /// A sample more than a pixel outside the map, or at a NaN, has no weight.
  __forceinline__ Taps taps(int sample) const {
    const float position = origin_ + __fdiv_rn(__fmul_rn(sample + 0.5F, size_), samples_);
    const float weight = position >= -1 && position <= kExtent ? 1 / samples_ : 0;
    const float inside = fminf(fmaxf(position, 0), kExtent - 1);
    const u32 low = static_cast<u32>(inside);
    const float share = inside - low;
    return {{low, min(low + 1, kExtent - 1U)}, {(1 - share) * weight, share * weight}};
  }

  int first = 0;
  int end = kSamples;

 private:
  float origin_;
  float size_;
  float samples_ = kSamples;
};

/// The mean of a bin's bilinear samples of pixel(row, column).
template <int kLanes, class Rows, class Columns, class Pixel>
__forceinline__ Vec<float, kLanes> pool_bin(const Rows& rows, const Columns& columns,
                                            const Pixel& pixel) {
  auto sum = splat<float, kLanes>(0);
#pragma unroll Rows::kUnrolled
  for (int row = rows.first; row < rows.end; ++row) {
    const auto down = rows.taps(row);
#pragma unroll Columns::kUnrolled
    for (int column = columns.first; column < columns.end; ++column) {
      const auto across = columns.taps(column);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const float weight = down.weights[corner / 2] * across.weights[corner % 2];
        const auto x = pixel(down.at[corner / 2], across.at[corner % 2]);
        sum = each<float, kLanes>([&](int lane) { return sum[lane] + weight * x[lane]; });
      }
    }
  }
  return sum;
}

}  // namespace besra::cuda
