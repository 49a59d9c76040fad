#include "backends/cuda/pipeline/staging.hpp"

#include <cstring>

#include "core/tensor.hpp"
#include "image/pixel_format.hpp"

namespace besra::cuda {
namespace {

/// A few cores copy as fast as the bus does.
constexpr int kMostThreads = 4;
/// One piece crosses the bus while the next is copied.
constexpr int kPieceBytes = 1 << 20;

std::size_t bytes_of(PlaneExtent extent) {
  return round_up(int64_t{extent.row_bytes} * extent.rows, 256);
}

}  // namespace

std::vector<PlacedImage> Staging::upload(std::span<const PlacedImage> images,
                                         const Stream& stream) {
  std::size_t bytes = 0;
  for (const PlacedImage& placed : images) {
    const ImageView& image = placed.view;
    for (int plane = 0; !image.on_device && plane < plane_count(image.format); ++plane) {
      bytes += bytes_of(plane_extent(image, plane));
    }
  }
  if (bytes > on_device_.size()) {
    on_device_ = {};
    on_host_ = {};
    on_host_ = PinnedMemory(bytes + bytes / 4);
    on_device_ = DeviceMemory(on_host_.size());
  }
  if (bytes > 0 && !pool_) {
    pool_ = std::make_unique<ThreadPool>(
        std::min(threads_ > 0 ? threads_ : available_cores(), kMostThreads));
  }

  std::vector<PlacedImage> views(images.begin(), images.end());
  std::size_t offset = 0;
  for (PlacedImage& placed : views) {
    ImageView& view = placed.view;
    for (int plane = 0; !view.on_device && plane < plane_count(view.format); ++plane) {
      view.planes[plane] = upload_plane(view, plane, offset, stream);
    }
    view.on_device = true;
  }
  return views;
}

ImageView::Plane Staging::upload_plane(const ImageView& image, int plane, std::size_t& offset,
                                       const Stream& stream) {
  const PlaneExtent extent = plane_extent(image, plane);
  const std::size_t row_bytes = extent.row_bytes;
  const std::size_t start = std::exchange(offset, offset + bytes_of(extent));
  const int step = std::max(kPieceBytes / extent.row_bytes, 1);
  for (int first = 0; first < extent.rows; first += step) {
    const int rows = std::min(step, extent.rows - first);
    const std::size_t at = start + first * row_bytes;
    const int bands = pool_->size();
    pool_->parallel_for(bands, [&](int64_t band, int) {
      for (auto row = rows * band / bands; row < rows * (band + 1) / bands; ++row) {
        std::memcpy(on_host_.data() + at + row * row_bytes,
                    plane_row(image, plane, first + static_cast<int>(row)), row_bytes);
      }
    });
    stream.upload(on_device_.address() + at, {on_host_.data() + at, rows * row_bytes});
  }
  return {as_pointer<std::uint8_t>(on_device_.address() + start), extent.row_bytes};
}

}  // namespace besra::cuda
