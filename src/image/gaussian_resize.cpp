#include "image/gaussian_resize.hpp"

#include <algorithm>
#include <numeric>

#include "image/row_reader.hpp"

// Padding is left out of the sums, which are of each pixel's difference from the padding's level.
namespace besra {
namespace {

GaussianAxis gaussian_axis(Interpolation filter, int source, int input, int offset, float scale) {
  const double step = 1.0 / scale;
  const double sigma = (step - 1) / 2;
  const bool is_scipy = filter == Interpolation::kGaussianScipy;
  // The margins are for the rounding of `scale`.
  const double radius = is_scipy ? std::floor(4 * sigma + 0.5 + 1e-4) : std::ceil(3 * sigma - 1e-4);
  const auto place = [&](int position) {
    return static_cast<int>(std::lround((position - offset) * step));
  };
  GaussianAxis axis{.source = source,
                    .low = place(0),
                    .high = std::max(place(input) - 1, place(0)),
                    .offset = offset,
                    .radius = std::max(static_cast<int>(radius), 0),
                    .clamps = !is_scipy,
                    .step = step,
                    .falloff = 0,
                    .peak = 1};
  if (axis.radius == 0) return axis;
  const double falloff = -0.5 / (sigma * sigma);
  double sum = 1;
  for (int d = 1; d <= axis.radius; ++d) sum += 2 * std::exp(falloff * d * d);
  axis.falloff = static_cast<float>(falloff);
  axis.peak = static_cast<float>(1 / sum);
  return axis;
}

/// For each position of the input, the run of source pixels that it reads, and their weights.
class Runs {
 public:
  void reset(const GaussianAxis& axis, int positions) {
    firsts_.clear();
    starts_.assign(1, 0);
    weights_.clear();
    for (int position = 0; position < positions; ++position) {
      const GaussianTaps taps(axis, position);
      int first = axis.source;
      int end = 0;
      for (int t = 0; t < axis.taps(); ++t) {
        if (taps.pixel(t) < 0) continue;
        first = std::min(first, taps.pixel(t));
        end = std::max(end, taps.pixel(t) + 1);
      }
      weights_.resize(starts_.back() + std::max(end - first, 0));
      for (int t = 0; t < axis.taps(); ++t) {
        if (taps.pixel(t) >= 0) weights_[starts_.back() + taps.pixel(t) - first] += taps.weight(t);
      }
      firsts_.push_back(first);
      starts_.push_back(weights_.size());
    }
  }

  int first(int position) const { return firsts_[position]; }
  std::span<const float> weights(int position) const {
    return {weights_.data() + starts_[position], weights_.data() + starts_[position + 1]};
  }

 private:
  std::vector<int> firsts_;
  std::vector<std::size_t> starts_;
  std::vector<float> weights_;
};

struct GaussianPlan {
  Runs columns, rows;
  std::vector<std::int32_t> picks;  ///< All columns of the picture, within the view.
  int first_row = 0;
  int width = 0;  ///< Of the input.
};

/// Makes rows of the input: first down, where the loops are long, and then across.
struct GaussianRows {
  void write(const GaussianPlan& plan, const Preprocess& preprocess, int y, float* out) {
    const int channels = preprocess.channels;
    const std::size_t count = plan.picks.size() * channels;
    levels.resize(count + kRowSlack);
    sums.assign(count, 0);
    float covered = 0;  // The share of the weight that falls on the picture.
    int row = plan.first_row + plan.rows.first(y);
    for (const float weight : plan.rows.weights(y)) {
      reader.seek(row++);
      reader.pick(plan.picks, levels.data());
      const std::uint8_t* from = levels.data();
      float* to = sums.data();
      for (std::size_t i = 0; i < count; ++i) to[i] += weight * static_cast<float>(from[i]);
      covered += weight;
    }
    for (int x = 0; x < plan.width; ++x) {
      const std::span<const float> weights = plan.columns.weights(x);
      for (int c = 0; c < channels; ++c) {
        const float pad = preprocess.pad[c];
        float rise = 0;
        std::size_t at = static_cast<std::size_t>(plan.columns.first(x)) * channels + c;
        for (const float weight : weights) {
          rise += weight * (sums[at] - covered * pad);
          at += channels;
        }
        *out++ = (pad + rise - preprocess.mean[c]) / preprocess.std[c];
      }
    }
  }

  RowReader reader;
  std::vector<std::uint8_t> levels;
  std::vector<float> sums;
};

}  // namespace

GaussianAxis gaussian_columns(Interpolation filter, const Placement& at) {
  return gaussian_axis(filter, at.source.width, at.input.width, at.left, at.scale_x);
}

GaussianAxis gaussian_rows(Interpolation filter, const Placement& at) {
  return gaussian_axis(filter, at.source.height, at.input.height, at.top, at.scale_y);
}

void resize_gaussian(const ImageView& image, const Preprocess& preprocess,
                     const Placement& placement, const RowKernels& kernels, float* output,
                     ThreadPool& pool) {
  struct Scratch {
    GaussianPlan plan;
    std::vector<GaussianRows> bands;
  };
  thread_local Scratch callers_scratch;
  Scratch& scratch = callers_scratch;  // The workers must not see their own.

  const Size input = placement.input;
  GaussianPlan& plan = scratch.plan;
  plan.columns.reset(gaussian_columns(preprocess.interpolation, placement), input.width);
  plan.rows.reset(gaussian_rows(preprocess.interpolation, placement), input.height);
  plan.picks.resize(placement.source.width);
  std::iota(plan.picks.begin(), plan.picks.end(), image.width - placement.source.width);
  plan.first_row = image.height - placement.source.height;
  plan.width = input.width;

  const int bands = std::min(input.height, pool.size());
  if (std::ssize(scratch.bands) < bands) scratch.bands.resize(bands);
  const std::size_t row_size = static_cast<std::size_t>(input.width) * preprocess.channels;
  pool.parallel_for(bands, [&](std::int64_t band, int /*worker*/) {
    GaussianRows& rows = scratch.bands[band];
    rows.reader.reset(image, preprocess.channels, preprocess.color, kernels);
    // Rows are dealt out in turn, since those of the padding cost less.
    for (auto y = static_cast<int>(band); y < input.height; y += bands) {
      rows.write(plan, preprocess, y, output + y * row_size);
    }
  });
}

}  // namespace besra
