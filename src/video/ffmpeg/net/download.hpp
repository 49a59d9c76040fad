#pragma once

#include "video/ffmpeg/net/network.hpp"

namespace besra::video {

/// One HTTP request, whose answer is read as it comes. It follows no redirect.
class Download : public Call {
 public:
  Download(Network& network, const Address& url);

  /// Waits until that many bytes of the body are at hand, or all of it, and gives those at hand.
  std::string_view peek(std::size_t size);
  void consume(std::size_t size) { start_ += size; }

  // These are known after the first peek().
  long status() const;
  /// `name` is in lower case. Empty if there is none.
  std::string header(const std::string& name) const;
  /// The body's size, if the server stated it.
  std::optional<std::uint64_t> size() const;
  /// Where the server redirects to; empty if it does not.
  std::string redirect() const;

 private:
  void take_header(std::string_view line);

  std::map<std::string, std::string> headers_;
  std::string body_;
  std::size_t start_ = 0;
};

}  // namespace besra::video
