#include "video/source.hpp"

#include "core/text.hpp"
#include "core/url.hpp"
#include "image/folder.hpp"
#include "image/formats.hpp"

namespace besra::video {

Source source_at(const std::string& location) {
  std::error_code missing;
  if (is_url(location) && !fs::exists(location, missing))
    return {Source::Kind::kUrl, location, public_name(location)};
  const bool is_camera = location.starts_with("/dev/video") || location.starts_with("/dev/v4l/") ||
                         fs::canonical(location, missing).string().starts_with("/dev/video");
  return {is_camera ? Source::Kind::kCamera : Source::Kind::kFile, location,
          public_name_of_missing(location)};
}

bool may_be_video(const std::string& location) {
  if (source_at(location).kind != Source::Kind::kFile) return true;
  std::error_code missing;
  if (!fs::is_regular_file(location, missing)) return false;
  // A row of JPEG files starts as one does.
  const std::string extension = lowercase(fs::path(location).extension().string());
  if (extension == ".mjpeg" || extension == ".mjpg") return true;
  const bool may_move = extension == ".gif" || extension.starts_with(".avif");
  if (looks_like_a_picture(location) && !may_move) return false;
  const std::string start = start_of(location);
  if (has_picture_signature(start)) return is_playable_animation(location);
  return !may_move && !start.empty() && !has_still_signature(start);
}

}  // namespace besra::video
