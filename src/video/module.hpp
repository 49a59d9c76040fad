#pragma once

// What Besra asks of the module that links FFmpeg.

#include <set>
#include <stop_token>

#include "besra/error.hpp"
#include "besra/log.hpp"
#include "besra/video.hpp"
#include "core/file.hpp"
#include "video/source.hpp"

namespace besra::video {

using InputOptions = std::map<std::string, std::string>;

/// A failure that says whether another try may help.
class SourceError : public Error {
 public:
  enum class Cause {
    kDown,        ///< Nothing answers, or the server says to come back later.
    kAbsent,      ///< The server or the device answers, but has no such video.
    kDenied,      ///< A password or a permission is wrong.
    kUnverified,  ///< The server may be another than the one that was named.
  };

  SourceError(Cause cause, ErrorCode code, std::string message)
      : Error(code, std::move(message)), cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

/// What a source states of itself; 0 where it does not.
struct StreamInfo {
  bool is_live = false;
  double frame_rate = 0;
  std::int64_t length = 0;
  bool comes_in_bursts = false;  ///< As a file or a playlist does, and not at the frames' own pace.
  bool has_clock = true;         ///< Otherwise its frames' times are made up from a frame rate.
  int stream_count = 1;          ///< Of video.
};

struct Picture {
  ImageView view;
  std::shared_ptr<const void> owner;
  int orientation = 1;  ///< As in EXIF.
  /// Above 8, the samples are 16 bits wide, with this many at the top that count.
  int bits = 8;
  bool has_alpha = false;  ///< Then the view is RGBA.
};

/// One connection to a source.
class Decoder {
 public:
  virtual ~Decoder() = default;
  virtual const StreamInfo& info() const = 0;
  /// Decodes the next frame, and gives its seconds since the first; nothing at the end. The
  /// end of a source that is damaged, and not live, is an error.
  virtual std::optional<double> advance() = 0;
  /// Whether the source has failed, so that advance() only gives what the codec held back.
  virtual bool is_draining() const = 0;
  /// The frame that advance() came to.
  virtual Picture picture() = 0;
};

struct DecoderSettings {
  Source source{};
  VideoOptions options{};
  std::optional<int> stream{};
  /// The input options that are meant for the reader's other sources.
  std::set<std::string> foreign_options{};
  std::optional<int> gpu{};
  int threads = 1;
  std::stop_token stop{};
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
  StreamInfo (*probe)(const DecoderSettings&);
  /// Whether FFmpeg has such an input option: for a source of this kind, or with null for any.
  bool (*has_option)(const Source*, const std::string& name);
};

/// Throws kDeviceUnavailable if it is missing.
const FfmpegModule& ffmpeg_module();

}  // namespace besra::video

extern "C" BESRA_API const besra::video::FfmpegModule* besra_ffmpeg_module();
