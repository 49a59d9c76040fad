#pragma once

// FFmpeg's objects with owners, and its errors as exceptions.

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavfilter/avfilter.h>
#include <libavformat/avformat.h>
#include <libswscale/swscale.h>
}

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "video/ffmpeg/complaints.hpp"
#include "video/module.hpp"

namespace besra::video {

struct Release {
  void operator()(AVBufferRef* buffer) const { av_buffer_unref(&buffer); }
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVDictionary* entries) const { av_dict_free(&entries); }
  void operator()(AVFilterGraph* graph) const { avfilter_graph_free(&graph); }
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

/// Closes a file descriptor.
class Descriptor {
 public:
  /// Takes what a system call returned, and throws if that failed.
  explicit Descriptor(int descriptor);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// Throws if `result` is one of FFmpeg's errors: "cannot WHAT: why".
void check(std::int64_t result, std::string_view what);

/// What a container says of a whole stream; null if it does not.
const std::uint8_t* side_data(const AVStream& stream, AVPacketSideDataType type);

/// Converts into `to`, whose buffers exist. Each frame's own colour space and range apply.
void convert(Owned<SwsContext>& scaler, const AVFrame& from, AVFrame& to);
Owned<AVFrame> new_frame(AVPixelFormat format, int width, int height);
bool is_full_range(const AVFrame& frame);
/// The matrix that players take YUV of this size to have, where a stream does not say.
AVColorSpace usual_matrix(int width, int height);

std::unique_ptr<Decoder> open_decoder(const DecoderSettings& settings);
std::unique_ptr<Encoder> open_encoder(const fs::path& path);
StreamInfo probe(const DecoderSettings& settings);
bool has_option(const Source* source, const std::string& name);

}  // namespace besra::video
