#pragma once

#include <condition_variable>
#include <thread>

#include "video/ffmpeg/libav.hpp"

namespace besra::video {

/// A fragmented MP4 file of one stream. A thread of its own writes each frame within a second, so
/// that the file is whole whenever the process is killed, even after the source has stalled.
class Mp4File {
 public:
  explicit Mp4File(fs::path path);
  Mp4File(const Mp4File&) = delete;
  Mp4File& operator=(const Mp4File&) = delete;
  ~Mp4File();

  void start(const AVCodecContext& codec);
  /// Packets come in the order in which they are shown, with stamps from 0.
  void add(Owned<AVPacket> packet);
  void finish();

 private:
  void mux_header();
  void add_length_box();
  void mux(AVPacket& packet, std::int64_t duration);
  void write_fragment();
  void write_held();
  void write_at(std::int64_t offset, std::string_view bytes);
  void write_on_time(const std::stop_token& stop);

  fs::path path_;
  std::optional<AtomicFile> beginning_;  ///< Replaces an older file once it holds a frame.
  std::optional<Descriptor> file_;
  std::int64_t size_ = 0;
  std::string unwritten_;
  Owned<AVIOContext> output_;
  std::unique_ptr<AVFormatContext, decltype(&avformat_free_context)> format_{nullptr,
                                                                             avformat_free_context};
  std::int64_t length_offset_ = 0;
  int muxed_frames_ = 0;
  Owned<AVPacket> held_;  ///< The newest frame waits for the next, which gives its duration.
  bool held_is_old_ = false;
  /// Where the last frame's duration is, if that had to be guessed.
  std::optional<std::int64_t> guess_offset_;
  std::int64_t stamp_ = 0;
  std::int64_t duration_ = 0;
  std::int64_t end_ = 0;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::jthread timer_;
};

}  // namespace besra::video
