#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "besra/api.hpp"
#include "besra/image.hpp"

namespace besra {

struct VideoOptions {
  /// With "cuda" or "cuda:N", that GPU decodes what it can, and such frames stay in its memory.
  std::string decoder{};
  int every = 1;  ///< Gives the first frame, and every Nth after it.
  /// A live source drops the frames that are not read in time, and reconnects when it ends or
  /// fails. Unset, that goes for cameras, and for streams of unknown length.
  std::optional<bool> live{};
  /// How long a camera or a stream may take to open, or to give a frame.
  std::chrono::milliseconds timeout{10'000};
  /// How many tries in a row a live source gets to come back. Unset for no limit.
  std::optional<int> reconnects{};
  /// FFmpeg's options for the format and the protocol, such as {"video_size", "1280x720"}.
  std::map<std::string, std::string> input_options{};
};

struct VideoFrame {
  ImageView image{};       ///< Upright.
  int source = 0;          ///< Its place in the reader's list.
  std::int64_t index = 0;  ///< From 0, counting skipped and dropped frames too.
  double time = 0;         ///< Seconds since the source's first frame.
  /// Keeps the pixels alive, even past the reader's end.
  std::shared_ptr<const void> owner{};
};

struct VideoStatus {
  std::string name{};  ///< The path or URL, without a user name and password.
  bool live = false;
  bool ended = false;           ///< It will give nothing more.
  double frame_rate = 0;        ///< As the source states it; 0 while unknown.
  std::int64_t length = 0;      ///< In frames, as the source states it; 0 while unknown.
  std::int64_t dropped = 0;     ///< Frames that a newer one replaced before they were read.
  std::int64_t reconnects = 0;  ///< How often it came back.
};

/// Decodes video files, streams and cameras side by side. Any thread may call it.
class BESRA_API VideoReader {
 public:
  /// Each source is a file, a URL or a V4L2 device. They are opened in the background.
  explicit VideoReader(const std::vector<std::string>& sources, const VideoOptions& options = {});
  VideoReader(VideoReader&&) noexcept;
  VideoReader& operator=(VideoReader&&) noexcept;
  ~VideoReader();

  /// Waits for a frame, and gives up to `most` of those that are ready, from each source in turn.
  /// It gives none if `wait` runs out, or after the end. A source that fails has its error thrown
  /// here once, after its last frame, and the others go on.
  std::vector<VideoFrame> read(int most = 1, std::optional<std::chrono::milliseconds> wait = {});
  bool ended() const;
  VideoStatus status(int source) const;
  /// Ends every source, and any read() that is waiting.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Writes an MP4 file, which appears whole on finish(), or not at all. For one thread at a time.
class BESRA_API VideoWriter {
 public:
  explicit VideoWriter(const std::filesystem::path& path);
  VideoWriter(VideoWriter&&) noexcept;
  VideoWriter& operator=(VideoWriter&&) noexcept;
  ~VideoWriter();

  /// `time` is in seconds. Pictures are scaled to the size of the first.
  void write(const Image& picture, double time);
  void finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
