#include "video/ffmpeg/net/link.hpp"

#include <poll.h>

namespace besra::video {
namespace {

constexpr std::size_t kBufferBytes = 1 << 16;

}  // namespace

void wait_for(const Network& network, std::initializer_list<int> descriptors, short events) {
  std::vector<pollfd> watched{{network.stop_descriptor(), POLLIN, 0}};
  for (const int descriptor : descriptors) watched.push_back({descriptor, events, 0});
  // What is ready still goes through after a stop, such as RTSP's farewell.
  if (::poll(watched.data(), watched.size(), -1) == 1 && watched[0].revents != 0) throw Stopped();
}

Link::Link(Network& network, const Address& server)
    : Call(network, server, Use::kConnection), network_(network), buffer_(kBufferBytes) {
  check(*run([] { return false; }));
  check(curl_easy_getinfo(handle(), CURLINFO_ACTIVESOCKET, &descriptor_));
}

void Link::send(std::string_view bytes) {
  while (!bytes.empty()) {
    std::size_t sent = 0;
    const CURLcode result = curl_easy_send(handle(), bytes.data(), bytes.size(), &sent);
    result == CURLE_AGAIN ? wait_for(network_, {descriptor_}, POLLOUT) : check(result);
    bytes.remove_prefix(sent);
  }
}

std::optional<std::string_view> Link::receive() {
  std::size_t size = 0;
  const CURLcode result = curl_easy_recv(handle(), buffer_.data(), buffer_.size(), &size);
  if (result == CURLE_AGAIN) return "";
  // Cameras hang up without TLS's farewell, which is an error to libcurl.
  if (result != CURLE_OK || size == 0) return std::nullopt;
  return std::string_view(buffer_.data(), size);
}

}  // namespace besra::video
