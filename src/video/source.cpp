#include "video/source.hpp"

#include <array>
#include <fstream>

#include "core/text.hpp"
#include "core/url.hpp"
#include "image/codecs.hpp"
#include "image/image_files.hpp"

namespace besra::video {

Source source_at(const std::string& location) {
  std::error_code missing;
  if (is_url(location) && !fs::exists(location, missing))
    return {Source::Kind::kUrl, location, public_name(location)};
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
