#include "image/render.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/tensor.hpp"
#include "image/codecs.hpp"
#include "image/color.hpp"
#include "image/sample_range.hpp"

namespace besra {
namespace {

std::uint8_t over_white(int level, int alpha) { return 255 - ((255 - level) * alpha + 127) / 255; }

/// Maps a range of samples to the whole numbers from 0 to `top`.
class Scale {
 public:
  Scale(Levels levels, int top) : low_(levels.low), top_(top) {
    const double count = levels.high - levels.low + 1;
    // Dropping low bits undoes every way in which programs widen samples: by 256, or by 257.
    const bool drops_bits = count > top + 1 && std::fmod(count, top + 1) == 0;
    factor_ = drops_bits ? (top + 1) / count : top / (levels.high - levels.low);
    rounding_ = drops_bits ? 0 : 0.5;
  }

  /// NaN gives 0.
  int operator()(double sample) const {
    const double level = (sample - low_) * factor_ + rounding_;
    return level > 0 ? static_cast<int>(std::min(level, top_)) : 0;
  }

 private:
  double low_, top_, factor_, rounding_;
};

/// Some programs give deep samples an alpha of 8 bits, or of the samples' own bits.
double opaque_alpha(const Raster& raster, Levels levels) {
  if (raster.opaque) return *raster.opaque;
  const double most = range_of_type(raster.samples.dtype()).high;
  if (most == 255) return most;
  const double largest = largest_sample(raster, raster.color_count(), 1);
  const bool is_narrower = largest == 255 || (largest > 255 && largest == levels.high);
  // Floats run to 1, unless they were whole numbers once.
  return is_narrower ? largest : most == 1 && largest > 2 ? std::max(largest, 255.0) : most;
}

/// Takes any samples to RGB, a row at a time.
class Renderer {
 public:
  Renderer(const Raster& raster, Levels levels, ToSrgb to_srgb)
      : raster_(raster),
        to_srgb_(std::move(to_srgb)),
        top_(to_srgb_ ? 65535 : 255),
        scale_(levels, top_),
        opaque_(raster.alpha == Alpha::kNone ? 1 : opaque_alpha(raster, levels)),
        samples_(static_cast<std::size_t>(raster.width()) * raster.channels()),
        levels_(static_cast<std::size_t>(raster.width()) * raster.color_count()),
        alphas_(raster.alpha == Alpha::kNone ? 0 : raster.width()) {}

  void render_row(int y, std::uint8_t* rgb) {
    raster_.read_row(y, samples_);
    scale_row();
    if (to_srgb_) {
      to_srgb_(levels_, rgb);
    } else {
      spread_row(rgb);
    }
    for (const std::uint8_t alpha : alphas_) {
      for (int c = 0; c < 3; ++c, ++rgb) *rgb = over_white(*rgb, alpha);
    }
  }

 private:
  void scale_row() {
    const int colors = raster_.color_count();
    const int channels = raster_.channels();
    const Scale alpha_scale({0, opaque_}, 255);
    for (std::size_t x = 0; x * channels < samples_.size(); ++x) {
      const std::span pixel(&samples_[x * channels], colors);
      double gain = 1;
      if (!alphas_.empty()) {
        const double alpha = samples_[x * channels + colors];
        alphas_[x] = alpha_scale(alpha);
        if (raster_.alpha == Alpha::kPremultiplied && alpha > 0) gain = opaque_ / alpha;
      }
      const bool is_missing = has_no_data(raster_, pixel);
      for (int c = 0; c < colors; ++c) {
        const int level = scale_(pixel[c] * gain);
        levels_[x * colors + c] = is_missing ? 0 : raster_.inverted ? top_ - level : level;
      }
    }
  }

  void spread_row(std::uint8_t* rgb) const {
    if (raster_.colors == Colors::kRgb) {
      std::ranges::copy(levels_, rgb);
    } else if (raster_.colors == Colors::kGray) {
      for (const std::uint16_t level : levels_) rgb = std::fill_n(rgb, 3, level);
    } else {
      for (std::size_t i = 0; i < levels_.size(); i += 4) {
        const int light = 255 - levels_[i + 3];
        for (int c = 0; c < 3; ++c) *rgb++ = ((255 - levels_[i + c]) * light + 127) / 255;
      }
    }
  }

