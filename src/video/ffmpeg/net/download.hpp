#pragma once

#include "video/ffmpeg/net/socket_relay.hpp"

namespace besra::video {

/// One HTTP request, whose answer is read as it comes. It follows no redirect.
class Download : public Call {
 public:
  Download(Network& network, const Address& url);

  /// Waits for the answer. False if libcurl refuses its head, which a new Download then mends.
  bool await_answer();
  /// Waits until that many bytes of the body are at hand, or all of it, and gives those at hand.
  std::string_view peek(std::size_t size);
  void consume(std::size_t size) { start_ += size; }

  // These are known after await_answer().
  long status() const;
  /// `name` is in lower case. Empty if there is none.
  std::string header(const std::string& name) const;
  /// Whether libcurl unpacks the body, so that the server's counts of bytes are not of it.
  bool is_packed() const;
  /// The body's size, if the server stated it.
  std::optional<std::uint64_t> size() const;
  /// Where the server redirects to; empty if it does not.
  std::string redirect() const;

 private:
  void take_header(std::string_view line);

  std::optional<Network> mending_network_;
  std::optional<SocketRelay> mending_relay_;
  std::map<std::string, std::string> headers_;
  bool has_whole_head_ = false;
  std::string body_;
  std::size_t start_ = 0;
};

}  // namespace besra::video
