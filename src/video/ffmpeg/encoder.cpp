#include "video/ffmpeg/mp4_file.hpp"

extern "C" {
#include <libavutil/imgutils.h>
#include <libavutil/opt.h>
}

namespace besra::video {
namespace {

/// It holds the usual frame rates exactly, and MPEG-4 takes no finer one than 65535.
constexpr int kTicksPerSecond = 60'000;
constexpr double kLongestFrameSeconds = 3600;

/// Paints `frame` black, and gives its middle, in the shape of a picture of this size.
Owned<AVFrame> window_in(AVFrame& frame, int width, int height) {
  Owned<AVFrame> window = own(av_frame_clone(&frame));
  const double scale = std::min(1.0 * frame.width / width, 1.0 * frame.height / height);
  // Bars are in whole pixels of chroma.
  const auto bar = [&](int room, int side) {
    return std::min(static_cast<int>((room - side * scale) / 2), room / 2 - 1) / 2 * 2;
  };
  window->crop_left = window->crop_right = bar(frame.width, width);
  window->crop_top = window->crop_bottom = bar(frame.height, height);
  if (window->crop_left + window->crop_top == 0) return window;
  const std::array<std::ptrdiff_t, 4> pitches{frame.linesize[0], frame.linesize[1],
                                              frame.linesize[2]};
  check(av_image_fill_black(frame.data, pitches.data(), AV_PIX_FMT_YUV420P, AVCOL_RANGE_MPEG,
                            frame.width, frame.height),
        "make a frame");
  check(av_frame_apply_cropping(window.get(), AV_FRAME_CROP_UNALIGNED), "make a frame");
  return window;
}

class FfmpegEncoder final : public Encoder {
 public:
  explicit FfmpegEncoder(const fs::path& path) : name_(path.string()), file_(path) {}

  ~FfmpegEncoder() override {
    const Complaints unheard;
    codec_.reset();
  }

  void write(const ImageView& picture, double time) override {
    const Complaints complaints;
    with_context(name_, [&] {
      if (!codec_) {
        start_time_ = last_time_ = time;
        open_codec(picture.width, picture.height);
        file_.start(*codec_);
      }
      const Owned<AVFrame> frame = frame_of(picture);
      // MP4 has 31 bits for a frame's duration.
      start_time_ += std::max(time - std::exchange(last_time_, time) - kLongestFrameSeconds, 0.0);
      frame->pts = stamp_ =
          std::max<std::int64_t>(std::llround((time - start_time_) * kTicksPerSecond), stamp_ + 1);
      frame->quality = codec_->global_quality;
      encode(frame.get());
    });
  }

  void finish() override {
    const Complaints complaints;
    with_context(name_, [&] {
      require(codec_ != nullptr, ErrorCode::kInvalidArgument, "a video needs at least one frame");
      encode(nullptr);
      file_.finish();
    });
  }

 private:
  void open_codec(int width, int height) {
    // H.264 comes from a separate library, which some builds of FFmpeg leave out.
    const AVCodec* codec = avcodec_find_encoder_by_name("libx264");
    if (codec == nullptr) codec = avcodec_find_encoder(AV_CODEC_ID_MPEG4);
    require(codec != nullptr, ErrorCode::kUnsupported,
            "this FFmpeg writes neither H.264 nor MPEG-4");
    codec_ = own(avcodec_alloc_context3(codec));
    log_.attach(*codec_);
    codec_->width = width + width % 2;
    codec_->height = height + height % 2;
    codec_->sample_aspect_ratio = {1, 1};
    codec_->pix_fmt = AV_PIX_FMT_YUV420P;
    // So it looks right in the players that ignore the tags, too.
    codec_->colorspace = usual_matrix(codec_->width, codec_->height);
    codec_->color_primaries = AVCOL_PRI_BT709;
    codec_->color_trc = AVCOL_TRC_BT709;
    codec_->color_range = AVCOL_RANGE_MPEG;
    codec_->time_base = {1, kTicksPerSecond};
    codec_->framerate = {30, 1};  // Only for choosing a level: each frame has its own time.
    codec_->max_b_frames = 0;
    codec_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    // A frame that the codec held back would be lost to a kill.
    codec_->thread_type = FF_THREAD_SLICE;
    if (codec->id == AV_CODEC_ID_H264) {
      av_opt_set(codec_->priv_data, "preset", "veryfast", 0);
      av_opt_set(codec_->priv_data, "tune", "zerolatency", 0);
    } else {
      codec_->flags |= AV_CODEC_FLAG_QSCALE;
      codec_->global_quality = 3 * FF_QP2LAMBDA;
    }
    check(avcodec_open2(codec_.get(), codec, nullptr), "start encoding");
  }

  Owned<AVFrame> frame_of(const ImageView& picture) {
    const Owned<AVFrame> rgb = own(av_frame_alloc());
    rgb->format = AV_PIX_FMT_RGB24;
    rgb->width = picture.width;
    rgb->height = picture.height;
    rgb->data[0] = const_cast<std::uint8_t*>(picture.planes[0].data);
    rgb->linesize[0] = 3 * picture.width;
    Owned<AVFrame> frame = new_frame(codec_->pix_fmt, codec_->width, codec_->height);
    frame->colorspace = codec_->colorspace;
    frame->sample_aspect_ratio = codec_->sample_aspect_ratio;
    const Owned<AVFrame> window = window_in(*frame, picture.width, picture.height);
    if (window->width == frame->width) {
      convert(scaler_, *rgb, *window);
    } else {
      // The scaler writes past the end of each row.
      const Owned<AVFrame> fitted = new_frame(codec_->pix_fmt, window->width, window->height);
      fitted->colorspace = codec_->colorspace;
      convert(scaler_, *rgb, *fitted);
      check(av_frame_copy(window.get(), fitted.get()), "make a frame");
    }
    return frame;
  }

  /// Null for the end.
  void encode(const AVFrame* frame) {
    check(avcodec_send_frame(codec_.get(), frame), "encode");
    while (true) {
      Owned<AVPacket> packet = own(av_packet_alloc());
      const int result = avcodec_receive_packet(codec_.get(), packet.get());
      if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) return;
      check(result, "encode");
      file_.add(std::move(packet));
    }
  }

  std::string name_;
  Mp4File file_;
  CodecLog log_;
  Owned<AVCodecContext> codec_;
  Owned<SwsContext> scaler_;
  double start_time_ = 0;
  double last_time_ = 0;
  std::int64_t stamp_ = -1;
};

}  // namespace

std::unique_ptr<Encoder> open_encoder(const fs::path& path) {
  return std::make_unique<FfmpegEncoder>(path);
}

}  // namespace besra::video
