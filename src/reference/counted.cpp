// The operators that make and use counted tensors.
#include <map>

#include "besra/detection.hpp"
#include "core/iou.hpp"
#include "reference/kernels.hpp"

namespace besra::reference {
namespace {

float box_iou(const float* a, const float* b) {
  return upright_iou(Box{a[0], a[1], a[2], a[3]}, Box{b[0], b[1], b[2], b[3]});
}

/// One axis of a box, as the weight that each of its bins gives each pixel of the map.
std::vector<std::map<int64_t, double>> bin_weights(const op::RoiAlign& align, int bins, float from,
                                                   float to, float scale, int64_t extent) {
  const float shift = align.half_pixel ? 0.5F : 0;
  const float start = from * scale - shift;
  const float length = to * scale - shift - start;
  const float bin = (align.half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
  const float samples = align.samples > 0
                            ? static_cast<float>(align.samples)
                            : std::min<float>(std::ceil(bin), op::RoiAlign::kMostSamples);
  std::vector<std::map<int64_t, double>> weights(bins);
  for (int i = 0; i < bins; ++i) {
    for (int sample = 0; static_cast<float>(sample) < samples; ++sample) {
      float at =
          start + static_cast<float>(i) * bin + (static_cast<float>(sample) + 0.5F) * bin / samples;
      if (!(at >= -1 && at <= static_cast<float>(extent))) continue;
      at = std::clamp(at, 0.0F, static_cast<float>(extent - 1));
      const auto low = static_cast<int64_t>(at);
      const double share = at - static_cast<double>(low);
      weights[i][low] += (1 - share) / samples;
      weights[i][std::min(low + 1, extent - 1)] += share / samples;
    }
  }
  return weights;
}

}  // namespace

std::vector<Tensor> compute(const op::Compact&, Inputs in) {
  const auto flags = in[0].values<bool>();
  const Tensor places(DType::kI64, in[0].shape());
  int64_t count = 0;
  for (int64_t i = 0; i < std::ssize(flags); ++i) {
    if (flags[i]) places.values<int64_t>()[count++] = i;
  }
  return {places, make_scalar(count)};
}

std::vector<Tensor> compute(const op::Nms& nms, Inputs in) {
  const Shape& shape = in[1].shape();
  const int64_t size = shape[2];
  const Tensor places(DType::kI64, {shape[0], shape[1], nms.limit});
  const Tensor counts(DType::kI64, {shape[0], shape[1]});
  for (int64_t group = 0; group < counts.size(); ++group) {
    const float* boxes = &in[0].values<float>()[group / shape[1] * size * 4];
    const float* scores = &in[1].values<float>()[group * size];
    std::vector<int64_t> order;
    for (int64_t i = 0; i < size; ++i) {
      if (scores[i] > nms.score) order.push_back(i);
    }
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return scores[i]; });
    int64_t* kept = &places.values<int64_t>()[group * nms.limit];
    int64_t& count = counts.values<int64_t>()[group];
    for (const int64_t i : order) {
      if (count == nms.limit) break;
      const auto hides = [&](int64_t k) { return box_iou(boxes + 4 * k, boxes + 4 * i) > nms.iou; };
      if (std::none_of(kept, kept + count, hides)) kept[count++] = i;
    }
  }
  return {places, counts};
}

Tensor compute(const op::RoiAlign& align, Inputs in, const TensorType& out) {
  const int64_t channels = out.shape[3];
  Tensor result(DType::kF32, out.shape);
  for (int64_t k = 0; k < out.shape[0]; ++k) {
    int64_t image = in[1].values<int64_t>()[k];
    std::size_t map = 2;
    while (map < in.size() && image >= in[map].shape()[0]) image -= in[map++].shape()[0];
    if (image < 0 || map == in.size()) continue;
    const int64_t height = in[map].shape()[1];
    const int64_t width = in[map].shape()[2];
    const float* x = &in[map].values<float>()[image * height * width * channels];
    const float* box = &in[0].values<float>()[4 * k];
    const float scale = align.scales[map - 2];
    const auto rows = bin_weights(align, align.size[0], box[1], box[3], scale, height);
    const auto columns = bin_weights(align, align.size[1], box[0], box[2], scale, width);
    float* y = &result.values<float>()[k * align.size[0] * align.size[1] * channels];
    for (const auto& row : rows) {
      for (const auto& column : columns) {
        std::vector<double> sums(channels);
        for (const auto& [v, down] : row) {
          for (const auto& [u, across] : column) {
            const float* pixel = x + (v * width + u) * channels;
            for (int64_t c = 0; c < channels; ++c) sums[c] += down * across * pixel[c];
          }
        }
        for (const double sum : sums) *y++ = static_cast<float>(sum);
      }
    }
  }
  return result;
}

Tensor compute(const op::Counted&, Inputs in, const TensorType&) { return in[0]; }

}  // namespace besra::reference
