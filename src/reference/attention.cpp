#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/kernels.hpp"

namespace besra::reference {
namespace {

/// The offset of `index` in a dense tensor whose extents of 1 broadcast.
int64_t broadcast_offset(const Shape& shape, const std::array<int64_t, 5>& index) {
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
  }
  return offset;
}

/// Turns scores into their softmax, or into zeros if all are masked.
void normalize_scores(std::vector<double>& scores) {
  const auto is_masked = [](double x) { return x == -std::numeric_limits<double>::infinity(); };
  if (std::ranges::all_of(scores, is_masked)) {
    std::ranges::fill(scores, 0);
    return;
  }
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= total;
}

/// Adds `weight` times the sample at `place` to `sums`. The map's pixels are `stride` apart.
void add_sample(const op::DeformableAttention::Level& level, const float* map, int64_t stride,
                const float* place, double weight, std::vector<double>& sums) {
  const double x = ((place[0] + 1.0) * level.width - 1) / 2;
  const double y = ((place[1] + 1.0) * level.height - 1) / 2;
  for (const double row : {std::floor(y), std::floor(y) + 1}) {
    for (const double column : {std::floor(x), std::floor(x) + 1}) {
      const bool is_inside = row >= 0 && row < level.height && column >= 0 && column < level.width;
      if (!is_inside) continue;
      const double share = weight * (1 - std::abs(y - row)) * (1 - std::abs(x - column));
      const float* pixel = map + static_cast<int64_t>(row * level.width + column) * stride;
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += share * pixel[i];
    }
  }
}

}  // namespace

Tensor compute(const op::Attention& attention, Inputs in, const TensorType& out) {
  Tensor result(out.dtype, out.shape);
  const int64_t queries = in[0].shape()[1] / attention.windows;
  const int64_t keys = in[1].shape()[1] / attention.windows;
  const int64_t depth = in[0].shape()[2] / attention.heads;
  std::vector<double> scores(keys);
  std::vector<double> sums(out.shape[2] / attention.heads);

  for (int64_t task = 0; task < out.shape[0] * attention.windows * attention.heads; ++task) {
    const int64_t head = task % attention.heads;
    const int64_t window = task / attention.heads % attention.windows;
    const int64_t image = task / attention.heads / attention.windows;
    // This head's share of the window's row number `i`.
    const auto row = [&](const Tensor& tensor, int64_t i) {
      const Shape& shape = tensor.shape();
      const int64_t place = window * (shape[1] / attention.windows) + i;
      const int64_t stored = attention.order.empty() ? place : attention.order[place];
      return tensor.values<float>().data() + (image * shape[1] + stored) * shape[2] +
             head * (shape[2] / attention.heads);
    };
    for (int64_t i = 0; i < queries; ++i) {
      const float* query = row(in[0], i);
      for (int64_t j = 0; j < keys; ++j) {
        const float* key = row(in[1], j);
        double product = 0;
        for (int64_t d = 0; d < depth; ++d) product += double{query[d]} * key[d];
        scores[j] = product * attention.scale;
        if (in.size() == 3) continue;
        // Rounded as in the source graph, where a mask of the lowest float swallows the product.
        const int64_t at = broadcast_offset(in[3].shape(), {image, window, head, i, j});
        scores[j] = static_cast<float>(scores[j]) + in[3].values<float>()[at];
      }
      normalize_scores(scores);
      std::ranges::fill(sums, 0);
      for (int64_t j = 0; j < keys; ++j) {
        const float* value = row(in[2], j);
        for (std::size_t e = 0; e < sums.size(); ++e) sums[e] += scores[j] * value[e];
      }
      std::ranges::transform(sums, row(result, i), [](double x) { return static_cast<float>(x); });
    }
  }
  return result;
}

Tensor compute(const op::DeformableAttention& attention, Inputs in, const TensorType& out) {
  Tensor result(out.dtype, out.shape);
  const int64_t channels = out.shape[2];
  const int64_t heads = in[2].shape()[2];
  const int64_t depth = channels / heads;
  const float* place = in[1].values<float>().data();
  const float* weight = in[2].values<float>().data();
  float* to = result.values<float>().data();
  std::vector<double> sums(depth);
  for (int64_t task = 0; task < out.shape[0] * out.shape[1] * heads; ++task) {
    const int64_t image = task / heads / out.shape[1];
    int64_t first = image * in[0].shape()[1] * channels + task % heads * depth;
    std::ranges::fill(sums, 0);
    for (const op::DeformableAttention::Level& level : attention.levels) {
      for (int point = 0; point < level.points; ++point, place += 2) {
        add_sample(level, in[0].values<float>().data() + first, channels, place, *weight++, sums);
      }
      first += channels * level.height * level.width;
    }
    for (const double sum : sums) *to++ = static_cast<float>(sum);
  }
  return result;
}

}  // namespace besra::reference
