#include "video/ffmpeg/libav.hpp"

#include <algorithm>
#include <cmath>

extern "C" {
#include <libavutil/opt.h>
}

namespace besra::video {
namespace {

/// It holds the usual frame rates exactly, and MPEG-4 takes no finer one than 65535.
constexpr int kTicksPerSecond = 60'000;
constexpr double kLongestFrameSeconds = 3600;
constexpr int kBufferBytes = 1 << 16;

#if LIBAVFORMAT_VERSION_MAJOR >= 61
using WrittenByte = const std::uint8_t;
#else
using WrittenByte = std::uint8_t;
#endif

class FfmpegEncoder final : public Encoder {
 public:
  explicit FfmpegEncoder(const fs::path& path) : name_(path.string()), file_(path) {}

  ~FfmpegEncoder() override {
    const Complaints unheard;
    codec_.reset();
    avformat_free_context(format_);
  }

  void write(const ImageView& picture, double time) override {
    guarded([&] {
      if (!codec_) start(picture.width, picture.height, time);
      const Owned<AVFrame> rgb = own(av_frame_alloc());
      rgb->format = AV_PIX_FMT_RGB24;
      rgb->width = picture.width;
      rgb->height = picture.height;
      rgb->data[0] = const_cast<std::uint8_t*>(picture.planes[0].data);
      rgb->linesize[0] = 3 * picture.width;
      const Owned<AVFrame> frame = new_frame(codec_->pix_fmt, codec_->width, codec_->height);
      frame->colorspace = codec_->colorspace;
      convert(scaler_, *rgb, *frame);
      // MP4 has 31 bits for a frame's duration.
      start_time_ += std::max(time - std::exchange(last_time_, time) - kLongestFrameSeconds, 0.0);
      frame->pts =
          std::max<std::int64_t>(std::llround((time - start_time_) * kTicksPerSecond), stamp_ + 1);
      if (stamp_ >= 0) frame_ticks_ = frame->pts - stamp_;
      stamp_ = frame->pts;
      frame->quality = codec_->global_quality;
      encode(frame.get());
    });
  }

  void finish() override {
    guarded([&] {
      require(codec_ != nullptr, ErrorCode::kInvalidArgument, "a video needs at least one frame");
      encode(nullptr);
      check(av_write_trailer(format_), "write");
    });
    file_.commit();
  }

 private:
  /// The file's own error says more than what FFmpeg makes of it.
  template <class Action>
  void guarded(const Action& action) {
    const Complaints complaints;
    try {
      with_context(name_, action);
    } catch (const Error&) {
      if (!file_error_) throw;
    }
    if (file_error_) std::rethrow_exception(file_error_);
  }

  template <class Action>
  int with_file(const Action& action) noexcept {
    try {
      action(file_);
      return 0;
    } catch (const std::exception&) {
      file_error_ = std::current_exception();
      return AVERROR(EIO);
    }
  }

  void open_codec(int width, int height) {
    // H.264 comes from a separate library, which some builds of FFmpeg leave out.
    const AVCodec* codec = avcodec_find_encoder_by_name("libx264");
    if (codec == nullptr) codec = avcodec_find_encoder(AV_CODEC_ID_MPEG4);
    require(codec != nullptr, ErrorCode::kUnsupported,
            "this FFmpeg writes neither H.264 nor MPEG-4");
    codec_ = own(avcodec_alloc_context3(codec));
    silence(*codec_);
    codec_->width = width + width % 2;
    codec_->height = height + height % 2;
    codec_->pix_fmt = AV_PIX_FMT_YUV420P;
    codec_->colorspace = AVCOL_SPC_SMPTE170M;
    codec_->color_range = AVCOL_RANGE_MPEG;
    codec_->time_base = {1, kTicksPerSecond};
    codec_->framerate = {30, 1};  // Only for choosing a level: each frame has its own time.
    codec_->max_b_frames = 0;
    codec_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    if (codec->id == AV_CODEC_ID_H264) {
      av_opt_set(codec_->priv_data, "preset", "veryfast", 0);
    } else {
      codec_->flags |= AV_CODEC_FLAG_QSCALE;
      codec_->global_quality = 3 * FF_QP2LAMBDA;
    }
    check(avcodec_open2(codec_.get(), codec, nullptr), "start encoding");
  }

  void start(int width, int height, double time) {
    start_time_ = last_time_ = time;
    open_codec(width, height);
    const auto write = [](void* self, WrittenByte* bytes, int size) {
      const int result = static_cast<FfmpegEncoder*>(self)->with_file(
          [&](AtomicFile& file) { file.write(std::as_bytes(std::span(bytes, size))); });
      return result < 0 ? result : size;
    };
    const auto seek = [](void* self, std::int64_t offset, int whence) -> std::int64_t {
      if (whence != SEEK_SET) return AVERROR(ENOSYS);
      const int result = static_cast<FfmpegEncoder*>(self)->with_file(
          [&](AtomicFile& file) { file.seek(offset); });
      return result < 0 ? result : offset;
    };
    auto* buffer = static_cast<std::uint8_t*>(av_malloc(kBufferBytes));
    if (buffer == nullptr) throw std::bad_alloc();
    output_ = own(avio_alloc_context(buffer, kBufferBytes, 1, this, nullptr, write, seek));
    check(avformat_alloc_output_context2(&format_, nullptr, "mp4", nullptr), "start an MP4 file");
    format_->pb = output_.get();
    stream_ = avformat_new_stream(format_, nullptr);
    if (stream_ == nullptr) throw std::bad_alloc();
    stream_->time_base = codec_->time_base;
    check(avcodec_parameters_from_context(stream_->codecpar, codec_.get()), "start an MP4 file");
    check(avformat_write_header(format_, nullptr), "write");
  }

  /// Null for the end.
  void encode(const AVFrame* frame) {
    check(avcodec_send_frame(codec_.get(), frame), "encode");
    while (true) {
      const int result = avcodec_receive_packet(codec_.get(), packet_.get());
      if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) return;
      check(result, "encode");
      packet_->duration = frame_ticks_;  // It counts only for the last frame.
      av_packet_rescale_ts(packet_.get(), codec_->time_base, stream_->time_base);
      check(av_interleaved_write_frame(format_, packet_.get()), "write");
    }
  }

  std::string name_;
  AtomicFile file_;
  std::exception_ptr file_error_;
  Owned<AVIOContext> output_;
  AVFormatContext* format_ = nullptr;
  AVStream* stream_ = nullptr;
  Owned<AVCodecContext> codec_;
  Owned<AVPacket> packet_ = own(av_packet_alloc());
  Owned<SwsContext> scaler_;
  double start_time_ = 0;
  double last_time_ = 0;
  std::int64_t stamp_ = -1;
  std::int64_t frame_ticks_ = kTicksPerSecond / 30;
};

}  // namespace

std::unique_ptr<Encoder> open_encoder(const fs::path& path) {
  return std::make_unique<FfmpegEncoder>(path);
}

}  // namespace besra::video
