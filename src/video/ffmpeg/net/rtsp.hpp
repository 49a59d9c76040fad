#pragma once

#include "video/ffmpeg/net/link.hpp"

namespace besra::video {

/// Makes the requests that FFmpeg addresses to a relay name the real server.
class RtspRequests {
 public:
  RtspRequests(std::string relay_origin, Address server);

  /// Takes more of what FFmpeg sends, and gives the requests that are now whole.
  std::vector<std::string> add(std::string_view bytes);

 private:
  std::string readdressed(std::string_view request) const;

  std::string relay_origin_;
  Address server_;
  std::string pending_;
};

/// RTSP in HTTP, as QuickTime has it: the answer to a GET carries all that the server sends, and
/// the body of a POST carries the requests, each in base64.
struct RtspTunnel {
  /// The tunnel has TLS if `server`'s scheme does.
  RtspTunnel(Network& network, const Address& server);

  std::optional<Link> answers;
  std::optional<Link> requests;
};

}  // namespace besra::video
