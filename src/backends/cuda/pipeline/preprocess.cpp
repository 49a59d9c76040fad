#include "backends/cuda/pipeline/preprocess.hpp"

#include "image/gaussian_resize.hpp"
#include "image/sampling.hpp"

namespace besra::cuda {
namespace {

/// Of red, green and blue, or of Y, U and V.
std::array<SampleGrid, 3> sample_grids(const ImageView& image) {
  using enum PixelFormat;
  const auto grid = [&](int plane, int offset, int step, int x_shift = 0, int y_shift = 0) {
    return SampleGrid{image.planes[plane].data + offset, image.planes[plane].pitch, step, x_shift,
                      y_shift};
  };
  const auto packed = [&](int step, int first, int second, int third) {
    return std::array{grid(0, first, step), grid(0, second, step), grid(0, third, step)};
  };
  // clang-format off
  switch (image.format) {
    case kRgb: return packed(3, 0, 1, 2);
    case kBgr: return packed(3, 2, 1, 0);
    case kRgba: return packed(4, 0, 1, 2);
    case kBgra: return packed(4, 2, 1, 0);
    case kArgb:
    case kAyuv: return packed(4, 1, 2, 3);
    case kGray: return packed(1, 0, 0, 0);
    case kGrayAlpha: return packed(2, 0, 0, 0);
    case kNv12: return {grid(0, 0, 1), grid(1, 0, 2, 1, 1), grid(1, 1, 2, 1, 1)};
    case kNv21: return {grid(0, 0, 1), grid(1, 1, 2, 1, 1), grid(1, 0, 2, 1, 1)};
    case kI420: return {grid(0, 0, 1), grid(1, 0, 1, 1, 1), grid(2, 0, 1, 1, 1)};
    case kNv16: return {grid(0, 0, 1), grid(1, 0, 2, 1), grid(1, 1, 2, 1)};
    case kYuyv: return {grid(0, 0, 2), grid(0, 1, 4, 1), grid(0, 3, 4, 1)};
  }
  // clang-format on
  fail(ErrorCode::kInternal, "the image was not resolved");
}

bool is_yuv(PixelFormat format) {
  using enum PixelFormat;
  return std::ranges::count(std::array{kNv12, kNv21, kI420, kNv16, kYuyv, kAyuv}, format) > 0;
}

}  // namespace

ImageParameters describe_image(const DeviceImage& placed) {
  const auto& [image, preprocess, placement] = static_cast<const PlacedImage&>(placed);
  ImageParameters result{};
  std::ranges::copy(sample_grids(image), result.samples);
  result.matrix = yuv_matrix(image.color_space);
  result.is_yuv = is_yuv(image.format);
  result.blue_first = preprocess.color == ColorOrder::kBgr;
  result.first_column = image.width - placement.source.width;
  result.first_row = image.height - placement.source.height;
  result.columns =
      resized_axis(preprocess.interpolation, placement.source.width, placement.resized.width);
  result.rows =
      resized_axis(preprocess.interpolation, placement.source.height, placement.resized.height);
  if (is_gaussian(preprocess.interpolation)) {
    result.gaussian_columns = gaussian_columns(preprocess.interpolation, placement);
    result.gaussian_rows = gaussian_rows(preprocess.interpolation, placement);
  }
  result.gathered_taps = placed.gathered_taps;
  result.left = placement.left;
  result.top = placement.top;
  for (int c = 0; c < 3; ++c) {
    result.scale[c] = 1 / preprocess.std[c];
    result.bias[c] = -preprocess.mean[c] / preprocess.std[c];
    result.padding[c] = (preprocess.pad[c] - preprocess.mean[c]) / preprocess.std[c];
  }
  return result;
}

Launch preprocess_launch(const Preprocess& preprocess, Size size, const Place& place,
                         int64_t images, Address parameters, Address input) {
  require(preprocess.channels == 1 || preprocess.channels == 3, ErrorCode::kUnsupported,
          "the model takes images of {} channels, not 1 or 3", preprocess.channels);
  const std::string text =
      fmt::format(R"(#include "image/levels.hpp"
constexpr auto kInterpolation = static_cast<besra::Interpolation>({});
constexpr int kChannels = {}, kPixelStride = {};
constexpr bool kIsHalf = {};
#include "backends/cuda/pipeline/preprocess.cu"
)",
                  static_cast<int>(preprocess.interpolation), preprocess.channels, place.row_stride,
                  place.dtype == DType::kF16);
  return {.kernel = {"preprocess", text, true},
          .grid = {ceil_div(size.width, kPreprocessColumns), ceil_div(size.height, kPreprocessRows),
                   images},
          .block = {kPreprocessColumns, kPreprocessRows},
          .arguments = Arguments::of(parameters, input, size.width, size.height)};
}

}  // namespace besra::cuda
