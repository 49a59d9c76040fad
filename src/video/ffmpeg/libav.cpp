#include "video/ffmpeg/libav.hpp"

#include <unistd.h>

#include <array>
#include <system_error>

extern "C" {
#include <libavdevice/avdevice.h>
#include <libavutil/pixdesc.h>
}

#include "besra/version.hpp"

namespace besra::video {
namespace {

ErrorCode code_of(int result) {
  switch (result) {
    case AVERROR(ENOMEM):
      return ErrorCode::kOutOfMemory;
    case AVERROR(ETIMEDOUT):
      return ErrorCode::kTimedOut;
    case AVERROR_INVALIDDATA:
    case AVERROR_EOF:
      return ErrorCode::kInvalidData;
    case AVERROR_DECODER_NOT_FOUND:
    case AVERROR_PROTOCOL_NOT_FOUND:
    case AVERROR_STREAM_NOT_FOUND:
    case AVERROR_PATCHWELCOME:
      return ErrorCode::kUnsupported;
    default:
      return ErrorCode::kIo;
  }
}

/// A scaler renames yuvj422p to yuv422p, and then does not know that it fits the next such frame.
AVPixelFormat without_range(AVPixelFormat format) {
  std::string name = av_get_pix_fmt_name(format);
  return name.starts_with("yuvj") ? av_get_pix_fmt(name.erase(3, 1).c_str()) : format;
}

}  // namespace

Descriptor::Descriptor(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) fail(ErrorCode::kIo, "{}", std::generic_category().message(errno));
}

Descriptor::~Descriptor() { ::close(descriptor_); }

void check(std::int64_t result, std::string_view what) {
  if (result >= 0) return;
  std::array<char, AV_ERROR_MAX_STRING_SIZE> reason{};
  av_strerror(static_cast<int>(result), reason.data(), reason.size());
  fail(code_of(static_cast<int>(result)), "cannot {}: {}{}", what, reason.data(),
       in_brackets(Complaints::take()));
}

const std::uint8_t* side_data(const AVStream& stream, AVPacketSideDataType type) {
#if LIBAVFORMAT_VERSION_INT >= AV_VERSION_INT(60, 15, 100)
  const AVPacketSideData* found = av_packet_side_data_get(
      stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, type);
  return found != nullptr ? found->data : nullptr;
#else
  return av_stream_get_side_data(&stream, type, nullptr);
#endif
}

AVColorSpace usual_matrix(int width, int height) {
  return width >= 1280 || height > 576 ? AVCOL_SPC_BT709 : AVCOL_SPC_SMPTE170M;
}

bool is_full_range(const AVFrame& frame) {
  const std::string_view name = av_get_pix_fmt_name(static_cast<AVPixelFormat>(frame.format));
  return frame.color_range == AVCOL_RANGE_JPEG || name.starts_with("yuvj") ||
         (name.starts_with("gray") && frame.color_range != AVCOL_RANGE_MPEG);
}

Owned<AVFrame> new_frame(AVPixelFormat format, int width, int height) {
  Owned<AVFrame> frame = own(av_frame_alloc());
  frame->format = format;
  frame->width = width;
  frame->height = height;
  check(av_frame_get_buffer(frame.get(), 0), "make a frame");
  return frame;
}

void convert(Owned<SwsContext>& scaler, const AVFrame& from, AVFrame& to) {
  const AVPixelFormat format = without_range(static_cast<AVPixelFormat>(from.format));
  scaler.reset(sws_getCachedContext(scaler.release(), from.width, from.height, format, to.width,
                                    to.height, static_cast<AVPixelFormat>(to.format), SWS_BILINEAR,
                                    nullptr, nullptr, nullptr));
  require(scaler != nullptr, ErrorCode::kUnsupported,
          "cannot convert {}x{} pixels of the format {}", from.width, from.height,
          av_get_pix_fmt_name(format));
  constexpr int kUnchanged = 1 << 16;
  sws_setColorspaceDetails(scaler.get(), sws_getCoefficients(from.colorspace), is_full_range(from),
                           sws_getCoefficients(to.colorspace), is_full_range(to), 0, kUnchanged,
                           kUnchanged);
  check(sws_scale(scaler.get(), from.data, from.linesize, 0, from.height, to.data, to.linesize),
        "convert a frame");
}

}  // namespace besra::video

const besra::video::FfmpegModule* besra_ffmpeg_module() {
  using namespace besra::video;
  static constexpr FfmpegModule kModule{
      besra::version, besra::set_log_callback, open_decoder, open_encoder, probe, has_option};
  Complaints::start_listening();
  avformat_network_init();
  avdevice_register_all();
  return &kModule;
}
