#include "export/picture.hpp"

#include "detect/exported_values.hpp"
#include "export/resize.hpp"
#include "image/levels.hpp"

namespace besra {
namespace {

Term pair_of(const Term& any, Size size) {
  return any.constant({static_cast<float>(size.width), static_cast<float>(size.height)});
}

Term swapped(const Term& pair) { return pair.apply("Gather", {pair.writer->ints({1, 0})}); }

/// As ONNX lists the pads on one side of planes, for a pair of x, y.
std::string as_pads(const Term& pair) {
  Writer& w = *pair.writer;
  return w.concat({w.ints({0}), swapped(pair).as(DType::kI64).name}, 0);
}

Term as_double(const Term& x) { return x.as(DType::kF64); }

/// The size of a picture that keeps its ratio.
Term fitted(const Term& source, const Term& input, const Preprocess& preprocess) {
  Writer& w = *source.writer;
  const bool rounds_down = preprocess.rounding == Preprocess::Rounding::kDown;
  // Each side, if the other filled the input. The product comes first, so that this is exact.
  Term size = (source * swapped(input) / swapped(source)).apply(rounds_down ? "Floor" : "Round");
  if (!rounds_down || preprocess.resize != ResizeMode::kLetterbox) {
    // The YOLOs multiply by a ratio in doubles, whose last bit can cost a pixel. Runtimes that
    // compute doubles as floats would lose one elsewhere, so those keep the exact size.
    const Term ratio = (as_double(input) / as_double(source)).apply("ReduceMin");
    const Term scaled = as_double(source) * ratio;
    const Term whole = rounds_down ? scaled.as(DType::kI64) : scaled.apply("Round");
    size = if_doubles(ratio, whole.as(DType::kF32), size);
  }
  return size.at_most(input).apply("Max", {w.scalar(1)});
}

/// gray_level(), whose integers a float holds exactly.
Term gray_levels(const Term& rgb) {
  const std::vector<float> weights(std::begin(kGrayWeights), std::end(kGrayWeights));
  return ((rgb * rgb.constant(weights)).sum(-1) * 0x1p-15F + 0.5F).apply("Floor");
}

Term per_channel(const Term& any, const std::array<float, 3>& values, int channels) {
  return any.with(any.writer->weight(
      make_tensor<float>({channels, 1, 1}, {values.begin(), values.begin() + channels})));
}

/// By a product, as Besra's own: a quotient differs in the last bit, which can flip 8-bit steps.
Term normalized(const Term& x, const Preprocess& preprocess) {
  std::array<float, 3> scale{};
  std::array<float, 3> bias{};
  for (int c = 0; c < preprocess.channels; ++c) {
    scale[c] = 1 / preprocess.std[c];
    bias[c] = -preprocess.mean[c] / preprocess.std[c];
  }
  return x * per_channel(x, scale, preprocess.channels) + per_channel(x, bias, preprocess.channels);
}

/// 1 for the pixels of the input that show the picture, along x or y.
Term on_picture(const Picture& picture, int axis, int side) {
  Writer& w = *picture.offset.writer;
  const Term at = picture.offset.with(
      w.add("Range", {w.scalar(0), w.scalar(static_cast<float>(side)), w.scalar(1)}));
  const Term within = at - picture.offset.columns(axis, axis + 1);
  return picture.resized_size.columns(axis, axis + 1)
      .above(within)
      .as(DType::kF32)
      .only_where(within.above(-1));
}

Term write_pixel_mask(const Shape& shape, const Picture& picture, Size input) {
  require(shape.size() >= 2, "a pixel mask cannot have the shape {}", shape);
  Writer& w = *picture.offset.writer;
  Term mask = on_picture(picture, 1, input.height).reshape({1, -1, 1}) *
              on_picture(picture, 0, input.width);
  mask.name = w.named(mask.name, exported::side_value(InputRole::kPixelMask));
  // Some exports take the mask at a lower resolution than the image.
  for (const auto& [axis, side] : {std::pair(-2, input.height), std::pair(-1, input.width)}) {
    Ints picks(shape.end()[axis]);
    for (int64_t i = 0; i < std::ssize(picks); ++i) picks[i] = i * side / std::ssize(picks);
    if (std::ssize(picks) != side) mask.name = w.gather(mask.name, w.ints(picks), axis);
  }
  return mask;
}

}  // namespace

Picture write_preprocess(const Term& image, const Preprocess& preprocess) {
  Writer& w = *image.writer;
  w.set_scope("preprocess");
  const Term input = pair_of(image, preprocess.size);
  const Term source = swapped(image.with(w.extents(image.name, 1, 3)).as(DType::kF32));
  const bool keeps_ratio = preprocess.resize != ResizeMode::kStretch;
  const bool is_centred = preprocess.resize == ResizeMode::kLetterbox;
  const bool rounds_down = preprocess.rounding == Preprocess::Rounding::kDown;

  const Term size = keeps_ratio ? fitted(source, input, preprocess) : input;
  const Term room = input - size;
  Picture picture{.source_size = source,
                  .resized_size = size,
                  .offset = is_centred ? (room * 0.5F).apply("Floor") : input.constant({0, 0}),
                  .scale = size / source};
  if (keeps_ratio && !(is_centred && rounds_down)) {
    const Term ratio = (input / source).apply("ReduceMin");
    const Term is_sliver = input.constant({1}).above(source * ratio);
    picture.scale = is_sliver.apply("Where", {picture.scale.name, ratio.name});
  }

  const int channels = preprocess.channels;
  const bool is_bgr = channels == 3 && preprocess.color == ColorOrder::kBgr;
  Term x = image.with(w.squeeze(image.name, {0}));
  if (channels == 1) x = gray_levels(x.as(DType::kF32));
  std::array<float, 3> levels = preprocess.pad;
  if (is_bgr) std::ranges::reverse(levels);
  if (is_gaussian(preprocess.interpolation)) {
    const Term pad = per_channel(x, levels, channels);
    x = x.as(DType::kF32) - pad.reshape({channels});
    x = write_gaussian_resize(x, source, preprocess.size, picture.scale, picture.offset,
                              preprocess.interpolation) +
        pad;
  } else {
    x = write_resize(x, source, size, preprocess.interpolation);
    if (keeps_ratio) {
      const Term pad = per_channel(x, levels, channels);
      const std::string borders =
          w.concat({as_pads(picture.offset), as_pads(room - picture.offset)}, 0);
      x = (x - pad).apply("Pad", {borders}) + pad;
    }
  }
  // From here on, a runtime knows every shape.
  x = x.reshape({1, channels, preprocess.size.height, preprocess.size.width});
  x.name = w.named(x.name, channels == 1 ? exported::kGrayPicture : exported::kPicture);
  if (is_bgr) x.name = w.gather(x.name, w.ints({2, 1, 0}), 1);
  picture.pixels = normalized(x, preprocess);
  return picture;
}

Picture filling_picture(const Term& pixels, Size size) {
  const Term input = pair_of(pixels, size);
  return {pixels, input, input, input.constant({0, 0}), input.constant({1, 1})};
}

Term write_side_input(InputRole role, const TensorType& type, const Picture& picture, Size input) {
  Writer& w = *picture.offset.writer;
  w.set_scope("preprocess");
  if (role == InputRole::kPixelMask)
    return write_pixel_mask(type.shape, picture, input).reshape(type.shape).as(type.dtype);
  const Term pair = role == InputRole::kSourceSizeWh ? picture.source_size
                    : role == InputRole::kScaleHw    ? swapped(picture.scale)
                                                     : swapped(picture.resized_size);
  const Term named = pair.with(w.named(pair.reshape({1, 2}).name, exported::side_value(role)));
  return named.reshape(type.shape).as(type.dtype);
}

}  // namespace besra
