#pragma once

#include <microhttpd.h>

#include "video/ffmpeg/net/download.hpp"

namespace besra::video {

/// The input options that only the relay may act on, since FFmpeg would send them to any server.
struct WebOptions {
  std::string headers, cookies;
  bool sends_password_at_once = false;
  bool allows_plain = true;

  /// Moves them out of `options`.
  static WebOptions take_from(InputOptions& options);
};

/// What web servers have shown of themselves.
struct WebTraits {
  /// How a body's end is marked. Without a mark, it cannot be told from a break.
  enum class Ending { kUnmarked, kLastChunk, kStatedSize };

  std::atomic<bool> has_answered = false;
  /// It was asked for a later part of a file, and sent the whole.
  std::atomic<bool> ignores_ranges = false;
  std::atomic<Ending> ending = Ending::kUnmarked;  ///< Of the latest body.
};

/// An HTTP server on loopback, which fetches with libcurl whatever FFmpeg asks of it. FFmpeg's DASH
/// reader opens its segments by itself, so there is no closer place to stand between the two.
///
/// A URL keeps its path. Its user's name is the number of the real server, and its password is a
/// secret that keeps other programs out. So relative URLs come out right, and the others are
/// replaced in playlists and redirects.
class WebRelay {
 public:
  WebRelay(Network& network, WebOptions options);
  WebRelay(const WebRelay&) = delete;
  WebRelay& operator=(const WebRelay&) = delete;
  ~WebRelay();

  /// What FFmpeg is to open for `url`, which was found on the server `base`.
  std::string local_url(std::string_view url, const Address& base);
  bool serves(std::string_view url) const { return url.find(secret_) != url.npos; }
  const WebTraits& traits() const { return traits_; }

 private:
  struct Exchange;
  using Response = std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)>;

  void start();
  void keep_cookies();
  std::optional<Address> server_of(MHD_Connection* connection);
  MHD_Result serve(MHD_Connection* connection, const char* method, Exchange& exchange) noexcept;
  void fetch(const Address& url, MHD_Connection* connection, const char* method,
             Exchange& exchange);
  void prepare(Download& download, const Address& url, MHD_Connection* connection);
  MHD_Result pass_on(MHD_Connection* connection, const Address& url, Exchange& exchange);
  Response mapped_playlist(Download& download, const Address& url);
  static Response stream(Exchange& exchange);

  Network& network_;
  WebOptions options_;
  std::string secret_;
  std::mutex mutex_;
  std::vector<Address> servers_;
  std::map<Address, std::size_t> numbers_;
  std::array<std::mutex, CURL_LOCK_DATA_LAST> share_mutexes_;
  std::unique_ptr<CURLSH, decltype(&curl_share_cleanup)> share_{nullptr, curl_share_cleanup};
  WebTraits traits_;
  MHD_Daemon* daemon_ = nullptr;
  int port_ = 0;
};

}  // namespace besra::video
