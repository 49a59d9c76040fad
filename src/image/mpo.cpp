#include "image/mpo.hpp"

#include <algorithm>
#include <map>

#include "image/exif.hpp"

namespace besra {
namespace {

using namespace std::string_view_literals;

/// The upper byte of an entry's type code.
enum Kind { kUndefined = 0, kView = 2, kPrimary = 3 };

/// What the segments before a picture's first scan say.
struct Header {
  std::int64_t width = 0, height = 0;
  int components = 0;
  FileBytes index;            ///< Laid out as EXIF is. Its offsets count from its start.
  bool is_auxiliary = false;  ///< It calls itself a gain map, a depth map or a matte.
};

Header header_of(FileBytes rest) {
  constexpr int kApp1 = 0xe1, kApp2 = 0xe2, kScan = 0xda;
  constexpr std::string_view kFrameMarkers = "\xc0\xc1\xc2\xc9\xca";
  constexpr std::string_view kAuxiliary[] = {"urn:iso:std:iso:ts:21496", "hdrgm:", "HDRGainMap",
                                             "AuxiliaryImageType"};
  Header header;
  if (!text_of(rest).starts_with("\xff\xd8")) return header;
  for (rest = rest.subspan(2); rest.size() >= 4 && rest[0] == 0xff && rest[1] != kScan;) {
    const int marker = rest[1];
    if (marker == 0xff) {  // Padding.
      rest = rest.subspan(1);
      continue;
    }
    const std::size_t size = rest[2] << 8 | rest[3];
    if (size < 2 || size + 2 > rest.size()) break;
    const FileBytes data = rest.subspan(4, size - 2);
    const std::string_view text = text_of(data);
    if (marker == kApp2 && text.starts_with("MPF\0"sv)) header.index = data.subspan(4);
    if (marker == kApp2 || (marker == kApp1 && !text.starts_with("Exif"))) {
      header.is_auxiliary |= std::ranges::any_of(
          kAuxiliary, [&](std::string_view name) { return text.find(name) != text.npos; });
    }
    if (std::ranges::count(kFrameMarkers, static_cast<char>(marker)) > 0 && data.size() >= 6) {
      header.height = data[1] << 8 | data[2];
      header.width = data[3] << 8 | data[4];
      header.components = data[5];
    }
    rest = rest.subspan(2 + size);
  }
  return header;
}

/// Pillow leaves the kind of its further pictures undefined, as phones do with their maps.
bool is_page(const Header& picture, int kind, const Header& first) {
  if (kind == kView) return true;
  if ((kind != kUndefined && kind != kPrimary) || picture.is_auxiliary) return false;
  const bool has_same_shape = std::abs(picture.width * first.height -
                                       picture.height * first.width) <= first.width + first.height;
  const bool is_reduced = picture.width < first.width && has_same_shape;
  return !is_reduced && picture.components >= first.components;
}

}  // namespace

std::vector<FileBytes> jpeg_pictures(FileBytes file) {
  constexpr int kEntries = 0xb002, kEntryBytes = 16;
  std::vector<FileBytes> pictures = {file};
  const Header first = header_of(file);
  if (first.index.empty()) return pictures;
  const ExifBlock index(first.index);
  const FileBytes entries = index.bytes(kEntries);

  std::map<std::size_t, int> kinds;
  for (std::size_t at = kEntryBytes; at + kEntryBytes <= entries.size(); at += kEntryBytes) {
    const std::size_t start = first.index.data() - file.data() + index.long_at(&entries[at + 8]);
    // Editors keep the index of pictures that they drop.
    if (start < file.size() && text_of(file).substr(start).starts_with("\xff\xd8\xff")) {
      kinds[start] = static_cast<int>(index.long_at(&entries[at]) >> 16 & 0xff);
    }
  }
  for (auto entry = kinds.begin(); entry != kinds.end();) {
    const auto [start, kind] = *entry++;
    const FileBytes picture =
        file.first(entry == kinds.end() ? file.size() : entry->first).subspan(start);
    if (is_page(header_of(picture), kind, first)) pictures.push_back(picture);
  }
  return pictures;
}

}  // namespace besra
