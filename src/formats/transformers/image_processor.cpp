#include "formats/transformers/image_processor.hpp"

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra {
namespace {

int side(const Json& value) { return static_cast<int>(value.integer(1, limits::kInputSide)); }

void read_size(const Json& config, Preprocess& preprocess) {
  const Json size = config["size"];
  if (!size.is_object()) {
    preprocess.short_side = size ? side(size) : 800;
    preprocess.long_side_limit = config["max_size"] ? side(config["max_size"]) : 1333;
  } else if (size["shortest_edge"]) {
    preprocess.short_side = side(size["shortest_edge"]);
    if (size["longest_edge"]) preprocess.long_side_limit = side(size["longest_edge"]);
  } else if (size["max_height"]) {
    preprocess.size = {side(size["max_width"]), side(size["max_height"])};
    preprocess.resize = ResizeMode::kTopLeft;
  } else {
    preprocess.size = {side(size["width"]), side(size["height"])};
  }
}

void read_crop(const Json& crop, Preprocess& preprocess) {
  require(preprocess.size == Size{}, ErrorCode::kUnsupported,
          "do_center_crop is supported only after resizing by the shortest edge");
  preprocess.center_crop = true;
  preprocess.size = crop.is_object() ? Size{side(crop["width"]), side(crop["height"])}
                                     : Size{side(crop), side(crop)};
}

/// The numbers are Pillow's.
Interpolation read_filter(const Json& resample) {
  const std::int64_t filter = resample ? resample.integer(0, 5) : 2;
  require(filter == 0 || filter == 2 || filter == 3, ErrorCode::kUnsupported,
          "resample is {}, but only 0, 2 and 3 are supported", filter);
  if (filter == 2) return Interpolation::kAntialias;
  return filter == 0 ? Interpolation::kNearest : Interpolation::kAntialiasBicubic;
}

std::array<float, 3> per_channel(const Json& value, std::array<float, 3> absent) {
  if (!value) return absent;
  const std::vector<Json> items = value.is_array() ? value.items() : std::vector<Json>(3, value);
  require(items.size() == 3, "image_mean and image_std must hold three numbers each");
  const auto at = [&](int c) { return static_cast<float>(items[c].number()); };
  return {at(0), at(1), at(2)};
}

}  // namespace

Preprocess read_image_processor(const Json& config) {
  require(!config["crop_pct"], ErrorCode::kUnsupported, "crop_pct is not supported");
  Preprocess preprocess{.resize = ResizeMode::kStretch,
                        .rounding = Preprocess::Rounding::kDown,
                        .interpolation = read_filter(config["resample"])};
  if (config["do_resize"].flag_or(true)) read_size(config, preprocess);
  if (config["do_center_crop"].flag_or(false)) read_crop(config["crop_size"], preprocess);

  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> std{1, 1, 1};
  if (config["do_normalize"].flag_or(true)) {
    mean = per_channel(config["image_mean"], {0.485F, 0.456F, 0.406F});
    std = per_channel(config["image_std"], {0.229F, 0.224F, 0.225F});
  }
  double levels = config["rescale_factor"] ? 1 / config["rescale_factor"].number() : 255;
  if (!config["do_rescale"].flag_or(true)) levels = 1;
  for (int c = 0; c < 3; ++c) {
    mean[c] = static_cast<float>(mean[c] * levels);
    std[c] = static_cast<float>(std[c] * levels);
  }
  preprocess.pad = mean;  // Padding is zero after normalising.
  return overridden(preprocess, {.mean = mean, .std = std});
}

}  // namespace besra
