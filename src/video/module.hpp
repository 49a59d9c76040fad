#pragma once

// What Besra asks of the module that links FFmpeg.

#include <stop_token>

#include "besra/log.hpp"
#include "besra/video.hpp"
#include "core/file.hpp"
#include "video/source.hpp"

namespace besra::video {

/// What a source states of itself; 0 where it does not.
struct StreamInfo {
  bool is_live = false;
  double frame_rate = 0;
  std::int64_t length = 0;
  bool comes_in_bursts = false;  ///< As a file or a playlist does, and not at the frames' own pace.
  bool has_clock = true;         ///< Otherwise its frames' times are made up from a frame rate.
};

struct Picture {
  ImageView view;
  std::shared_ptr<const void> owner;
  int orientation = 1;  ///< As in EXIF.
};

/// One connection to a source.
class Decoder {
 public:
  virtual ~Decoder() = default;
  virtual const StreamInfo& info() const = 0;
  /// Decodes the next frame, and gives its seconds since the first; nothing at the end.
  virtual std::optional<double> advance() = 0;
  /// Whether the source has failed, so that advance() only gives what the codec held back.
  virtual bool is_draining() const = 0;
  /// The frame that advance() came to.
  virtual Picture picture() = 0;
};

struct DecoderSettings {
  Source source;
  VideoOptions options;
  std::optional<int> gpu;
  int threads = 1;
  std::stop_token stop;
};

class Encoder {
 public:
  virtual ~Encoder() = default;
  /// Takes RGB.
  virtual void write(const ImageView& picture, double time) = 0;
  virtual void finish() = 0;
};

struct FfmpegModule {
  /// The rest is private to one release, so nothing else may be used unless this matches.
  std::string_view (*version)();
  void (*set_log_callback)(LogCallback);
  std::unique_ptr<Decoder> (*open_decoder)(const DecoderSettings&);
  std::unique_ptr<Encoder> (*open_encoder)(const fs::path&);
};

/// Throws kDeviceUnavailable if it is missing.
const FfmpegModule& ffmpeg_module();

}  // namespace besra::video

extern "C" BESRA_API const besra::video::FfmpegModule* besra_ffmpeg_module();