  const Raster& raster_;
  ToSrgb to_srgb_;
  int top_;
  Scale scale_;
  double opaque_;
  std::vector<double> samples_;
  std::vector<std::uint16_t> levels_;
  std::vector<std::uint8_t> alphas_;
};

/// Whether the samples are levels already.
bool is_plain(const Raster& raster) {
  return raster.samples.dtype() == DType::kU8 && raster.colors != Colors::kCmyk &&
         raster.alpha != Alpha::kPremultiplied && !raster.inverted && !raster.stated;
}

/// The quick way for grey or RGB without alpha, where `level_of` maps each sample alone.
template <class T, class Map>
Image render_opaque(const Raster& raster, const Map& level_of) {
  Image image(raster.width(), raster.height());
  std::uint8_t* rgb = image.pixels().data();
  const auto samples = raster.samples.values<const T>();
  if (raster.colors == Colors::kRgb) {
    std::ranges::transform(samples, rgb, level_of);
    return image;
  }
  for (const T sample : samples) {
    rgb[0] = rgb[1] = rgb[2] = level_of(sample);
    rgb += 3;
  }
  return image;
}

bool is_opaque(const Raster& raster) {
  return raster.colors != Colors::kCmyk && raster.channels() == raster.color_count();
}

Image render_plain(const Raster& raster) {
  if (raster.image) return std::move(*raster.image);
  if (is_opaque(raster)) return render_opaque<std::uint8_t>(raster, std::identity());
  Image image(raster.width(), raster.height());
  const auto samples = raster.samples.values<const std::uint8_t>();
  const int channels = raster.channels();
  const int step = raster.colors == Colors::kGray ? 0 : 1;
  const int alpha_at = raster.alpha == Alpha::kNone ? 0 : raster.color_count();
  std::uint8_t* rgb = image.pixels().data();
  for (const auto* pixel = samples.data(); pixel != std::to_address(samples.end());
       pixel += channels, rgb += 3) {
    rgb[0] = pixel[0];
    rgb[1] = pixel[step];
    rgb[2] = pixel[2 * step];
    if (alpha_at == 0 || pixel[alpha_at] == 255) continue;
    for (int c = 0; c < 3; ++c) rgb[c] = over_white(rgb[c], pixel[alpha_at]);
  }
  return image;
}

Image render_scaled(const Raster& raster, Levels levels, ToSrgb to_srgb) {
  if (raster.samples.dtype() == DType::kU16 && is_opaque(raster) && !to_srgb && !raster.no_data &&
      !raster.inverted) {
    const Scale scale(levels, 255);
    std::vector<std::uint8_t> table(65536);
    for (int sample = 0; sample < std::ssize(table); ++sample) table[sample] = scale(sample);
    return render_opaque<std::uint16_t>(
        raster, [levels = table.data()](int sample) { return levels[sample]; });
  }
  Renderer renderer(raster, levels, std::move(to_srgb));
  Image image(raster.width(), raster.height());
  for (int y = 0; y < image.height(); ++y) renderer.render_row(y, row_of(image, y));
  return image;
}

Levels choose_levels(const Raster& raster, const ImageOptions& options) {
  const Levels whole = range_of_type(raster.samples.dtype());
  if (const auto& given = options.levels) {
    require(
        is_float(raster.samples.dtype()) || (given->low < whole.high && given->high > whole.low),
        ErrorCode::kUnsupported, "the levels {} to {} leave nothing of samples from {} to {}",
        given->low, given->high, whole.low, whole.high);
    return *given;
  }
  const bool is_deep = size_of(raster.samples.dtype()) > 1;
  const bool is_fixed = raster.coding.is_hdr() || !is_deep || raster.colors == Colors::kCmyk;
  return is_fixed ? raster.stated.value_or(whole) : range_of_deep_samples(raster);
}

}  // namespace

Raster make_rgb_raster(std::int64_t width, std::int64_t height) {
  check_image_size(width, height);
  const auto image = std::make_shared<Image>(static_cast<int>(width), static_cast<int>(height));
  Raster raster(Tensor::borrow(DType::kU8, {height, width, 3}, image->pixels().data(), image),
                Colors::kRgb);
  raster.image = image;
  return raster;
}

void check_levels(Levels levels) {
  require(levels.low < levels.high && std::isfinite(levels.high - levels.low),
          ErrorCode::kInvalidArgument, "levels are a low number and a higher one, not {} and {}",
          levels.low, levels.high);
}

Image render(Raster raster, const ImageOptions& options) {
  ToSrgb to_srgb = conversion_to_srgb(raster);
  if (is_plain(raster) && !to_srgb && !options.levels) {
    return upright({render_plain(raster), raster.orientation});
  }
  // In bytes, the value for no data is an ordinary black or white.
  if (size_of(raster.samples.dtype()) == 1) raster.no_data.reset();
  return upright({render_scaled(raster, choose_levels(raster, options), std::move(to_srgb)),
                  raster.orientation});
}

}  // namespace besra
