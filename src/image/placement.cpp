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

double ratio_to_fit(Size source, Size box) {
  return std::min(static_cast<double>(box.width) / source.width,
                  static_cast<double>(box.height) / source.height);
}

Size scaled(Size source, double ratio, Rounding rounding) {
  return {whole(source.width * ratio, rounding), whole(source.height * ratio, rounding)};
}

Size rounded_up(Size size, int multiple) {
  return {static_cast<int>(round_up(size.width, multiple)),
          static_cast<int>(round_up(size.height, multiple))};
}

/// Hugging Face's processors set the rule: the short side rounds to the nearest pixel, and the long
/// side as `rounding` says.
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

/// The size of the image where the input's size does not decide it.
Size scaled_freely(const Preprocess& preprocess, Size source) {
  if (preprocess.stretch_to != Size{}) return preprocess.stretch_to;
  if (preprocess.fit_within != Size{})
    return scaled(source, ratio_to_fit(source, preprocess.fit_within), preprocess.rounding);
  const Size size = scaled_by_sides(preprocess, source);
  const int multiple = std::max(preprocess.side_multiple, 1);
  return {std::max(size.width / multiple, 1) * multiple,
          std::max(size.height / multiple, 1) * multiple};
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
  double ratio = 0;
  if (preprocess.size == Size{}) {
    at.resized = scaled_freely(preprocess, source);
    at.input = rounded_up(at.resized, std::max(preprocess.size_multiple, 1));
  } else if (preprocess.center_crop) {
    at.resized = scaled_freely(preprocess, source);
    // Halves round to even, as in torchvision.
    at.left = static_cast<int>(std::nearbyint((at.input.width - at.resized.width) / 2.0));
    at.top = static_cast<int>(std::nearbyint((at.input.height - at.resized.height) / 2.0));
  } else if (preprocess.pads_to_size) {
    at.resized = scaled_freely(preprocess, source);
    if (const double room = ratio_to_fit(at.resized, at.input); room < 1)
      at.resized = scaled(at.resized, room, Rounding::kNearestEven);
  } else if (preprocess.resize != ResizeMode::kStretch) {
    const bool centred = preprocess.resize == ResizeMode::kLetterbox;
    if (const int stride = preprocess.pad_stride; stride > 0) {
      // Ultralytics' LetterBox with auto=True. It maps each axis back by its own rounded size.
      const Size largest = rounded_up(at.input, stride);
      at.resized = scaled(source, ratio_to_fit(source, largest), preprocess.rounding);
      at.input = rounded_up(at.resized, stride);
    } else if (centred && preprocess.rounding == Rounding::kDown) {
      at.resized = fitted_exactly(source, at.input);
    } else {
      ratio = ratio_to_fit(source, at.input);
      at.resized = scaled(source, ratio, preprocess.rounding);
    }
    at.left = centred ? (at.input.width - at.resized.width) / 2 : 0;
    at.top = centred ? (at.input.height - at.resized.height) / 2 : 0;
  }
  check_input_size(at.input, ErrorCode::kInvalidData);

  // The other letterboxes of YOLO map both axes back by the one ratio, not by the rounded sizes.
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
    if (*options.size != base.size) base.pads_to_size = false;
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
  if (options.resize) {
    base.center_crop = base.pads_to_size = false;
    base.pad_stride = 0;
  }
  base.resize = options.resize.value_or(base.resize);
  base.interpolation = options.interpolation.value_or(base.interpolation);
  base.color = options.color.value_or(base.color);
  return base;
}

}  // namespace besra
