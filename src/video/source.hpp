#pragma once

#include <string>

namespace besra::video {

struct Source {
  enum class Kind { kFile, kUrl, kCamera };

  Kind kind = Kind::kFile;
  std::string location;
  std::string name;  ///< For results and messages: it holds none of a URL's secrets.
};

Source source_at(const std::string& location);

/// Whether `location` is a URL, a camera, an animation with times, or a file that neither starts
/// nor is named as a picture.
bool may_be_video(const std::string& location);

}  // namespace besra::video
