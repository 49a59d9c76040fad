#include "image/pixel_format.hpp"

#include <cstdlib>

#include "core/error.hpp"
#include "image/preprocess.hpp"

namespace besra {

int plane_count(PixelFormat format) {
  using enum PixelFormat;
  if (format == kI420) return 3;
  return format == kNv12 || format == kNv21 || format == kNv16 ? 2 : 1;
}

PlaneExtent plane_extent(const ImageView& view, int plane) {
  using enum PixelFormat;
  const int pairs = (view.width + 1) / 2;
  if (plane > 0) {
    return {view.format == kI420 ? pairs : 2 * pairs,
            view.format == kNv16 ? view.height : (view.height + 1) / 2};
  }
  switch (view.format) {
    case kGray:
    case kNv12:
    case kNv21:
    case kI420:
    case kNv16:
      return {view.width, view.height};
    case kGrayAlpha:
      return {2 * view.width, view.height};
    case kRgb:
    case kBgr:
      return {3 * view.width, view.height};
    case kRgba:
    case kBgra:
    case kArgb:
    case kAyuv:
      return {4 * view.width, view.height};
    case kYuyv:
      return {4 * pairs, view.height};
  }
  fail(ErrorCode::kInvalidArgument, "{} is not a pixel format", static_cast<int>(view.format));
}

namespace {

/// Chroma that follows padded luma rows is padded alike, as cameras and video decoders lay it out.
std::ptrdiff_t default_pitch(const ImageView& view, int plane) {
  const int row_bytes = plane_extent(view, plane).row_bytes;
  if (plane == 0 || view.planes[plane].data != nullptr) return row_bytes;
  const std::ptrdiff_t before = view.planes[plane - 1].pitch;
  const bool halved = view.format == PixelFormat::kI420 && plane == 1;
  return std::max<std::ptrdiff_t>(row_bytes, halved ? (before + 1) / 2 : before);
}

}  // namespace

ImageView resolved(const ImageView& view) {
  constexpr ErrorCode kCode = ErrorCode::kInvalidArgument;
  require(view.width > 0 && view.height > 0, kCode, "the image is {}x{}, so it has no pixels",
          view.width, view.height);
  check_image_size(view.width, view.height);
  require(view.planes[0].data != nullptr, kCode, "the image's first plane has no data");
  require(
      view.color_space >= ColorSpace::kBt601Narrow && view.color_space <= ColorSpace::kBt709Full,
      kCode, "{} is not a colour space", static_cast<int>(view.color_space));

  ImageView result = view;
  for (int index = 0; index < plane_count(view.format); ++index) {
    ImageView::Plane& plane = result.planes[index];
    if (plane.pitch == 0) plane.pitch = default_pitch(result, index);
    const int row_bytes = plane_extent(view, index).row_bytes;
    require(plane.pitch >= row_bytes || plane.pitch <= -row_bytes, kCode,
            "plane {} of the image has a pitch of {} bytes, but a row takes {}", index, plane.pitch,
            row_bytes);
    if (plane.data != nullptr) continue;
    require(plane.pitch > 0 && result.planes[index - 1].pitch > 0, kCode,
            "plane {} of a bottom-up image needs its own pointer", index);
    plane.data = plane_row(result, index - 1, plane_extent(view, index - 1).rows);
  }
  return result;
}

}  // namespace besra
