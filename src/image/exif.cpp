#include "image/exif.hpp"

#include <algorithm>

#include "image/codecs.hpp"

namespace besra {

ExifBlock::ExifBlock(FileBytes block) {
  std::vector<std::uint8_t> headed = {'E', 'x', 'i', 'f', 0, 0};
  if (text_of(block).starts_with(text_of(headed))) block = block.subspan(headed.size());
  std::ranges::copy(block, std::back_inserter(headed));
  if (!data_) throw std::bad_alloc();
  exif_data_unset_option(data_.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_unset_option(data_.get(), EXIF_DATA_OPTION_IGNORE_UNKNOWN_TAGS);
  exif_data_load_data(data_.get(), headed.data(), headed.size());
}

const ExifEntry* ExifBlock::find(int tag) const {
  const ExifEntry* entry = exif_content_get_entry(data_->ifd[EXIF_IFD_0], ExifTag(tag));
  return entry != nullptr && entry->data != nullptr ? entry : nullptr;
}

FileBytes ExifBlock::bytes(int tag) const {
  const ExifEntry* entry = find(tag);
  return entry == nullptr ? FileBytes() : FileBytes(entry->data, entry->size);
}

std::optional<std::uint32_t> ExifBlock::number(int tag) const {
  const ExifEntry* entry = find(tag);
  if (entry == nullptr || entry->size < 2) return std::nullopt;
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) return long_at(entry->data);
  return exif_get_short(entry->data, exif_data_get_byte_order(data_.get()));
}

std::uint32_t ExifBlock::long_at(const std::uint8_t* place) const {
  return exif_get_long(place, exif_data_get_byte_order(data_.get()));
}

int exif_orientation(FileBytes exif) {
  return static_cast<int>(ExifBlock(exif).number(EXIF_TAG_ORIENTATION).value_or(1));
}

}  // namespace besra
