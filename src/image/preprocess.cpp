#include "image/preprocess.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "image/gaussian_resize.hpp"
#include "image/row_reader.hpp"

// Each row of the output is made start to finish, through scratch rows that stay in the first-level
// cache, so the image is read once and the output written once.
namespace besra {
namespace {

/// The part of a resized axis that lies in the input.
struct Window {
  int skipped = 0;  ///< Resized positions before it.
  int padding = 0;  ///< Input positions before it.
  int size = 0;
};

Window window_of(int offset, int resized, int input) {
  const int size = std::min(offset + resized, input) - std::max(offset, 0);
  require(size > 0, ErrorCode::kInternal, "the image is placed outside the input");
  return {std::max(-offset, 0), std::max(offset, 0), size};
}

/// What all rows of one image share.
struct Plan {
  const RowKernels* kernels = nullptr;
  Interpolation interpolation = Interpolation::kBilinear;
  Placement placement;
  Size lead;  ///< Columns and rows of the view before the placement's source.
  Window across, down;
  int channels = 3;
  int samples = 0;  ///< In a resized row.
  int stride = 0;   ///< Between scratch rows.
  Taps columns, rows;
  // The column taps once more, laid out for vectors: a row for each tap, a weight for each sample.
  std::vector<std::int32_t> picks;
  std::vector<std::int32_t> weights;
  std::vector<std::int16_t> right_weights;  ///< In place of `weights`, for bilinear.
  bool blends_columns = true;               ///< False if every right weight is zero.
  Normalization normalization{};
  std::vector<float> padding;  ///< A whole row of it.

  bool bilinear() const { return is_bilinear(interpolation); }
  std::span<const std::int32_t> picks_of(int tap) const {
    const std::size_t width = across.size;
    return std::span(picks).subspan(tap * width, width);
  }
};

void spread_column_taps(Plan& plan) {
  const Taps& taps = plan.columns;
  const std::size_t width = plan.across.size;
  const std::size_t skipped = plan.across.skipped;
  plan.picks.resize(taps.count * width);
  for (int t = 0; t < taps.count; ++t) {
    for (std::size_t x = 0; x < width; ++x) {
      plan.picks[t * width + x] = plan.lead.width + std::clamp(taps.first[skipped + x] + t, 0,
                                                               plan.placement.source.width - 1);
    }
  }
  const auto spread = [&](int tap, auto* to) {
    for (std::size_t x = 0; x < width; ++x) {
      to = std::fill_n(to, plan.channels, taps.weights[(skipped + x) * taps.count + tap]);
    }
  };
  if (plan.bilinear()) {
    plan.right_weights.assign(plan.stride, 0);
    spread(1, plan.right_weights.data());
    plan.blends_columns = std::ranges::any_of(plan.right_weights, [](int w) { return w != 0; });
  } else {
    plan.weights.assign(static_cast<std::size_t>(taps.count) * plan.stride, 0);
    for (int t = 0; t < taps.count; ++t) spread(t, &plan.weights[std::size_t{1} * t * plan.stride]);
  }
}

void make_plan(const Preprocess& preprocess, const Placement& placement, Isa isa, Plan& plan) {
  plan.kernels = &row_kernels(isa);
  plan.interpolation = preprocess.interpolation;
  plan.placement = placement;
  plan.channels = preprocess.channels;
  plan.across = window_of(placement.left, placement.resized.width, placement.input.width);
  plan.down = window_of(placement.top, placement.resized.height, placement.input.height);
  plan.samples = plan.across.size * plan.channels;
  plan.stride = plan.samples + kRowSlack;
  make_taps(plan.interpolation, placement.source.width, placement.resized.width, plan.columns);
  make_taps(plan.interpolation, placement.source.height, placement.resized.height, plan.rows);
  spread_column_taps(plan);

  for (int i = 0; i < Normalization::kLength; ++i) {
    const int c = i % plan.channels;
    plan.normalization.scale[i] = 1 / preprocess.std[c];
    plan.normalization.bias[i] = -preprocess.mean[c] / preprocess.std[c];
  }
  plan.padding.resize(static_cast<std::size_t>(placement.input.width) * plan.channels);
  for (int c = 0; c < plan.channels; ++c) {
    const float value = (preprocess.pad[c] - preprocess.mean[c]) / preprocess.std[c];
    for (std::size_t i = c; i < plan.padding.size(); i += plan.channels) plan.padding[i] = value;
  }
}

/// Makes resized rows, top to bottom. It keeps the source rows that it has resized across in a
/// ring, since neighbouring output rows share them.
class Resizer {
 public:
  void reset(const Plan& plan, const ImageView& image, ColorOrder order) {
    plan_ = &plan;
    reader_.reset(image, plan.channels, order, *plan.kernels);
    held_.assign(plan.rows.count, -1);
    left_.resize(plan.stride);
    right_.resize(plan.stride);
    levels_.resize(plan.stride);
    if (plan.bilinear()) {
      narrow_ring_.resize(held_.size() * plan.stride);
    } else {
      wide_ring_.resize(held_.size() * plan.stride);
      sums_.resize(plan.stride);
    }
  }

