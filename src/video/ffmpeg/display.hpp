#pragma once

#include "video/ffmpeg/nvdec.hpp"
#include "video/ffmpeg/tone_map.hpp"

namespace besra::video {

/// Makes decoded frames into what a player shows. Plain 8-bit ones are not touched.
class Display {
 public:
  /// Throws if the stream's colours cannot be shown.
  Display(const AVStream& stream, Source::Kind kind);

  /// For each decoded frame: fills in the colours that it leaves unsaid, from the container or as
  /// players assume them.
  void complete(AVFrame& frame);
  /// `pixel_shape` is a pixel's width over its height. `nvdec` is for a frame on the GPU, which
  /// stays there if it needs no change. `alpha` is its opacity, if that has a stream of its own.
  Picture show(AVFrame& frame, AVRational pixel_shape, Nvdec* nvdec, const AVFrame* alpha);

 private:
  /// Nothing if the alpha is only padding.
  std::optional<Picture> with_alpha(const AVFrame& frame, const AVFrame* alpha, int width,
                                    int height);
  Owned<AVFrame> tone_mapped(const AVFrame& frame, int width, int height);
  void take_peak(const std::uint8_t* content_level, const std::uint8_t* mastering);

  const AVStream& stream_;
  bool is_camera_;
  bool trusts_alpha_ = false;
  double content_peak_ = 0;
  double mastering_peak_ = 0;
  Owned<SwsContext> scaler_, rgba_scaler_, alpha_scaler_;
  std::unique_ptr<ToneMap> tone_map_;
  Owned<AVFrame> deep_;
};

}  // namespace besra::video
