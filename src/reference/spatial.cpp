// The operators that slide over, or sample, an image.
#include <cmath>

#include "reference/kernels.hpp"

namespace besra::reference {
namespace {

/// For each tap of the window at one output pixel, the input pixel's index, or -1 in the padding.
void find_taps(const op::Window& window, const Shape& in, const Shape& out, int64_t pixel,
               std::vector<int64_t>& taps) {
  const int64_t image = pixel / (out[1] * out[2]);
  const int64_t top = pixel / out[2] % out[1] * window.stride[0] - window.pad_before[0];
  const int64_t left = pixel % out[2] * window.stride[1] - window.pad_before[1];
  taps.clear();
  for (int64_t ky = 0; ky < window.size[0]; ++ky) {
    for (int64_t kx = 0; kx < window.size[1]; ++kx) {
      const int64_t y = top + ky * window.dilation[0];
      const int64_t x = left + kx * window.dilation[1];
      const bool inside = 0 <= y && y < in[1] && 0 <= x && x < in[2];
      taps.push_back(inside ? (image * in[1] + y) * in[2] + x : -1);
    }
  }
}

double dot(const float* a, const double* b, int64_t length) {
  // Independent sums, or the latency of one chain would make whole networks too slow to check.
  constexpr int kSums = 8;
  std::array<double, kSums> sums{};
  int64_t i = 0;
  for (; i + kSums <= length; i += kSums) {
#pragma GCC unroll 8
    for (int k = 0; k < kSums; ++k) sums[k] += a[i + k] * b[i + k];
  }
  double total = 0;
  for (; i < length; ++i) total += a[i] * b[i];
  for (const double sum : sums) total += sum;
  return total;
}

/// A grid coordinate from -1 to 1 as a pixel coordinate, with the padding rule applied.
double locate(const op::GridSample& sample, double grid, int64_t extent) {
  const auto last = static_cast<double>(extent - 1);
  double x = sample.align_corners ? (grid + 1) / 2 * last : ((grid + 1) * (last + 1) - 1) / 2;
  if (sample.padding == op::GridSample::kZeros) return x;
  if (sample.padding == op::GridSample::kReflection) {
    const double low = sample.align_corners ? 0 : -0.5;
    const double span = last - 2 * low;
    x = span == 0 ? 0 : low + std::abs(std::remainder(x - low, 2 * span));
  }
  return std::clamp(x, 0.0, last);
}

/// Quantize or Dequantize of an image by `coding`.
template <class Conversion>
Tensor converted(const Tensor& image, const op::Coding& coding, DType to) {
  if (coding.dtype == DType::kF32) return image;
  const std::array operands{image, make_vector(coding.scales).reshaped({1, 1, 1, image.shape()[3]}),
                            make_tensor<int>({1, 1, 1, 1}, {coding.zero}).to(coding.dtype)};
  return compute(Conversion{}, operands, {to, image.shape()});
}

}  // namespace

Tensor compute(const op::Conv& conv, Inputs in, const TensorType& out) {
  const op::Integers& integers = conv.integers;
  const std::array operands{
      in[0].to(DType::kF32), in[1].to(DType::kF32),
      in.size() > 3 ? converted<op::Dequantize>(in[3], integers.residual, DType::kF32) : in[2]};
  const auto x = operands[0].values<float>();
  const auto weights = operands[1].values<float>();
  const auto bias = in[2].values<float>();
  const auto residual = operands[2].values<float>();
  const double zero = integers.input_zero;
  const int64_t channels = in[0].shape()[3];
  const int64_t filters = out.shape[3];
  const int64_t group_channels = channels / conv.groups;
  const int64_t group_filters = filters / conv.groups;
  const int64_t depth = in[1].size() / filters;

  Tensor result(DType::kF32, out.shape);
  const auto y = result.values<float>();
  std::vector<int64_t> taps;
  std::vector<double> patch;
  for (int64_t pixel = 0; pixel < result.size() / filters; ++pixel) {
    find_taps(conv.window, in[0].shape(), out.shape, pixel, taps);
    patch.clear();
    for (int64_t c = 0; c < channels; ++c) {
      for (const int64_t tap : taps) patch.push_back(tap < 0 ? 0 : x[tap * channels + c] - zero);
    }
    for (int64_t o = 0; o < filters; ++o) {
      const int64_t at = pixel * filters + o;
      const int64_t first_channel = o / group_filters * group_channels;
      double sum = dot(&weights[o * depth], &patch[first_channel * taps.size()], depth);
      if (!integers.sum_scales.empty()) sum *= integers.sum_scales[o];
      sum += bias[o];
      if (conv.residual == op::Conv::kBeforeActivation) sum += residual[at];
      sum = apply(conv.activation, sum);
      if (conv.residual == op::Conv::kAfterActivation) sum += residual[at];
      y[at] = static_cast<float>(sum);
    }
  }
  return converted<op::Quantize>(result, integers.output, out.dtype);
}

Tensor compute(const op::Pool& pool, Inputs in, const TensorType& out) {
  const Tensor image = in[0].to(DType::kF32);
  const auto x = image.values<float>();
  const int64_t channels = out.shape[3];
  Tensor result(DType::kF32, out.shape);
  const auto y = result.values<float>();
  std::vector<int64_t> taps;
  for (int64_t pixel = 0; pixel * channels < result.size(); ++pixel) {
    find_taps(pool.window, in[0].shape(), out.shape, pixel, taps);
    const auto window_size = static_cast<double>(taps.size());
    std::erase(taps, -1);
    const double divisor =
        pool.kind == op::Pool::kMean ? static_cast<double>(taps.size()) : window_size;
    for (int64_t c = 0; c < channels; ++c) {
      double sum = 0;
      float highest = -INFINITY;
      for (const int64_t tap : taps) {
        sum += x[tap * channels + c];
        highest = std::max(highest, x[tap * channels + c]);
      }
      y[pixel * channels + c] =
          pool.kind == op::Pool::kMax ? highest : static_cast<float>(sum / divisor);
    }
  }
  return result.to(out.dtype);
}

Tensor compute(const op::Upsample& upsample, Inputs in, const TensorType& out) {
  const Shape& s = in[0].shape();
  const Tensor spread = in[0].reshaped({s[0], s[1], 1, s[2], 1, s[3]});
  const Shape repeated{s[0], s[1], upsample.factor[0], s[2], upsample.factor[1], s[3]};
  return compute(op::Expand{repeated}, {&spread, 1}, {out.dtype, repeated}).reshaped(out.shape);
}

Tensor compute(const op::Resample& resample, Inputs in, const TensorType& out) {
  const Lines from(in[0].shape(), resample.axis);
  const Lines to(out.shape, resample.axis);
  const auto x = in[0].values<float>();
  const auto indices = in[1].values<std::int32_t>();
  const auto weights = in[2].values<float>();
  const int64_t taps = in[1].shape()[1];
  Tensor result(DType::kF32, out.shape);
  const auto y = result.values<float>();
  for (int64_t line = 0; line < to.count(); ++line) {
    for (int64_t i = 0; i < to.length; ++i) {
      double sum = 0;
      for (int64_t t = i * taps; t < (i + 1) * taps; ++t) {
        sum += double{weights[t]} * x[from.at(line, indices[t])];
      }
      y[to.at(line, i)] = static_cast<float>(sum);
    }
  }
  return result;
}

Tensor compute(const op::GridSample& sample, Inputs in, const TensorType& out) {
  const auto x = in[0].values<float>();
  const auto grid = in[1].values<float>();
  const int64_t height = in[0].shape()[1];
  const int64_t width = in[0].shape()[2];
  const int64_t channels = out.shape[3];
  Tensor result(DType::kF32, out.shape);
  const auto y = result.values<float>();
  for (int64_t pixel = 0; pixel * channels < result.size(); ++pixel) {
    const int64_t image = pixel / (out.shape[1] * out.shape[2]);
    double u = locate(sample, grid[2 * pixel], width);
    double v = locate(sample, grid[2 * pixel + 1], height);
    if (sample.nearest) {
      u = std::nearbyint(u);
      v = std::nearbyint(v);
    }
    for (const double row : {std::floor(v), std::floor(v) + 1}) {
      for (const double column : {std::floor(u), std::floor(u) + 1}) {
        const double weight = (1 - std::abs(v - row)) * (1 - std::abs(u - column));
        const bool inside = row >= 0 && row < height && column >= 0 && column < width;
        if (!inside || weight == 0) continue;
        const int64_t source =
            (image * height + static_cast<int64_t>(row)) * width + static_cast<int64_t>(column);
        for (int64_t c = 0; c < channels; ++c) {
          y[pixel * channels + c] += static_cast<float>(weight * x[source * channels + c]);
        }
      }
    }
  }
  return result;
}

}  // namespace besra::reference
