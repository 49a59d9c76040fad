#pragma once

#include "video/ffmpeg/net/route.hpp"

namespace besra::video {

/// An open source: FFmpeg's reader of its format, held to the timeout.
class Demuxer {
 public:
  /// `listener` hears what FFmpeg logs while it reads packets.
  Demuxer(const DecoderSettings& settings, Complaints::Listener listener);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;
  ~Demuxer();

  AVFormatContext& format() const { return *format_; }
  /// Gives the source its whole timeout again.
  void renew_deadline();
  /// The next packet of any stream. False at the end. Throws if the source fails.
  bool read(AVPacket& packet);
  /// What went wrong between a relay and a server since this was called before.
  std::optional<SourceError> take_network_failure() { return route_->network().take_failure(); }

 private:
  /// False if the server redirects.
  bool open(const Source& source);
  int open_file(AVFormatContext* format, AVIOContext** file, const char* url, int flags,
                AVDictionary** options) noexcept;
  void refuse_unused(const AVDictionary* unused) const;
  void look_for_redirect();
  bool is_late() const;
  bool must_give_up() const;
  void check_source(int result, std::string_view what);
  bool has_secrets() const { return settings_.source.kind == Source::Kind::kUrl; }

  const DecoderSettings& settings_;
  Complaints::Listener listener_;
  std::chrono::steady_clock::time_point deadline_;
  std::optional<Route> route_;
  const AVFormatContext* opening_ = nullptr;
  std::optional<std::string> redirect_;
  std::exception_ptr playlist_error_;
  decltype(AVFormatContext::io_open) default_open_ = nullptr;
  Owned<AVFormatContext> format_;
};

}  // namespace besra::video
