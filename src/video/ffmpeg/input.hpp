#pragma once

#include "video/ffmpeg/libav.hpp"

namespace besra::video {

/// The packets of a source's video stream.
class Input {
 public:
  explicit Input(const DecoderSettings& settings);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  const AVStream& stream() const { return *stream_; }
  const StreamInfo& info() const { return info_; }
  /// How the stream says that its frames are to be turned, as in EXIF.
  int orientation() const;
  /// Gives the source its whole timeout again.
  void renew_deadline();
  /// False at the end. Throws if the source fails, or is cut short.
  bool read(AVPacket& packet);
  void close() { format_.reset(); }

 private:
  void open();
  bool is_live() const;
  bool must_give_up() const;
  void check_in_time(int result, std::string_view what) const;

  const DecoderSettings& settings_;
  std::chrono::steady_clock::time_point deadline_;
  Owned<AVFormatContext> format_;
  AVStream* stream_ = nullptr;
  StreamInfo info_;
  bool last_was_cut_ = false;
};

}  // namespace besra::video
