#include <libexif/exif-data.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "image/codecs.hpp"

namespace besra {

int exif_orientation(FileBytes exif) {
  std::vector<std::uint8_t> block = {'E', 'x', 'i', 'f', 0, 0};
  if (exif.size() >= block.size() && std::ranges::equal(exif.first(block.size()), block)) {
    exif = exif.subspan(block.size());
  }
  std::ranges::copy(exif, std::back_inserter(block));

  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), block.data(), block.size());
  // The first directory describes the picture. The second is the thumbnail's.
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) {
    return static_cast<int>(exif_get_long(entry->data, order));
  }
  return entry->size >= 2 ? exif_get_short(entry->data, order) : 1;
}

Image upright(StoredImage stored) {
  const int orientation = stored.orientation;
  if (orientation < 2 || orientation > 8) return std::move(stored.image);
  const int width = stored.image.width();
  const int height = stored.image.height();
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transposed = orientation >= 5;

  const std::uint8_t* origin =
      row_of(stored.image, from_bottom ? height - 1 : 0) + (from_right ? 3 * (width - 1) : 0);
  std::ptrdiff_t x_step = from_right ? -3 : 3;
  std::ptrdiff_t y_step = std::ptrdiff_t{from_bottom ? -3 : 3} * width;
  if (transposed) std::swap(x_step, y_step);

  // In narrow strips, so that a transposed walk finds its rows still in the cache.
  constexpr int kStrip = 64;
  Image result = transposed ? Image(height, width) : Image(width, height);
  const int strip = transposed ? kStrip : width;
  for (int left = 0; left < result.width(); left += strip) {
    const int right = std::min(left + strip, result.width());
    for (int y = 0; y < result.height(); ++y) {
      std::uint8_t* row = row_of(result, y);
      for (int x = left; x < right; ++x)
        std::memcpy(row + 3 * x, origin + y * y_step + x * x_step, 3);
    }
  }
  return result;
}

}  // namespace besra
