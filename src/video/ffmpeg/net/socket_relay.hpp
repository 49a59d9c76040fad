#pragma once

#include <thread>

#include "video/ffmpeg/net/link.hpp"

namespace besra::video {

/// A port on loopback, whose connections go on to one server: with TLS, through RTSP's tunnel, or
/// with a web server's heads mended. It serves this process alone.
class SocketRelay {
 public:
  /// `tunnel` is where RTSP's tunnel ends, if it is to have one.
  SocketRelay(Network& network, std::optional<Address> tunnel);
  SocketRelay(const SocketRelay&) = delete;
  SocketRelay& operator=(const SocketRelay&) = delete;
  ~SocketRelay() { network_.stop(); }

  /// The source's URL with the relay for its server, and without TLS.
  Address local_address() const;
  int port() const { return port_; }

 private:
  void run() noexcept;
  void serve(int client);
  void pump(int client, Link& answers, const std::function<void(std::string_view)>& forward) const;

  Network& network_;
  std::optional<Address> tunnel_;
  Descriptor listener_;
  int port_ = 0;
  std::jthread thread_;
};

}  // namespace besra::video
