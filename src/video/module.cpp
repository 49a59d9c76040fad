#include "video/module.hpp"

#include "core/module.hpp"

namespace besra::video {

const FfmpegModule& ffmpeg_module() {
  static const auto& module = load_module<FfmpegModule>(
      {"ffmpeg", "video module", "install its libraries, as scripts/setup does, and build again",
       "the FFmpeg libraries that it was built with, libcurl, libmicrohttpd and pugixml"});
  return module;
}

}  // namespace besra::video
