#include <algorithm>
#include <cmath>

#include "core/limits.hpp"
#include "core/tensor.hpp"
#include "image/preprocess.hpp"

namespace besra {
namespace {

using Rounding = Preprocess::Rounding;

/// A sliver of a picture still gets one pixel.
int whole(double side, Rounding rounding) {
  const double rounded = rounding == Rounding::kDown ? std::floor(side) : std::nearbyint(side);
  return static_cast<int>(std::clamp(rounded, 1.0, static_cast<double>(limits::kImageSide)));
}

/// The size at which the input follows the image. Hugging Face's processors set the rule: the
/// short side rounds to the nearest pixel, and the long side as `rounding` says.
Size scaled_by_sides(const Preprocess& preprocess, Size source) {
  const double shorter = std::min(source.width, source.height);
  const double longer = std::max(source.width, source.height);
  double target = preprocess.short_side > 0 ? preprocess.short_side : shorter;
  if (preprocess.long_side_limit > 0 && longer / shorter * target > preprocess.long_side_limit) {
    target = preprocess.long_side_limit * shorter / longer;
  }
  const int short_side = whole(target, Rounding::kNearestEven);
  if (short_side == shorter && target >= 0.5) return source;
  const int long_side = whole(target * longer / shorter, preprocess.rounding);
  return source.width < source.height ? Size{short_side, long_side} : Size{long_side, short_side};
}

/// Darknet's letterbox, which works in integers.
Size fitted_exactly(Size source, Size input) {
  const int64_t width = int64_t{source.width} * input.height / source.height;
  const int64_t height = int64_t{source.height} * input.width / source.width;
  return {static_cast<int>(std::clamp<int64_t>(width, 1, input.width)),
          static_cast<int>(std::clamp<int64_t>(height, 1, input.height))};
}

void check_input_size(Size size, ErrorCode code_if_empty) {
  require(size.width > 0 && size.height > 0, code_if_empty,
          "the input size must be positive, not {}x{}", size.width, size.height);
  require(std::max(size.width, size.height) <= limits::kInputSide, ErrorCode::kLimitExceeded,
          "the input size {}x{} is past the limit of {} a side", size.width, size.height,
          limits::kInputSide);
}

}  // namespace

Placement place(const Preprocess& preprocess, Size source) {
  require(source.width > 0 && source.height > 0, ErrorCode::kInvalidArgument,
          "the image is {}x{}, so it has no pixels", source.width, source.height);
  Placement at{.source = source, .input = preprocess.size, .resized = preprocess.size};
  const bool follows_image = preprocess.size == Size{};
  if (follows_image) {
    at.resized = scaled_by_sides(preprocess, source);
    const int multiple = std::max(preprocess.size_multiple, 1);
    at.input = {static_cast<int>(round_up(at.resized.width, multiple)),
                static_cast<int>(round_up(at.resized.height, multiple))};
  }
  check_input_size(at.input, ErrorCode::kInvalidData);

  const bool crops = !follows_image && preprocess.center_crop;
  if (crops) {
    at.resized = scaled_by_sides(preprocess, source);
    // Halves round to even, as in torchvision.
    at.left = static_cast<int>(std::nearbyint((at.input.width - at.resized.width) / 2.0));
    at.top = static_cast<int>(std::nearbyint((at.input.height - at.resized.height) / 2.0));
  }
  const bool keeps_ratio = !follows_image && !crops && preprocess.resize != ResizeMode::kStretch;
  const bool centred = keeps_ratio && preprocess.resize == ResizeMode::kLetterbox;
  double ratio = 0;
  if (centred && preprocess.rounding == Rounding::kDown) {
    at.resized = fitted_exactly(source, at.input);
  } else if (keeps_ratio) {
    ratio = std::min(static_cast<double>(at.input.width) / source.width,
                     static_cast<double>(at.input.height) / source.height);
    at.resized = {whole(source.width * ratio, preprocess.rounding),
                  whole(source.height * ratio, preprocess.rounding)};
  }
  if (centred) {
    at.left = (at.input.width - at.resized.width) / 2;
    at.top = (at.input.height - at.resized.height) / 2;
  }
  // The YOLO letterboxes map both axes back by the one ratio, not by the rounded sizes.
  const auto scale = [&](int resized, int side) {
    return static_cast<float>(ratio * side >= 1 ? ratio : static_cast<double>(resized) / side);
  };
  at.scale_x = scale(at.resized.width, source.width);
  at.scale_y = scale(at.resized.height, source.height);
  return at;
}

Preprocess overridden(Preprocess base, const PreprocessOptions& options) {
  constexpr ErrorCode kCode = ErrorCode::kInvalidArgument;
  if (options.size) {
    check_input_size(*options.size, kCode);
    if (base.center_crop && base.size != Size{}) {  // The crop keeps its share of the picture.
      const double growth = std::max(1.0 * options.size->width / base.size.width,
                                     1.0 * options.size->height / base.size.height);
      base.short_side = whole(base.short_side * growth, Rounding::kNearestEven);
    }
    base.size = *options.size;
  }
  if (options.pad_value) {
    require(*options.pad_value >= 0 && *options.pad_value <= 255, kCode,
            "the pad value must be from 0 to 255, not {}", *options.pad_value);
    base.pad.fill(*options.pad_value);
  }
  if (options.mean) {
    require(std::ranges::all_of(*options.mean, [](float mean) { return std::isfinite(mean); }),
            kCode, "the mean must be finite, not {}", *options.mean);
    base.mean = *options.mean;
  }
  if (options.std) {
    require(std::ranges::all_of(*options.std, [](float s) { return std::isnormal(s) && s > 0; }),
            kCode, "the standard deviation must be positive, not {}", *options.std);
    base.std = *options.std;
  }
  if (options.resize) base.center_crop = false;
  base.resize = options.resize.value_or(base.resize);
  base.interpolation = options.interpolation.value_or(base.interpolation);
  base.color = options.color.value_or(base.color);
  return base;
}

}  // namespace besra
