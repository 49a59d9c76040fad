#include "image/placed_image.hpp"

#include "core/error.hpp"
#include "image/pixel_format.hpp"

namespace besra {
namespace {

ImageView cropped(ImageView view, Rect crop) {
  using enum PixelFormat;
  require(crop.left >= 0 && crop.top >= 0 && crop.width > 0 && crop.height > 0 &&
              crop.width <= view.width - crop.left && crop.height <= view.height - crop.top,
          ErrorCode::kInvalidArgument, "the crop of {}x{} at {},{} is not within the {}x{} image",
          crop.width, crop.height, crop.left, crop.top, view.width, view.height);
  const bool shares_columns = plane_count(view.format) > 1 || view.format == kYuyv;
  const bool shares_rows = plane_count(view.format) > 1 && view.format != kNv16;
  ImageView before = view;  // What lies above and left of the result.
  before.width = shares_columns ? crop.left & ~1 : crop.left;
  before.height = shares_rows ? crop.top & ~1 : crop.top;
  for (int plane = 0; plane < plane_count(view.format); ++plane) {
    const PlaneExtent skipped = plane_extent(before, plane);
    view.planes[plane].data = plane_row(before, plane, skipped.rows) + skipped.row_bytes;
  }
  view.width = crop.left + crop.width - before.width;
  view.height = crop.top + crop.height - before.height;
  return view;
}

}  // namespace

Frame with_defaults(Frame frame, const InputOptions& fixed) {
  const auto fill = [](auto& own, const auto& fallback) {
    if (!own) own = fallback;
  };
  auto& [size, resize, interpolation, pad_value, color, mean, std] = frame.preprocess;
  fill(frame.crop, fixed.crop);
  fill(size, fixed.preprocess.size);
  fill(resize, fixed.preprocess.resize);
  fill(interpolation, fixed.preprocess.interpolation);
  fill(pad_value, fixed.preprocess.pad_value);
  fill(color, fixed.preprocess.color);
  fill(mean, fixed.preprocess.mean);
  fill(std, fixed.preprocess.std);
  return frame;
}

PlacedImage place(const Preprocess& base, const Frame& frame) {
  const ImageView whole = resolved(frame.image);
  const Rect crop = frame.crop.value_or(Rect{0, 0, whole.width, whole.height});
  const ImageView view = cropped(whole, crop);
  const Preprocess preprocess = overridden(base, frame.preprocess);
  return {view, preprocess, place(preprocess, Size{crop.width, crop.height})};
}

}  // namespace besra
