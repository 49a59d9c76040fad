#include "export/picture.hpp"

#include "core/log.hpp"

namespace besra {
namespace {

Term swapped(const Term& pair) { return pair.apply("Gather", {pair.writer->ints({1, 0})}); }

/// As ONNX lists the extents of an image: a pair of x, y after the `leading` two.
std::string as_extents(const Term& pair, const Ints& leading) {
  Writer& w = *pair.writer;
  return w.concat({w.ints(leading), w.cast(swapped(pair).name, DType::kI64)}, 0);
}

Attributes resizing(Interpolation interpolation) {
  if (interpolation == Interpolation::kNearest)
    return {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}};
  if (interpolation == Interpolation::kAntialias)
    warn("the export resizes without the model's antialiasing, which few runtimes have");
  return {{"mode", interpolation == Interpolation::kBicubic ? "cubic" : "linear"}};
}

Term in_network_colors(const Term& rgb, const Preprocess& preprocess) {
  Writer& w = *rgb.writer;
  if (preprocess.channels == 1)
    return (rgb * rgb.constant({0.299F, 0.587F, 0.114F}).reshape({3, 1, 1})).sum(1);
  if (preprocess.color == ColorOrder::kRgb) return rgb;
  return rgb.with(w.gather(rgb.name, w.ints({2, 1, 0}), 1));
}

}  // namespace

Picture write_preprocess(const Term& image, const Preprocess& preprocess) {
  Writer& w = *image.writer;
  w.set_scope("preprocess");
  const Term input = image.constant(
      {static_cast<float>(preprocess.size.width), static_cast<float>(preprocess.size.height)});
  const Term source = swapped(image.with(w.cast(w.extents(image.name, 1, 3), DType::kF32)));
  const bool keeps_ratio = preprocess.resize != ResizeMode::kStretch;
  const bool is_centred = preprocess.resize == ResizeMode::kLetterbox;
  const bool rounds_down = preprocess.rounding == Preprocess::Rounding::kDown;

  Term resized = input;
  if (keeps_ratio) {
    // Each side, if the other filled the input. The product comes first, so that this is exact.
    resized = (source * swapped(input) / swapped(source))
                  .apply(rounds_down ? "Floor" : "Round")
                  .apply("Min", {input.name})
                  .apply("Max", {w.scalar(1)});
  }
  const Term room = input - resized;
  Picture picture{.source_size = source,
                  .offset = is_centred ? (room * 0.5F).apply("Floor") : input.constant({0, 0}),
                  .scale = resized / source};
  if (keeps_ratio && !(is_centred && rounds_down))
    picture.scale = (input / source).apply("ReduceMin") * input.constant({1, 1});

  const auto per_channel = [&](const std::array<float, 3>& values) {
    return image.with(w.weight(make_tensor<float>(
        {preprocess.channels, 1, 1}, {values.begin(), values.begin() + preprocess.channels})));
  };
  Term x = image.with(w.transpose(w.cast(image.name, DType::kF32), {0, 3, 1, 2}));
  x = x.apply("Resize", {"", "", as_extents(resized, {1, 3})}, resizing(preprocess.interpolation));
  if (preprocess.interpolation == Interpolation::kBicubic) x = x.with(w.clip(x.name, 0, 255));
  x = in_network_colors(x.apply("Round"), preprocess);  // Besra, too, resizes to whole levels.
  if (keeps_ratio) {
    const Term pad = per_channel(preprocess.pad);
    const std::string borders = w.concat(
        {as_extents(picture.offset, {0, 0}), as_extents(room - picture.offset, {0, 0})}, 0);
    x = (x - pad).apply("Pad", {borders}) + pad;
  }
  x = (x - per_channel(preprocess.mean)) / per_channel(preprocess.std);
  // From here on, a runtime knows every shape.
  picture.pixels =
      x.reshape({1, preprocess.channels, preprocess.size.height, preprocess.size.width});
  return picture;
}

}  // namespace besra
