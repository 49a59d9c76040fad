#pragma once

#include "video/ffmpeg/net/network.hpp"

namespace besra::video {

/// A connection to a server, for bytes of any protocol. It has TLS if the scheme says so.
class Link : private Call {
 public:
  Link(Network& network, const Address& server);

  int descriptor() const { return descriptor_; }
  void send(std::string_view bytes);
  /// What has come, which may be nothing; no value once the server has hung up. It does not wait.
  std::optional<std::string_view> receive();

 private:
  const Network& network_;
  curl_socket_t descriptor_ = -1;
  std::vector<char> buffer_;
};

/// Waits until one of the descriptors has one of poll()'s `events`, or the network stops.
void wait_for(const Network& network, std::initializer_list<int> descriptors, short events);

}  // namespace besra::video
