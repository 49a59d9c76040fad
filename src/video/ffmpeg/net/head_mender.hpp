#pragma once

// Cameras answer with HTTP heads that browsers and FFmpeg take, and libcurl refuses.

#include "video/ffmpeg/net/address.hpp"

namespace besra::video {

/// Rewrites the head of one answer, and leaves its body as it is.
class HeadMender {
 public:
  /// Takes more of the answer, and gives what can be passed on.
  std::string add(std::string_view bytes);

  /// The process remembers such a server, since a camera may refuse a second request so soon.
  static void need_for(const Address& server);
  static bool is_needed_for(const Address& server);

 private:
  std::string head_;
  std::size_t line_start_ = 0;
  bool is_done_ = false;
};

}  // namespace besra::video
