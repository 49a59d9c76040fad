#include "core/limits.hpp"
#include "core/log.hpp"
#include "video/ffmpeg/deinterlacer.hpp"
#include "video/ffmpeg/display.hpp"
#include "video/ffmpeg/input.hpp"

namespace besra::video {
namespace {

const AVCodec* decoder_of(const AVStream& stream) {
  const AVCodecID id = stream.codecpar->codec_id;
  // FFmpeg's own decoders leave out WebM's alpha.
  const bool has_alpha = av_dict_get(stream.metadata, "alpha_mode", nullptr, 0) != nullptr &&
                         (id == AV_CODEC_ID_VP8 || id == AV_CODEC_ID_VP9);
  const AVCodec* codec =
      has_alpha ? avcodec_find_decoder_by_name(id == AV_CODEC_ID_VP8 ? "libvpx" : "libvpx-vp9")
                : avcodec_find_decoder(id);
  require(codec != nullptr, ErrorCode::kUnsupported, "this FFmpeg cannot decode {}{}",
          avcodec_get_name(id), has_alpha ? " with alpha, for want of libvpx" : "");
  return codec;
}

class FfmpegDecoder final : public Decoder {
 public:
  FfmpegDecoder(DecoderSettings settings, Input::Layer layer)
      : settings_(std::move(settings)),
        input_(settings_, layer),
        display_(input_.stream(), settings_.source.kind) {
    open_codec(settings_.gpu);
    if (layer == Input::Layer::kColour && input_.has_alpha_stream())
      alpha_ = std::make_unique<FfmpegDecoder>(settings_, Input::Layer::kAlpha);
  }

  ~FfmpegDecoder() override {
    const Complaints unheard;
    codec_.reset();
  }

  const StreamInfo& info() const override { return input_.info(); }

  std::optional<double> advance() override {
    const Complaints complaints;
    input_.renew_deadline();
    while (decode()) {
      const double time = time_of_frame();
      display_.complete(*frame_);
      require(alpha_ == nullptr || alpha_->advance(), "is cut short, in its alpha");
      if (!deinterlacer_.takes(*frame_)) return time;
      move_to_host(*frame_);
      deinterlacer_.push(*frame_, time);
      if (const std::optional<double> earlier = deinterlacer_.pull(*frame_)) return earlier;
    }
    deinterlacer_.flush();
    if (const std::optional<double> time = deinterlacer_.pull(*frame_)) return time;
    if (failure_) std::rethrow_exception(failure_);
    if (!damage_.empty() && !info().is_live) throw Error(ErrorCode::kInvalidData, damage_);
    return std::nullopt;
  }

  bool is_draining() const override { return failure_ != nullptr; }

  Picture picture() override {
    const Complaints complaints;
    return display_.show(*frame_, input_.pixel_shape(*frame_), nvdec_ ? &*nvdec_ : nullptr,
                         alpha_ != nullptr ? alpha_->frame_.get() : nullptr);
  }

 private:
  void open_codec(std::optional<int> gpu) {
    const AVStream& stream = input_.stream();
    const AVCodec* codec = decoder_of(stream);
    codec_ = own(avcodec_alloc_context3(codec));
    nvdec_.reset();
    check(avcodec_parameters_to_context(codec_.get(), stream.codecpar), "start decoding");
    log_.attach(*codec_);
    codec_->pkt_timebase = stream.time_base;
    codec_->max_pixels = limits::kImagePixels;
    if (gpu && Nvdec::takes(*codec_, codec_->pix_fmt)) {
      try {
        nvdec_.emplace(*codec_, *gpu);
      } catch (const Error& error) {
        warn("{}: is decoded on the CPU: {}", settings_.source.name, error.what());
      }
    }
    codec_->thread_count = nvdec_ ? 1 : settings_.threads;
    // A thread for each frame would delay a live picture by as many frames.
    if (info().is_live) codec_->thread_type = FF_THREAD_SLICE;
    check(avcodec_open2(codec_.get(), codec, nullptr), "start decoding");
    // What it says of its headers is not about a picture.
    log_.take_damage();
  }

  /// Puts the codec's next frame in `frame_`. False at the end.
  bool decode() {
    while (true) {
      const int result = avcodec_receive_frame(codec_.get(), frame_.get());
      if (nvdec_ && log_.has_fallen_to_cpu() && follow_fall_to_cpu(result)) continue;
      if (result >= 0 && !is_shown(*frame_)) continue;
      if (result >= 0 || result == AVERROR_EOF) {
        look_for_damage(result >= 0);
        return result >= 0;
      }
      result == AVERROR(EAGAIN) ? feed() : pass_over(result);
    }
  }

