#include "video/source.hpp"

#include <array>
#include <fstream>

#include "core/text.hpp"
#include "image/codecs.hpp"
#include "image/image_files.hpp"

namespace besra::video {

Source source_at(const std::string& location) {
  std::error_code missing;
  const std::size_t scheme = location.find("://");
  if (scheme != location.npos && !fs::exists(location, missing)) {
    const std::size_t start = scheme + 3;
    const std::size_t end = location.find_first_of("/?", start);
    const std::string authority = location.substr(start, end - start);
    // People leave slashes in passwords unescaped. Then what follows the colon is no port.
    const std::size_t mark = authority.find_last_of(":@]");
    const bool is_cut = mark != authority.npos && authority[mark] == ':' &&
                        authority.find_first_not_of("0123456789", mark + 1) != authority.npos;
    const std::size_t at = location.rfind('@', is_cut ? location.npos : end);
    const bool has_user = at != location.npos && at >= start;
    return {Source::Kind::kUrl, location,
            has_user ? location.substr(0, start) + location.substr(at + 1) : location};
  }
  const bool is_camera = location.starts_with("/dev/video") || location.starts_with("/dev/v4l/") ||
                         fs::canonical(location, missing).string().starts_with("/dev/video");
  return {is_camera ? Source::Kind::kCamera : Source::Kind::kFile, location, location};
}

bool may_be_video(const std::string& location) {
  if (source_at(location).kind != Source::Kind::kFile) return true;
  std::error_code missing;
  if (looks_like_a_picture(location) || !fs::is_regular_file(location, missing)) return false;
  // A row of JPEG files starts as one does.
  const std::string extension = lowercase(fs::path(location).extension().string());
  if (extension == ".mjpeg" || extension == ".mjpg") return true;
  std::array<char, 32> start{};
  const auto size = std::ifstream(location).read(start.data(), start.size()).gcount();
  return size > 0 && !has_still_signature({start.data(), static_cast<std::size_t>(size)});
}

}  // namespace besra::video
