#include "image/render.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"
#include "core/tensor.hpp"
#include "image/codecs.hpp"
#include "image/color.hpp"
#include "image/raster/alpha.hpp"
#include "image/sample_range.hpp"

namespace besra {
namespace {

std::uint8_t over_white(int level, int alpha) { return 255 - ((255 - level) * alpha + 127) / 255; }

/// What shows of a colour under plain ink of its opposite, and black.
std::uint8_t under_inks(unsigned ink, unsigned black) {
  return ((255 - ink) * (255 - black) + 127) / 255;
}

/// Whether all the colours of `pixel` are the file's mark for no data.
template <class T>
bool has_no_data(std::optional<double> mark, const T* pixel, int colors) {
  return mark && std::count(pixel, pixel + colors, *mark) == colors;
}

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

/// Takes any samples to RGB, a row at a time.
class Renderer {
 public:
  Renderer(const Raster& raster, Levels levels, double opaque, ToSrgb to_srgb)
      : raster_(raster),
        to_srgb_(std::move(to_srgb)),
        top_(to_srgb_ ? 65535 : 255),
        scale_(levels, top_),
        opaque_(opaque),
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
      const double* pixel = &samples_[x * channels];
      double gain = 1;
      if (!alphas_.empty()) {
        const double alpha = pixel[colors];
        alphas_[x] = alpha_scale(alpha);
        if (raster_.alpha == Alpha::kPremultiplied && alpha > 0) gain = opaque_ / alpha;
      }
      const bool is_missing = has_no_data(raster_.no_data, pixel, colors);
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
        for (int c = 0; c < 3; ++c) *rgb++ = under_inks(levels_[i + c], levels_[i + 3]);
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

/// The level of each value of T, at that value's bits.
template <class T>
std::vector<std::uint8_t> table_of(Levels levels, bool inverted) {
  using Bits = std::make_unsigned_t<T>;
  const Scale scale(levels, 255);
  std::vector<std::uint8_t> table(std::size_t{1} << 8 * sizeof(T));
  for (std::size_t i = 0; i < table.size(); ++i) {
    const int level = scale(static_cast<T>(static_cast<Bits>(i)));
    table[i] = inverted ? 255 - level : level;
  }
  return table;
}

/// The quick way, for whole samples of 8 or 16 bits whose colours need no conversion.
template <class T, int kColors>
class TableRenderer {
 public:
  TableRenderer(const Raster& raster, Levels levels, double opaque)
      : raster_(raster), table_(table_of<T>(levels, raster.inverted)), opaque_(opaque) {}

  void render_row(int y, std::uint8_t* rgb) const {
    const T* const row = raster_.row<T>(y);
    const std::ptrdiff_t width = raster_.width();
    const int channels = raster_.channels();
    const std::uint8_t* const table = table_.data();
    for (std::ptrdiff_t x = 0; x < width; ++x) paint(table, row + x * channels, rgb + 3 * x);

    if (const std::optional<double> mark = raster_.no_data) {
      for (std::ptrdiff_t x = 0; x < width; ++x) {
        if (has_no_data(mark, row + x * channels, kColors)) std::fill_n(rgb + 3 * x, 3, 0);
      }
    }
    if (raster_.alpha == Alpha::kNone) return;
    const auto opaque = static_cast<T>(opaque_);
    const Scale alpha_scale({0, opaque_}, 255);
    for (std::ptrdiff_t x = 0; x < width; ++x) {
      const T* pixel = row + x * channels;
      if (pixel[kColors] < opaque) blend(pixel, alpha_scale(pixel[kColors]), rgb + 3 * x);
    }
  }

 private:
  [[gnu::always_inline]] static void paint(const std::uint8_t* table, const T* pixel,
                                           std::uint8_t* rgb) {
    const auto level = [&](int c) { return table[static_cast<std::make_unsigned_t<T>>(pixel[c])]; };
    std::uint8_t red = level(0);
    std::uint8_t green = level(kColors == 1 ? 0 : 1);
    std::uint8_t blue = level(kColors == 1 ? 0 : 2);
    if constexpr (kColors == 4) {
      const std::uint8_t black = level(3);
      red = under_inks(red, black);
      green = under_inks(green, black);
      blue = under_inks(blue, black);
    }
    rgb[0] = red;
    rgb[1] = green;
    rgb[2] = blue;
  }

  void blend(const T* pixel, int alpha, std::uint8_t* rgb) const {
    if (raster_.alpha == Alpha::kPremultiplied && alpha > 0) {
      constexpr double kLowest = std::numeric_limits<T>::min();
      constexpr double kHighest = std::numeric_limits<T>::max();
      const double gain = opaque_ / pixel[kColors];
      T straight[kColors];
      for (int c = 0; c < kColors; ++c) {
        straight[c] = static_cast<T>(std::clamp(pixel[c] * gain + 0.5, kLowest, kHighest));
      }
      paint(table_.data(), straight, rgb);
    }
    for (int c = 0; c < 3; ++c) rgb[c] = over_white(rgb[c], alpha);
  }

  const Raster& raster_;
  std::vector<std::uint8_t> table_;
  double opaque_;
};

template <class RowRenderer>
Image render_rows(const Raster& raster, RowRenderer&& renderer) {
  Image image(raster.width(), raster.height());
  for (int y = 0; y < image.height(); ++y) renderer.render_row(y, row_of(image, y));
  return image;
}

template <class T>
Image render_by_table(const Raster& raster, Levels levels, double opaque) {
  if (raster.colors == Colors::kGray) {
    return render_rows(raster, TableRenderer<T, 1>(raster, levels, opaque));
  }
  return raster.colors == Colors::kRgb
             ? render_rows(raster, TableRenderer<T, 3>(raster, levels, opaque))
             : render_rows(raster, TableRenderer<T, 4>(raster, levels, opaque));
}

Image render_scaled(const Raster& raster, Levels levels, ToSrgb to_srgb) {
  const double opaque = raster.alpha == Alpha::kNone ? 1 : opaque_alpha(raster, levels.high);
  if (!to_srgb) {
    const DType dtype = raster.samples.dtype();
    if (dtype == DType::kU8) return render_by_table<std::uint8_t>(raster, levels, opaque);
    if (dtype == DType::kU16) return render_by_table<std::uint16_t>(raster, levels, opaque);
    if (dtype == DType::kI16) return render_by_table<std::int16_t>(raster, levels, opaque);
  }
  return render_rows(raster, Renderer(raster, levels, opaque, std::move(to_srgb)));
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
  if (raster.image && !raster.inverted && !raster.stated && !to_srgb && !options.levels) {
    return upright({std::move(*raster.image), raster.orientation});
  }
  // In bytes, the value for no data is an ordinary black or white.
  if (size_of(raster.samples.dtype()) == 1) raster.no_data.reset();
  return upright({render_scaled(raster, choose_levels(raster, options), std::move(to_srgb)),
                  raster.orientation});
}

}  // namespace besra
