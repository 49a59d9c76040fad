#include "formats/transformers/image_processor.hpp"

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra {
namespace {

int side(const Json& value) { return static_cast<int>(value.integer(1, limits::kInputSide)); }

Size size_in(const Json& size, const std::string& prefix = "") {
  if (size.is_object()) return {side(size[prefix + "width"]), side(size[prefix + "height"])};
  if (!size.is_array()) return {side(size), side(size)};
  const std::vector<Json> sides = size.items();
  require(sides.size() == 2, "a size must hold a height and a width");
  return {side(sides[1]), side(sides[0])};
}

struct ChannelStatistics {
  std::array<float, 3> mean, std;
};
constexpr ChannelStatistics kImageNetStatistics{{0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}};
constexpr ChannelStatistics kClipStatistics{{0.48145466F, 0.4578275F, 0.40821073F},
                                            {0.26862954F, 0.26130258F, 0.27577711F}};

/// What sets one of Transformers' image processors apart from DETR's.
struct Processor {
  std::string_view prefix;       ///< Of its class's name.
  std::string_view model_types;  ///< Those that use it, between blanks.
  int square = 0;                ///< Its default size, where that is no shortest edge.
  int side_multiple = 1;
  bool normalizes = true;
  bool pads = true;
  bool antialiases = true;
  int resample = 2;
  bool follows_clip = false;    ///< Its default mean and std are CLIP's, and not ImageNet's.
  bool pads_to_square = false;  ///< It then resizes with a Gaussian filter.
};

Processor processor_of(const Json& config, std::string_view model_type) {
  constexpr Processor kProcessors[] = {
      {.prefix = "Yolos", .model_types = " yolos ", .side_multiple = 16},
      {.prefix = "RTDetr",
       .model_types = " rt_detr rt_detr_v2 d_fine deimv2 ",
       .square = 640,
       .normalizes = false,
       .pads = false},
      {.prefix = "RfDetr", .model_types = " rf_detr ", .antialiases = false},
      {.prefix = "OwlViT",
       .model_types = " owlvit ",
       .square = 768,
       .pads = false,
       .resample = 3,
       .follows_clip = true},
      {.prefix = "Owlv2",
       .model_types = " owlv2 ",
       .square = 960,
       .follows_clip = true,
       .pads_to_square = true},
      {.prefix = "ViT", .model_types = " vit ", .square = 224, .pads = false}};
  const std::string name =
      config["image_processor_type"].text_or(config["feature_extractor_type"].text_or(""));
  for (const Processor& processor : kProcessors) {
    const bool fits = name.empty() ? processor.model_types.find(fmt::format(" {} ", model_type)) !=
                                         std::string_view::npos
                                   : name.starts_with(processor.prefix);
    if (fits) return processor;
  }
  return {};
}

void read_size(const Json& config, const Processor& processor, Preprocess& preprocess) {
  const Json size = config["size"];
  if (size.is_object() && size["shortest_edge"]) {
    preprocess.short_side = side(size["shortest_edge"]);
    if (size["longest_edge"]) preprocess.long_side_limit = side(size["longest_edge"]);
  } else if (size.is_object() && size["longest_edge"]) {
    preprocess.fit_within = size_in(size["longest_edge"]);
  } else if (size.is_object() && size["max_height"]) {
    preprocess.fit_within = size_in(size, "max_");
  } else if (size.is_object() || size.is_array() || processor.square > 0) {
    preprocess.size = size ? size_in(size) : Size{processor.square, processor.square};
  } else {
    preprocess.short_side = size ? side(size) : 800;
    // A max_size of null lifts the limit.
    if (!size || std::ranges::count(config.keys(), "max_size") == 0) {
      preprocess.long_side_limit = 1333;
    } else if (config["max_size"]) {
      preprocess.long_side_limit = side(config["max_size"]);
    }
  }
  if (preprocess.short_side > 0) preprocess.side_multiple = processor.side_multiple;
}

/// Without a pad_size an image is padded to the largest of its batch, which here is itself.
void read_padding(const Json& config, const Processor& processor, Preprocess& preprocess) {
  const bool pads =
      config["do_pad"].flag_or(config["pad_and_return_pixel_mask"].flag_or(processor.pads));
  if (!pads || !config["pad_size"]) return;
  const Size padded = size_in(config["pad_size"]);
  if (padded == preprocess.size) return;
  if (padded == preprocess.fit_within) {
    preprocess.resize = ResizeMode::kTopLeft;
    preprocess.fit_within = {};
  } else {
    preprocess.stretch_to = preprocess.size;
    preprocess.pads_to_size = true;
  }
  preprocess.size = padded;
}

/// The default processor of version 4 uses SciPy, and that of version 5 torchvision.
void read_square_padding(const Json& config, SavedVersion version, Preprocess& preprocess) {
  preprocess.interpolation =
      version.major < 5 ? Interpolation::kGaussianScipy : Interpolation::kGaussian;
  if (!config["do_pad"].flag_or(true)) return;
  require(preprocess.size != Size{} && preprocess.size.width == preprocess.size.height,
          ErrorCode::kUnsupported, "padding to a square is supported only with a square size");
  preprocess.resize = ResizeMode::kTopLeft;
}

void read_crop(const Json& crop, Preprocess& preprocess) {
  if (preprocess.size == size_in(crop)) return;
  require(preprocess.size == Size{}, ErrorCode::kUnsupported,
          "do_center_crop is supported only after resizing by the shortest edge");
  preprocess.center_crop = true;
  preprocess.size = size_in(crop);
}

/// The numbers are Pillow's.
Interpolation read_filter(const Json& resample, const Processor& processor) {
  const bool antialiases = processor.antialiases;
  const std::int64_t filter = resample ? resample.integer(0, 5) : processor.resample;
  require(filter == 0 || filter == 2 || filter == 3, ErrorCode::kUnsupported,
          "resample is {}, but only 0, 2 and 3 are supported", filter);
  using enum Interpolation;
  if (filter == 0) return kNearestExact;
  if (filter == 2) return antialiases ? kAntialias : kBilinear;
  return antialiases ? kAntialiasBicubic : kBicubic;
}

std::array<float, 3> per_channel(const Json& value, std::array<float, 3> absent) {
  if (!value) return absent;
  const std::vector<Json> items = value.is_array() ? value.items() : std::vector<Json>(3, value);
  require(items.size() == 3, "image_mean and image_std must hold three numbers each");
  const auto at = [&](int c) { return static_cast<float>(items[c].number()); };
  return {at(0), at(1), at(2)};
}

}  // namespace

Preprocess read_image_processor(const Json& config, std::string_view model_type,
                                SavedVersion version) {
  Processor processor = processor_of(config, model_type);
  // Before 5.18, RF-DETR's processor antialiased as all the others do.
  processor.antialiases |= version < SavedVersion{5, 18};
  require(!config["crop_pct"], ErrorCode::kUnsupported, "crop_pct is not supported");
  Preprocess preprocess{.resize = ResizeMode::kStretch,
                        .rounding = Preprocess::Rounding::kDown,
                        .interpolation = read_filter(config["resample"], processor)};
  if (config["do_resize"].flag_or(true)) read_size(config, processor, preprocess);
  if (processor.pads_to_square) {
    read_square_padding(config, version, preprocess);
  } else if (config["do_center_crop"].flag_or(false)) {
    read_crop(config["crop_size"], preprocess);
  } else {
    read_padding(config, processor, preprocess);
  }

  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> std{1, 1, 1};
  if (config["do_normalize"].flag_or(processor.normalizes)) {
    const ChannelStatistics& usual = processor.follows_clip ? kClipStatistics : kImageNetStatistics;
    mean = per_channel(config["image_mean"], usual.mean);
    std = per_channel(config["image_std"], usual.std);
  }
  double levels = config["rescale_factor"] ? 1 / config["rescale_factor"].number() : 255;
  if (!config["do_rescale"].flag_or(true)) levels = 1;
  for (int c = 0; c < 3; ++c) {
    mean[c] = static_cast<float>(mean[c] * levels);
    std[c] = static_cast<float>(std[c] * levels);
  }
  preprocess.pad = mean;  // Padding is zero after normalising.
  // Version 4 pads the square with grey, and version 5 with black.
  if (processor.pads_to_square)
    preprocess.pad.fill(version.major < 5 ? static_cast<float>(levels / 2) : 0);
  return overridden(preprocess, {.mean = mean, .std = std});
}

}  // namespace besra