  /// A codec that was opened for NVDEC has one thread. So once it has given the last frame from the
  /// GPU, one with all threads takes over, from the packet that NVDEC did not take. True if it has.
  bool follow_fall_to_cpu(int result) {
    if (!fall_) {
      fall_ = log_.take_damage();
      untaken_.push_back(own(av_packet_clone(packet_.get())));
    }
    if (result < 0 || frame_->format == AV_PIX_FMT_CUDA) return false;
    warn("{}: is decoded on the CPU: NVDEC cannot decode it{}", settings_.source.name,
         in_brackets(*fall_));
    open_codec(std::nullopt);
    return true;
  }

  /// The frames that the codec still holds come out before the source's failure does.
  void feed() {
    bool has_packet = false;
    if (!nvdec_ && !untaken_.empty()) {
      packet_ = std::move(untaken_.front());
      untaken_.pop_front();
      has_packet = packet_->size > 0;
    } else if (!is_read_) {
      try {
        has_packet = input_.read(*packet_);
      } catch (const Error&) {
        failure_ = std::current_exception();
      }
      is_read_ = !has_packet;
      // An empty packet would mean the end.
      if (has_packet && packet_->size == 0) return;
      if (has_packet) look_for_lead_in(*packet_);
      if (has_packet && nvdec_ && fall_) untaken_.push_back(own(av_packet_clone(packet_.get())));
    }
    pass_over(avcodec_send_packet(codec_.get(), has_packet ? packet_.get() : nullptr));
  }

  /// A stream that was joined between key frames, or cut at an open GOP, starts with frames that
  /// refer to what was never there. That is no damage.
  void look_for_lead_in(AVPacket& packet) {
    if (last_stamp_) return;
    if (!first_packet_stamp_) {
      first_packet_stamp_ = packet.pts;
      has_lead_in_ = (packet.flags & AV_PKT_FLAG_KEY) == 0 || info().is_live;
      has_references_ = !has_lead_in_ || info().is_live || codec_->codec_id == AV_CODEC_ID_H264;
    } else if (packet.pts == AV_NOPTS_VALUE || packet.pts < *first_packet_stamp_) {
      has_lead_in_ = true;
    }
    // What an edit list hides may hold a whole frame that is not marked as a key, so it is looked
    // at.
    if (!has_references_ && (packet.flags & AV_PKT_FLAG_DISCARD) != 0) {
      packet.flags &= ~AV_PKT_FLAG_DISCARD;
      hidden_.insert(packet.pts);
    }
  }

  /// Most decoders make the frames before the first key frame out of grey. That of H.264 waits by
  /// itself, and a camera may refresh its picture bit by bit, without key frames.
  bool is_shown(const AVFrame& frame) {
    if (frame.pict_type != AV_PICTURE_TYPE_P && frame.pict_type != AV_PICTURE_TYPE_B)
      has_references_ = true;
    return hidden_.erase(frame.pts) == 0 && has_references_;
  }

  /// A damaged packet costs its own frame, and not the rest.
  void pass_over(int result) {
    if (result == AVERROR(ENOMEM) || result == AVERROR_EXTERNAL) check(result, "decode");
    if (result < 0 && result != AVERROR_EOF) has_lost_frame_ = true;
  }

  void look_for_damage(bool has_frame) {
    std::string sign = log_.take_damage();
    if (std::exchange(has_lost_frame_, false) && sign.empty()) sign = "a frame cannot be decoded";
    if (has_lead_in_ && !last_stamp_) sign.clear();
    if (has_frame && sign.empty() &&
        (frame_->decode_error_flags != 0 || (frame_->flags & AV_FRAME_FLAG_CORRUPT) != 0)) {
      sign = "a frame is decoded only in part";
    }
    if (std::string earlier = input_.take_damage(); !earlier.empty()) sign = std::move(earlier);
    if (sign.empty() || !damage_.empty()) return;
    // The reader and the codec's threads are some frames ahead.
    damage_ = fmt::format("is damaged, after {:.1f} s ({})", time_, sign);
    if (info().is_live) warn("{}: {}; reading on", settings_.source.name, damage_);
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
  std::unique_ptr<FfmpegDecoder> alpha_;
  Display display_;
  Deinterlacer deinterlacer_;
  CodecLog log_;
  std::optional<Nvdec> nvdec_;
  std::optional<std::string> fall_;      ///< Why NVDEC gave up.
  std::deque<Owned<AVPacket>> untaken_;  ///< The packets since then.
  Owned<AVCodecContext> codec_;
  Owned<AVPacket> packet_ = own(av_packet_alloc());
  Owned<AVFrame> frame_ = own(av_frame_alloc());
  bool is_read_ = false;
  std::exception_ptr failure_;
  std::optional<std::int64_t> first_packet_stamp_;
  bool has_references_ = false;
  std::set<std::int64_t> hidden_;  ///< The stamps of frames that are decoded and not shown.
  bool has_lead_in_ = false;
  bool has_lost_frame_ = false;
  std::string damage_;
  std::optional<std::int64_t> last_stamp_;
  double time_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_decoder(const DecoderSettings& settings) {
  const Complaints complaints;
  return std::make_unique<FfmpegDecoder>(settings, Input::Layer::kColour);
}

}  // namespace besra::video
