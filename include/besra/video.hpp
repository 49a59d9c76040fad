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
  /// FFmpeg's options for the format and the protocol, such as {"video_size", "1280x720"}. One that
  /// is of no use is refused.
  std::map<std::string, std::string> input_options{};
  /// What to call each source in its status and in messages. An empty name is the default one.
  std::vector<std::string> names{};
  /// Which of a source's video streams to read, from 0: one number for all sources, or an entry for
  /// each. Without one, the main stream is read, with a warning if there are others.
  std::vector<std::optional<int>> streams{};
  /// For grey or RGB video of more than 8 bits, as from a thermal camera: see ImageOptions.
  std::optional<Levels> levels{};
};

struct VideoFrame {
  ImageView image{};       ///< As a player shows it: upright, with square pixels, and not HDR.
  int source = 0;          ///< Its place in the reader's list.
  std::int64_t index = 0;  ///< From 0, counting skipped and dropped frames too.
  double time = 0;         ///< Seconds since the source's first frame.
  /// Keeps the pixels alive, even past the reader's end.
  std::shared_ptr<const void> owner{};
};

struct VideoStatus {
  /// The given name, or else the path or the URL without its secrets. No two sources have the same
  /// name and stream: a later one gets "#2", "#3" and so on.
  std::string name{};
  bool live = false;
  bool ended = false;           ///< It will give nothing more.
  double frame_rate = 0;        ///< As the source states it; 0 while unknown.
  std::int64_t length = 0;      ///< In frames, as the source states it; 0 while unknown.
  std::int64_t dropped = 0;     ///< Frames that a newer one replaced before they were read.
  std::int64_t reconnects = 0;  ///< How often it came back.
  std::optional<int> stream{};  ///< As `VideoOptions::streams` chose it.
};

/// Opens a source, and counts its video streams. Cover art and thumbnails are none, and the
/// renditions of an HLS or DASH programme are one. Only `timeout` and `input_options` count here.
BESRA_API int count_video_streams(const std::string& source, const VideoOptions& options = {});

/// Decodes video files, streams and cameras side by side. Any thread may call it.
class BESRA_API VideoReader {
 public:
  /// Each source is a file, a URL or a V4L2 device. They are opened in the background.
  explicit VideoReader(const std::vector<std::string>& sources, const VideoOptions& options = {});
  VideoReader(VideoReader&&) noexcept;
  VideoReader& operator=(VideoReader&&) noexcept;
  ~VideoReader();

  /// Waits for a frame, and gives up to `most` of those that are ready, from each source in turn.
  /// It gives none if `wait` runs out, or after the end. A source that fails or is damaged has its
  /// error thrown here once, after its last frame, and the others go on.
  std::vector<VideoFrame> read(int most = 1, std::optional<std::chrono::milliseconds> wait = {});
  bool ended() const;
  VideoStatus status(int source) const;
  /// Ends every source, and any read() that is waiting.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Writes a fragmented MP4 file, which plays up to its last second whatever ends the program. An
/// older file stays until there is a frame to put in its place. For one thread at a time.
class BESRA_API VideoWriter {
 public:
  explicit VideoWriter(const std::filesystem::path& path);
  VideoWriter(VideoWriter&&) noexcept;
  VideoWriter& operator=(VideoWriter&&) noexcept;
  ~VideoWriter();

  /// `time` is in seconds. Pictures are fitted into the size of the first.
  void write(const Image& picture, double time);
  /// Writes the rest, as the destructor does, but tells of a failure.
  void finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
