#pragma once

#include "video/ffmpeg/libav.hpp"

namespace besra::video {

/// Decoding on an NVIDIA GPU, in the context that the CUDA back end uses.
class Nvdec {
 public:
  /// Whether FFmpeg can give such frames on the GPU, in a form that pre-processing takes.
  static bool takes(const AVCodecContext& codec, AVPixelFormat format);

  /// Has `codec`, which is not yet open, use the GPU for the streams that it can. Throws if FFmpeg
  /// or the driver cannot. NVDEC itself starts with the first frame, and the codec's CodecLog hears
  /// if it does not.
  Nvdec(AVCodecContext& codec, int gpu);

  /// A finished copy on the GPU. The decoder has too few surfaces to lend them.
  Owned<AVFrame> copy(const AVFrame& decoded);

 private:
  Owned<AVBufferRef> device_;
  Owned<AVBufferRef> pool_;
};

/// Does nothing to a frame that is there already.
void move_to_host(AVFrame& frame);

}  // namespace besra::video
