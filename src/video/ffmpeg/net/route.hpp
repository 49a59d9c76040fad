#pragma once

#include "video/ffmpeg/net/socket_relay.hpp"
#include "video/ffmpeg/net/web_relay.hpp"

namespace besra::video {

/// How FFmpeg gets to a source. What FFmpeg checks of a server depends on its version and its TLS
/// library, and playlists' segments get no check at all. So its TLS is turned off, and it reaches
/// such servers, and all of the web's, through relays in which libcurl connects.
class Route {
 public:
  Route(const Source& source, InputOptions options);

  /// What FFmpeg is to open, and with which options.
  const std::string& url() const { return url_; }
  const InputOptions& options() const { return options_; }
  Network& network() { return *network_; }
  const Network& network() const { return *network_; }
  /// Whether it leads to a web server that has not answered.
  bool is_unanswered() const { return web_ && !web_->traits().has_answered; }
  bool is_relayed(std::string_view url) const { return web_ && web_->serves(url); }
  bool ignores_ranges() const { return web_ && web_->traits().ignores_ranges; }
  bool ends_by(WebTraits::Ending ending) const { return web_ && web_->traits().ending == ending; }

  /// FFmpeg has opened `file` by itself. If that is a playlist, this puts one in its place whose
  /// URLs lead through a relay.
  void relay_playlist(AVIOContext*& file);
  bool has_playlist() const { return has_playlist_; }
  /// Where an RTSP server's redirect leads, with the password if that is the same server.
  std::string redirected(std::string_view location) const;

 private:
  void lead_to_url(const std::string& location);
  void lead_to_rtsp();
  void lead_through_socket(std::optional<Address> tunnel = {});
  void limit_protocols();
  WebRelay& web();

  std::string url_;
  InputOptions options_;
  WebOptions web_options_;
  bool has_playlist_ = false;
  std::optional<Network> network_;
  std::optional<WebRelay> web_;
  std::optional<SocketRelay> socket_;
};

}  // namespace besra::video
