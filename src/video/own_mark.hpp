#pragma once

#include <algorithm>
#include <string_view>

namespace besra::video {

/// An MP4 box that players pass over, which follows the first one in a video that Besra writes. A
/// program that trims or remuxes the video leaves it out, though it would keep a tag.
constexpr std::string_view kOwnMark{
    "\0\0\0\x18"
    "freewritten by Besra",
    0x18};

/// The size of the box that a file opens with, if it is an MP4's.
inline std::size_t first_box_size(std::string_view file) {
  const bool is_mp4 =
      file.size() > 8 && file.find_first_not_of('\0') == 3 && file.substr(4, 4) == "ftyp";
  return is_mp4 ? std::min<std::size_t>(static_cast<unsigned char>(file[3]), file.size()) : 0;
}

inline bool has_own_mark(std::string_view file) {
  return file.substr(first_box_size(file)).starts_with(kOwnMark);
}

}  // namespace besra::video
