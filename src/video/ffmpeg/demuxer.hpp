#pragma once

#include <deque>

#include "core/stopwatch.hpp"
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
  double seconds_open() const { return since_open_.milliseconds() / 1000; }
  /// Gives the source its whole timeout again.
  void renew_deadline();
  /// The next packet of any stream. False at the end. Throws if the source fails.
  bool read(AVPacket& packet);
  /// Reads one more packet ahead, and keeps it for read(). Null at the end, and at a failure, which
  /// read() throws in its turn.
  const AVPacket* read_ahead();
  /// Whether the packets that are kept are as many as may be.
  bool is_far_ahead() const;
  /// Whether reading ahead has come to an end that is no failure.
  bool has_ended_whole() const { return has_ended_ && !route_->network().has_failure(); }
  bool ends_by(WebTraits::Ending ending) const { return route_->ends_by(ending); }
  /// What went wrong between a relay and a server since this was called before.
  std::optional<SourceError> take_network_failure() { return route_->network().take_failure(); }

 private:
  /// False if it must be opened anew: after a redirect, or to do without seeking in a server.
  bool open(const Source& source);
  void find_streams();
  bool read_next(AVPacket& packet);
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
  Stopwatch since_open_;
  std::optional<Route> route_;
  const AVFormatContext* opening_ = nullptr;
  std::optional<std::string> redirect_;
  bool may_seek_ = true;     ///< Some servers only claim that they can.
  bool is_spooled_ = false;  ///< Into a temporary file, in which FFmpeg can seek.
  std::exception_ptr playlist_error_;
  decltype(AVFormatContext::io_open) default_open_ = nullptr;
  Owned<AVFormatContext> format_;
  std::deque<Owned<AVPacket>> ahead_;
  std::int64_t bytes_ahead_ = 0;
  std::exception_ptr failure_ahead_;
  bool has_ended_ = false;
};

}  // namespace besra::video
