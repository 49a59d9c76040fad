#include "core/error.hpp"
#include "image/pixel_format.hpp"
#include "native.hpp"

namespace besra::python {

constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;

/// An array of bytes, as rows, columns and channels.
struct HeldFrame::Samples {
  const std::uint8_t* data = nullptr;
  std::int64_t rows = 0, columns = 0, channels = 0;
  std::int64_t row_step = 0, column_step = 0, channel_step = 0;

  std::int64_t row_bytes() const { return columns * channels; }
};

HeldFrame::Samples HeldFrame::import(nb::handle object) {
  nb::ndarray<nb::ro>& array = arrays_.emplace_back();
  if (object.is_none() || !nb::try_cast(object, array, false)) {
    throw nb::type_error(
        "an image is a path, a file's bytes, a NumPy or DLPack array, a PIL image or a Frame");
  }
  require(array.dtype() == nb::dtype<std::uint8_t>(), kWrong,
          "an image's elements must be uint8, from 0 to 255");
  const bool flat = array.ndim() == 2;
  require(flat || (array.ndim() == 3 && array.shape(2) >= 1 && array.shape(2) <= 4), kWrong,
          "an image's shape is (height, width) or (height, width, channels), not ({})",
          fmt::to_string(fmt::join(std::span(array.shape_ptr(), array.ndim()), ", ")));
  require(array.size() > 0, kWrong, "the image has no pixels");
  check_image_size(array.shape_ptr()[1], array.shape_ptr()[0]);

  const int device = array.device_type();
  const bool on_device = device == nb::device::cuda::value;
  require(on_device || device == nb::device::cpu::value || device == nb::device::cuda_host::value,
          ErrorCode::kUnsupported, "an image must be in the memory of the host or of a CUDA GPU");
  require(arrays_.size() == 1 || on_device == frame_.image.on_device, kWrong,
          "an image's planes must be on one device");
  frame_.image.on_device = on_device;
  return {static_cast<const std::uint8_t*>(array.data()),
          array.shape_ptr()[0],
          array.shape_ptr()[1],
          flat ? 1 : array.shape_ptr()[2],
          array.stride(0),
          array.stride(1),
          flat ? 1 : array.stride(2)};
}

ImageView::Plane HeldFrame::plane_of(const Samples& s, bool must_be_dense) {
  // The step along an axis of one element means nothing.
  const std::int64_t pitch = s.rows == 1 ? s.row_bytes() : s.row_step;
  const bool dense_rows =
      (s.channels == 1 || s.channel_step == 1) && (s.columns == 1 || s.column_step == s.channels);
  if (dense_rows && (must_be_dense ? pitch == s.row_bytes() : std::abs(pitch) >= s.row_bytes())) {
    return {s.data, pitch};
  }
  require(!frame_.image.on_device, kWrong,
          "the pixels of each row of an image on a GPU must be contiguous");
  std::uint8_t* copy = copies_.emplace_back(s.rows * s.row_bytes()).data();
  without_gil([&s, to = copy]() mutable {
    for (std::int64_t y = 0; y < s.rows; ++y) {
      for (std::int64_t x = 0; x < s.columns; ++x) {
        const std::uint8_t* pixel = s.data + y * s.row_step + x * s.column_step;
        for (std::int64_t c = 0; c < s.channels; ++c) *to++ = pixel[c * s.channel_step];
      }
    }
  });
  return {copy, s.row_bytes()};
}

/// One array with the chroma rows below the luma rows, as OpenCV and most decoders give it.
void HeldFrame::split_stacked(const Samples& samples) {
  ImageView& image = frame_.image;
  const bool full_height = image.format == PixelFormat::kNv16;
  require(samples.channels == 1 && samples.columns % 2 == 0 &&
              samples.rows % (full_height ? 2 : 3) == 0,
          kWrong,
          "one array for all planes has the shape ({}, width), with even sides; otherwise give a "
          "list of planes",
          full_height ? "height * 2" : "height * 3 / 2");
  image.height = static_cast<int>(full_height ? samples.rows / 2 : samples.rows / 3 * 2);
  const ImageView::Plane luma = plane_of(samples, image.format == PixelFormat::kI420);
  image.planes[0] = luma;
  if (plane_count(image.format) == 2) {
    image.planes[1] = {luma.data + image.height * luma.pitch, luma.pitch};
  }
}

HeldFrame::HeldFrame(const nb::list& planes, std::optional<int> format, int color_space, Crop crop,
                     const NamedOptions& preprocess) {
  using enum PixelFormat;
  frame_.preprocess = preprocess.only({kPreprocess}).load().preprocess;
  frame_.crop = rect_of(crop);
  require(planes.size() > 0, kWrong, "the list of planes is empty");

  Samples samples = import(planes[0]);
  constexpr PixelFormat kByChannels[] = {kGray, kGrayAlpha, kRgb, kRgba};
  ImageView& image = frame_.image;
  image.format = format ? static_cast<PixelFormat>(*format) : kByChannels[samples.channels - 1];
  image.width = static_cast<int>(samples.columns);
  image.height = static_cast<int>(samples.rows);
  image.color_space = static_cast<ColorSpace>(color_space);

  const int count = plane_count(image.format);
  if (count > 1 && planes.size() == 1) {
    split_stacked(samples);
    return;
  }
  require(planes.size() == count, kWrong, "this pixel format has {} planes, not {}", count,
          planes.size());
  // `pixels[..., ::-1]` is the other format in place.
  if ((image.format == kRgb || image.format == kBgr) && samples.channel_step == -1) {
    image.format = image.format == kRgb ? kBgr : kRgb;
    samples.data -= samples.channels - 1;
    samples.channel_step = 1;
  }
  for (int index = 0; index < count; ++index) {
    if (index > 0) samples = import(planes[index]);
    const PlaneExtent extent = plane_extent(image, index);
    require(samples.rows == extent.rows && samples.row_bytes() == extent.row_bytes, kWrong,
            "plane {} of a {}x{} image in this format has {} rows of {} bytes, not {} of {}", index,
            image.width, image.height, extent.rows, extent.row_bytes, samples.rows,
            samples.row_bytes());
    image.planes[index] = plane_of(samples, false);
  }
}

std::optional<Rect> rect_of(Crop crop) {
  if (!crop) return std::nullopt;
  const auto [left, top, width, height] = *crop;
  return Rect{left, top, width, height};
}

std::vector<Frame> frames_of(nb::handle frames) {
  std::vector<Frame> result;
  for (const nb::handle frame : frames) result.push_back(nb::cast<const HeldFrame&>(frame).frame());
  return result;
}

}  // namespace besra::python
