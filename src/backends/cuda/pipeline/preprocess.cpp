#include "backends/cuda/pipeline/preprocess.hpp"

#include "image/gaussian_resize.hpp"
#include "image/sampling.hpp"

namespace besra::cuda {
namespace {

/// Of the three colours in the order of their bytes, or of Y, U and V.
std::array<SampleGrid, 3> sample_grids(const DeviceImage& placed) {
  using enum PixelFormat;
  const ImageView& image = placed.view;
  const auto grid = [&](int plane, int offset, int step, int x_shift = 0, int y_shift = 0) {
    return SampleGrid{
        image.planes[plane].data + offset,     image.planes[plane].pitch, step, x_shift, y_shift,
        placed.stored_rows[std::min(plane, 1)]};
  };
  const auto packed = [&](int step, int first, int second, int third) {
    return std::array{grid(0, first, step), grid(0, second, step), grid(0, third, step)};
  };
  // clang-format off
  switch (image.format) {
    case kRgb:
    case kBgr: return packed(3, 0, 1, 2);
    case kRgba:
    case kBgra: return packed(4, 0, 1, 2);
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
  std::ranges::copy(sample_grids(placed), result.samples);
  result.stored_columns = placed.stored_columns;
  result.matrix = yuv_matrix(image.color_space);
  result.is_yuv = is_yuv(image.format);
  result.is_packed = !result.is_yuv && result.samples[0].step >= 3;
  const bool has_blue_first =
      image.format == PixelFormat::kBgr || image.format == PixelFormat::kBgra;
  result.is_reversed =
      has_blue_first != (preprocess.channels == 3 && preprocess.color == ColorOrder::kBgr);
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
  // More rows for each thread save work, as long as enough threads are left to fill a GPU.
  constexpr int64_t kEnoughThreads = 100'000;
  const int rows_each = static_cast<int>(
      std::clamp<int64_t>(images * size.width * size.height / kEnoughThreads, 1, kPreprocessRows));
  return {
      .kernel = {"preprocess", text, true},
      .grid = {ceil_div(size.width, kPreprocessColumns), ceil_div(size.height, rows_each), images},
      .block = {kPreprocessColumns},
      .arguments = Arguments::of(parameters, input, size.width, size.height, rows_each)};
}

}  // namespace besra::cuda
