#pragma once

// FFmpeg's objects with owners, and its errors as exceptions.

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libswscale/swscale.h>
}

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "video/module.hpp"

namespace besra::video {

struct Release {
  void operator()(AVBufferRef* buffer) const { av_buffer_unref(&buffer); }
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVDictionary* entries) const { av_dict_free(&entries); }
  void operator()(AVFormatContext* format) const { avformat_close_input(&format); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(SwsContext* scaler) const { sws_freeContext(scaler); }
  void operator()(AVIOContext* output) const {
    av_freep(static_cast<void*>(&output->buffer));
    avio_context_free(&output);
  }
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

/// Takes what an allocating function returned.
template <class T>
Owned<T> own(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return Owned<T>(object);
}

/// While one lives, what FFmpeg logs on this thread is not printed, and its last error is kept.
class Complaints {
 public:
  Complaints();
  Complaints(const Complaints&) = delete;
  Complaints& operator=(const Complaints&) = delete;
  ~Complaints();

  static void start_listening();
  /// The last error since this was called before; empty if there was none.
  static std::string take();

 private:
  bool was_listening_;
};

/// Throws if `result` is one of FFmpeg's errors: "cannot WHAT: why".
void check(int result, std::string_view what);

/// Keeps a codec's own threads, which no Complaints covers, from printing.
void silence(AVCodecContext& codec);

/// Converts into `to`, whose buffers exist. Each frame's own colour space and range apply.
void convert(Owned<SwsContext>& scaler, const AVFrame& from, AVFrame& to);
Owned<AVFrame> new_frame(AVPixelFormat format, int width, int height);
bool is_full_range(const AVFrame& frame);

std::unique_ptr<Decoder> open_decoder(const DecoderSettings& settings);
std::unique_ptr<Encoder> open_encoder(const fs::path& path);

}  // namespace besra::video
