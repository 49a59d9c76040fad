#pragma once

#include <libexif/exif-data.h>

#include "image/raster/pages.hpp"

namespace besra {

/// The first directory of an EXIF block, which describes the picture. The second is a thumbnail's.
class ExifBlock {
 public:
  /// With or without the "Exif" header. A damaged block has no tags.
  explicit ExifBlock(FileBytes block);

  /// Empty if the tag is missing.
  FileBytes bytes(int tag) const;
  std::optional<std::uint32_t> number(int tag) const;
  /// Four bytes, in the block's order.
  std::uint32_t long_at(const std::uint8_t* place) const;

 private:
  const ExifEntry* find(int tag) const;

  std::unique_ptr<ExifData, void (*)(ExifData*)> data_{exif_data_new(), exif_data_unref};
};

}  // namespace besra
