#include "core/limits.hpp"
#include "core/log.hpp"
#include "video/ffmpeg/input.hpp"
#include "video/ffmpeg/nvdec.hpp"

namespace besra::video {
namespace {

/// A frame as pre-processing takes it in place, if it does.
std::optional<ImageView> view_of(const AVFrame& frame) {
  static const std::map<int, PixelFormat> yuv_formats{
      {AV_PIX_FMT_YUV420P, PixelFormat::kI420}, {AV_PIX_FMT_YUVJ420P, PixelFormat::kI420},
      {AV_PIX_FMT_NV12, PixelFormat::kNv12},    {AV_PIX_FMT_CUDA, PixelFormat::kNv12},
      {AV_PIX_FMT_NV21, PixelFormat::kNv21},    {AV_PIX_FMT_NV16, PixelFormat::kNv16},
      {AV_PIX_FMT_YUYV422, PixelFormat::kYuyv}};
  static const std::map<int, PixelFormat> rgb_formats{{AV_PIX_FMT_RGB24, PixelFormat::kRgb},
                                                      {AV_PIX_FMT_BGR24, PixelFormat::kBgr},
                                                      {AV_PIX_FMT_RGBA, PixelFormat::kRgba},
                                                      {AV_PIX_FMT_BGRA, PixelFormat::kBgra}};
  ImageView view{
      .width = frame.width, .height = frame.height, .on_device = frame.format == AV_PIX_FMT_CUDA};
  for (std::size_t i = 0; i < view.planes.size(); ++i)
    view.planes[i] = {frame.data[i], frame.linesize[i]};
  if (rgb_formats.contains(frame.format)) {
    view.format = rgb_formats.at(frame.format);
    return view;
  }
  if (!yuv_formats.contains(frame.format)) return std::nullopt;
  view.format = yuv_formats.at(frame.format);
  const bool is_full = is_full_range(frame);
  switch (frame.colorspace) {
    case AVCOL_SPC_BT709:
      view.color_space = is_full ? ColorSpace::kBt709Full : ColorSpace::kBt709Narrow;
      return view;
    case AVCOL_SPC_UNSPECIFIED:
    case AVCOL_SPC_BT470BG:
    case AVCOL_SPC_SMPTE170M:
      view.color_space = is_full ? ColorSpace::kBt601Full : ColorSpace::kBt601Narrow;
      return view;
    default:
      return view.on_device ? std::optional(view) : std::nullopt;
  }
}

class FfmpegDecoder final : public Decoder {
 public:
  explicit FfmpegDecoder(DecoderSettings settings)
      : settings_(std::move(settings)), input_(settings_), orientation_(input_.orientation()) {
    const AVStream& stream = input_.stream();
    const AVCodec* codec = avcodec_find_decoder(stream.codecpar->codec_id);
    require(codec != nullptr, ErrorCode::kUnsupported, "this FFmpeg cannot decode {}",
            avcodec_get_name(stream.codecpar->codec_id));
    codec_ = own(avcodec_alloc_context3(codec));
    check(avcodec_parameters_to_context(codec_.get(), stream.codecpar), "start decoding");
    silence(*codec_);
    codec_->pkt_timebase = stream.time_base;
    codec_->max_pixels = limits::kImagePixels;
    // Frames are turned on the host.
    if (settings_.gpu && orientation_ == 1 && Nvdec::takes(*codec_, codec_->pix_fmt)) try_gpu();
    codec_->thread_count = nvdec_ ? 1 : settings_.threads;
    // A thread for each frame would delay a live picture by as many frames.
    if (info().is_live) codec_->thread_type = FF_THREAD_SLICE;
    check(avcodec_open2(codec_.get(), codec, nullptr), "start decoding");
  }

  ~FfmpegDecoder() override {
    const Complaints unheard;
    codec_.reset();
    input_.close();
  }

  const StreamInfo& info() const override { return input_.info(); }

  std::optional<double> advance() override {
    const Complaints complaints;
    input_.renew_deadline();
    while (true) {
      const int result = avcodec_receive_frame(codec_.get(), frame_.get());
      if (result >= 0) return time_of_frame();
      if (result == AVERROR_EOF) break;
      result == AVERROR(EAGAIN) ? feed() : pass_over(result);
    }
    if (failure_) throw Error(*failure_);
    return std::nullopt;
  }

  bool is_draining() const override { return failure_.has_value(); }

  Picture picture() override {
    const Complaints complaints;
    std::shared_ptr<AVFrame> frame;
    if (frame_->format == AV_PIX_FMT_CUDA) {
      frame = nvdec_->copy(*frame_);
    } else if (view_of(*frame_)) {
      frame = own(av_frame_clone(frame_.get()));
    } else {
      frame = new_frame(AV_PIX_FMT_RGB24, frame_->width, frame_->height);
      convert(scaler_, *frame_, *frame);
    }
    return {*view_of(*frame), frame, orientation_};
  }

 private:
  void try_gpu() {
    try {
      nvdec_.emplace(*codec_, *settings_.gpu);
    } catch (const Error& error) {
      warn("{}: is decoded on the CPU: {}", settings_.source.name, error.what());
    }
  }

  /// The frames that the codec still holds come out before the source's failure does.
  void feed() {
    bool has_packet = false;
    try {
      has_packet = input_.read(*packet_);
    } catch (const Error& error) {
      failure_ = error;
    }
    // An empty packet would mean the end.
    if (has_packet && packet_->size == 0) return;
    pass_over(avcodec_send_packet(codec_.get(), has_packet ? packet_.get() : nullptr));
  }

  /// A damaged packet costs its own frame, and not the rest.
  void pass_over(int result) {
    if (result == AVERROR(ENOMEM) || result == AVERROR_EXTERNAL) check(result, "decode");
    if (result >= 0 || result == AVERROR_EOF) return;
    // A live stream is usually joined between two key frames.
    if ((info().is_live && !last_stamp_) || std::exchange(has_warned_, true)) return;
    warn("{}: has frames that cannot be decoded, near {:.1f} s; they are left out",
         settings_.source.name, time_);
  }

  /// Time goes on by one frame where a stamp is missing, or where the source's clock was set back.
  double time_of_frame() {
    constexpr double kUsualRate = 25;
    const double one_frame = 1 / (info().frame_rate > 0 ? info().frame_rate : kUsualRate);
    const std::int64_t stamp = frame_->best_effort_timestamp;
    if (last_stamp_) {
      const bool is_usable =
          stamp != AV_NOPTS_VALUE && *last_stamp_ != AV_NOPTS_VALUE && stamp > *last_stamp_;
      time_ += is_usable ? (static_cast<double>(stamp) - static_cast<double>(*last_stamp_)) *
                               av_q2d(input_.stream().time_base)
                         : one_frame;
    }
    last_stamp_ = stamp;
    return time_;
  }

  DecoderSettings settings_;
  Input input_;
  int orientation_;
  std::optional<Nvdec> nvdec_;
  Owned<AVCodecContext> codec_;
  Owned<AVPacket> packet_ = own(av_packet_alloc());
  Owned<AVFrame> frame_ = own(av_frame_alloc());
  Owned<SwsContext> scaler_;
  std::optional<Error> failure_;
  std::optional<std::int64_t> last_stamp_;
  double time_ = 0;
  bool has_warned_ = false;
};

}  // namespace

std::unique_ptr<Decoder> open_decoder(const DecoderSettings& settings) {
  const Complaints complaints;
  return std::make_unique<FfmpegDecoder>(settings);
}

}  // namespace besra::video
