#pragma once

#include <algorithm>
#include <string_view>

namespace besra {

/// Whether the ftyp box that starts an ISO media file, such as HEIC, AVIF or MP4, lists `brand`.
inline bool has_brand(std::string_view start, std::string_view brand) {
  if (start.size() < 12 || start.substr(4, 4) != "ftyp") return false;
  std::size_t size = 0;
  for (const unsigned char byte : start.substr(0, 4)) size = size << 8 | byte;
  // The major brand, a version, and the compatible brands.
  for (std::size_t at = 8; at + 4 <= std::min(size, start.size()); at += at == 8 ? 8 : 4) {
    if (start.substr(at, 4) == brand) return true;
  }
  return false;
}

}  // namespace besra
