#include "backends/cuda/pipeline/staging.hpp"

#include <cstring>
#include <numeric>

#include "core/tensor.hpp"
#include "image/pixel_format.hpp"
#include "image/sampling.hpp"

namespace besra::cuda {
namespace {

/// A few cores copy as fast as the bus does.
constexpr int kMostThreads = 4;
/// One piece crosses the bus while the next is copied.
constexpr int kPieceBytes = 1 << 20;

/// The rows that resizing reads, if those are fewer than all: a third, from 1080 rows to 360.
std::vector<int> gather_rows(DeviceImage& image) {
  const Placement& placement = image.placement;
  const int height = placement.source.height;
  if (plane_count(image.view.format) > 1 || placement.resized.height >= height ||
      is_antialiased(image.preprocess.interpolation) ||
      is_gaussian(image.preprocess.interpolation)) {
    return {};
  }
  Taps taps;
  make_taps(image.preprocess.interpolation, height, placement.resized.height, taps);
  int used = 0;
  for (int i = 0; i < std::ssize(taps.weights); ++i) {
    if (taps.weights[i] != 0) used = std::max(used, i % taps.count + 1);
  }
  if (used * placement.resized.height >= height) return {};
  image.gathered_taps = used;
  std::vector<int> rows;
  for (const int first : taps.first) {
    for (int t = 0; t < used; ++t) {
      rows.push_back(image.view.height - height + std::clamp(first + t, 0, height - 1));
    }
  }
  return rows;
}

}  // namespace

std::vector<DeviceImage> Staging::upload(std::span<const PlacedImage> images,
                                         const Stream& stream) {
  std::vector<DeviceImage> result;
  result.reserve(images.size());
  std::vector<Rows> planes;
  std::size_t bytes = 0;
  for (const PlacedImage& placed : images) {
    DeviceImage& image = result.emplace_back(DeviceImage{placed});
    if (std::exchange(image.view.on_device, true)) continue;
    for (int plane = 0; plane < plane_count(image.view.format); ++plane) {
      const PlaneExtent extent = plane_extent(image.view, plane);
      Rows rows{&image.view.planes[plane], static_cast<std::size_t>(extent.row_bytes),
                gather_rows(image)};
      if (rows.numbers.empty()) {
        rows.numbers.resize(extent.rows);
        std::iota(rows.numbers.begin(), rows.numbers.end(), 0);
      }
      bytes += rows.numbers.size() * rows.row_bytes;
      planes.push_back(std::move(rows));
    }
  }
  reserve(bytes);
  std::size_t offset = 0;
  for (const Rows& rows : planes) {
    upload_rows(rows, offset, stream);
    *rows.plane = {as_pointer<std::uint8_t>(on_device_.address() + offset),
                   static_cast<std::ptrdiff_t>(rows.row_bytes)};
    offset += rows.numbers.size() * rows.row_bytes;
  }
  return result;
}

ThreadPool& Staging::pool() {
  if (!pool_) {
    pool_ = std::make_unique<ThreadPool>(
        std::min(threads_ > 0 ? threads_ : available_cores(), kMostThreads));
  }
  return *pool_;
}

void Staging::reserve(std::size_t bytes) {
  if (bytes <= on_device_.size()) return;
  on_device_ = {};
  on_host_ = {};
  on_host_ = PinnedMemory(bytes + bytes / 4);
  on_device_ = DeviceMemory(on_host_.size());
}

void Staging::upload_rows(const Rows& rows, std::size_t offset, const Stream& stream) {
  const std::size_t step = std::max<std::size_t>(kPieceBytes / rows.row_bytes, 1);
  for (std::size_t first = 0; first < rows.numbers.size(); first += step) {
    const std::size_t count = std::min(step, rows.numbers.size() - first);
    const std::size_t at = offset + first * rows.row_bytes;
    const int bands = pool().size();
    pool().parallel_for(bands, [&](int64_t band, int) {
      for (std::size_t i = count * band / bands; i < count * (band + 1) / bands; ++i) {
        std::memcpy(on_host_.data() + at + i * rows.row_bytes,
                    rows.plane->data + rows.numbers[first + i] * rows.plane->pitch, rows.row_bytes);
      }
    });
    stream.upload(on_device_.address() + at, {on_host_.data() + at, count * rows.row_bytes});
  }
}

}  // namespace besra::cuda