  const std::uint8_t* row(int y) {
    const Taps& taps = plan_->rows;
    const RowKernels& kernels = *plan_->kernels;
    const std::int32_t* weights = &taps.weights[static_cast<std::size_t>(y) * taps.count];
    if (plan_->bilinear()) {
      const std::int16_t* upper = &narrow_ring_[fetch(taps.first[y])];
      const std::int16_t* lower = weights[1] == 0 ? upper : &narrow_ring_[fetch(taps.first[y] + 1)];
      kernels.blend_down(upper, lower, weights[1], plan_->samples, levels_.data());
      return levels_.data();
    }
    std::ranges::fill(sums_, 0);
    for (int t = 0; t < taps.count; ++t) {
      if (weights[t] == 0) continue;
      kernels.add_down(&wide_ring_[fetch(taps.first[y] + t)], across_shift(plan_->interpolation),
                       weights[t], plan_->samples, sums_.data());
    }
    kernels.finish_down(sums_.data(), plan_->samples, levels_.data());
    return levels_.data();
  }

 private:
  /// Where in the ring source row `y` lies, resized across.
  std::size_t fetch(int y) {
    y = std::clamp(y, 0, plan_->placement.source.height - 1);
    const std::size_t slot = y % held_.size();
    const std::size_t at = slot * plan_->stride;
    if (std::exchange(held_[slot], y) == y) return at;
    reader_.seek(plan_->lead.height + y);
    plan_->bilinear() ? blend_across(&narrow_ring_[at]) : filter_across(&wide_ring_[at]);
    return at;
  }

  void blend_across(std::int16_t* out) {
    reader_.pick(plan_->picks_of(0), left_.data());
    if (plan_->blends_columns) reader_.pick(plan_->picks_of(1), right_.data());
    plan_->kernels->blend_across(left_.data(), right_.data(), plan_->right_weights.data(),
                                 plan_->samples, out);
  }

  void filter_across(std::int32_t* out) {
    std::fill_n(out, plan_->stride, across_bias(plan_->interpolation));
    const std::int32_t* weights = plan_->weights.data();
    for (int t = 0; t < plan_->columns.count; ++t, weights += plan_->stride) {
      reader_.pick(plan_->picks_of(t), left_.data());
      plan_->kernels->add_across(left_.data(), weights, plan_->samples, out);
    }
    if (plan_->interpolation == Interpolation::kAntialiasBicubic)
      std::transform(out, out + plan_->samples, out, held_to_levels);
  }

  const Plan* plan_ = nullptr;
  RowReader reader_;
  std::vector<int> held_;  ///< The source row in each slot of the ring.
  std::vector<std::int16_t> narrow_ring_;
  std::vector<std::int32_t> wide_ring_, sums_;
  std::vector<std::uint8_t> left_, right_, levels_;
};

/// Writes one of `bands` equal shares of the picture's rows, and of the rows of padding.
void write_band(const Plan& plan, int band, int bands, Resizer& resizer, float* output) {
  const int top = plan.down.padding;
  const std::size_t row_size = plan.padding.size();
  const int before = plan.across.padding * plan.channels;
  const int rows = plan.down.size;
  for (int y = rows * band / bands; y < rows * (band + 1) / bands; ++y) {
    float* out = output + (top + y) * row_size;
    std::copy_n(plan.padding.data(), before, out);
    plan.kernels->normalize(resizer.row(plan.down.skipped + y), plan.normalization, plan.samples,
                            out + before);
    std::copy_n(plan.padding.data(), row_size - before - plan.samples, out + before + plan.samples);
  }
  const int spare = plan.placement.input.height - rows;
  for (int y = spare * band / bands; y < spare * (band + 1) / bands; ++y) {
    std::ranges::copy(plan.padding, output + (y < top ? y : y + rows) * row_size);
  }
}

}  // namespace

void preprocess_image(const ImageView& image, const Preprocess& preprocess,
                      const Placement& placement, float* output, ThreadPool& pool) {
  static const Isa isa = active_isa();
  preprocess_image(image, preprocess, placement, output, pool, isa);
}

void preprocess_image(const ImageView& image, const Preprocess& preprocess,
                      const Placement& placement, float* output, ThreadPool& pool, Isa isa) {
  const ImageView view = resolved(image);
  require(!view.on_device, ErrorCode::kInvalidArgument,
          "the image is in a GPU's memory, but the detector runs on the CPU");
  require(preprocess.channels == 1 || preprocess.channels == 3, ErrorCode::kUnsupported,
          "the model takes images of {} channels, not 1 or 3", preprocess.channels);
  const Size lead{view.width - placement.source.width, view.height - placement.source.height};
  require(lead.width / 2 == 0 && lead.height / 2 == 0 && std::min(lead.width, lead.height) >= 0,
          ErrorCode::kInternal, "the placement is that of another image");
  if (is_gaussian(preprocess.interpolation)) {
    return resize_gaussian(view, preprocess, placement, row_kernels(isa), output, pool);
  }

  struct Scratch {
    Plan plan;
    std::vector<Resizer> resizers;
  };
  thread_local Scratch callers_scratch;
  Scratch& scratch = callers_scratch;  // The workers must not see their own.

  // Neighbouring bands both resize the source rows at their border, so bands should not be thin.
  constexpr int kLeastRows = 32;
  const int bands = std::clamp(placement.input.height / kLeastRows, 1, pool.size());
  scratch.plan.lead = lead;
  make_plan(preprocess, placement, isa, scratch.plan);
  if (std::ssize(scratch.resizers) < bands) scratch.resizers.resize(bands);
  for (int i = 0; i < bands; ++i) scratch.resizers[i].reset(scratch.plan, view, preprocess.color);
  pool.parallel_for(bands, [&](std::int64_t band, int /*worker*/) {
    write_band(scratch.plan, static_cast<int>(band), bands, scratch.resizers[band], output);
  });
}

}  // namespace besra
