#pragma once

#include <string>
#include <string_view>

namespace besra::video {

/// A URL in its parts, as FFmpeg splits it.
struct Address {
  std::string scheme;  ///< In lower case, as is the host.
  std::string login;   ///< USER:PASSWORD, percent-encoded as it was written.
  std::string host;
  int port = -1;
  std::string path;  ///< With the query.

  static Address of(std::string_view url);

  bool is_web() const { return scheme == "http" || scheme == "https"; }
  bool is_rtsp() const { return scheme == "rtsp" || scheme == "rtsps"; }
  bool has_tls() const;
  /// The port, or the scheme's usual one.
  int port_in_use() const;
  /// HOST, or HOST:PORT.
  std::string authority() const;
  /// SCHEME://HOST:PORT, which holds no secret.
  std::string origin() const { return scheme + "://" + authority(); }
  std::string url() const;
  /// The URL that `reference` means on this page, without this one's login.
  std::string resolved(const std::string& reference) const;
  std::string user() const;
  std::string password() const;
  /// Whether `other` is this server too, or its TLS port, and so may have its credentials.
  bool is_same_server(const Address& other) const;

  auto operator<=>(const Address&) const = default;
};

}  // namespace besra::video
