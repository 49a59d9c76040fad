#include "video/ffmpeg/display.hpp"

#include <cstring>

#include "core/limits.hpp"

extern "C" {
#include <libavutil/dovi_meta.h>
#include <libavutil/mastering_display_metadata.h>
#include <libavutil/pixdesc.h>
}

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
    case AVCOL_SPC_BT470BG:
    case AVCOL_SPC_SMPTE170M:
      view.color_space = is_full ? ColorSpace::kBt601Full : ColorSpace::kBt601Narrow;
      return view;
    default:
      return std::nullopt;
  }
}

const AVPixFmtDescriptor& descriptor_of(const AVFrame& frame) {
  return *av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format));
}

bool is_yuv(const AVFrame& frame) {
  const AVPixFmtDescriptor& format = descriptor_of(frame);
  return format.nb_components >= 3 && (format.flags & AV_PIX_FMT_FLAG_RGB) == 0;
}

/// The depth of grey or RGB of 9 to 16 bits, which may be measurements that fill little of it.
/// Otherwise 8.
int deep_bits(const AVFrame& frame) {
  const AVPixFmtDescriptor& format = descriptor_of(frame);
  const bool is_deep = format.comp[0].depth > 8 && format.comp[0].depth <= 16 && !is_yuv(frame) &&
                       (format.flags & AV_PIX_FMT_FLAG_FLOAT) == 0 && !ToneMap::is_needed(frame);
  return is_deep ? format.comp[0].depth : 8;
}

ImageView packed_view(const AVFrame& frame, PixelFormat format) {
  return {format, frame.width, frame.height, {{{frame.data[0], frame.linesize[0]}}}};
}

/// To grey or RGB.
Owned<AVFrame> converted(Owned<SwsContext>& scaler, const AVFrame& frame, AVPixelFormat format,
                         int width, int height) {
  Owned<AVFrame> result = new_frame(format, width, height);
  result->colorspace = frame.colorspace;
  result->color_range = AVCOL_RANGE_JPEG;
  convert(scaler, frame, *result);
  return result;
}

/// Puts the pixels of `from`, of `count` bytes each, into those of `rgba`, from its channel
/// `first`.
void copy_channels(const AVFrame& from, int count, AVFrame& rgba, int first) {
  for (std::ptrdiff_t y = 0; y < from.height; ++y) {
    const std::uint8_t* row = from.data[0] + y * from.linesize[0];
    std::uint8_t* to = rgba.data[0] + y * rgba.linesize[0] + first;
    for (std::ptrdiff_t x = 0; x < from.width; ++x) std::copy_n(row + x * count, count, to + x * 4);
  }
}

/// Whether the alpha of packed RGBA, of 8 or 16 bits, is 0 everywhere.
bool is_all_clear(const AVFrame& rgba) {
  const std::ptrdiff_t step = descriptor_of(rgba).comp[0].step;
  for (std::ptrdiff_t y = 0; y < rgba.height; ++y) {
    const std::uint8_t* last = rgba.data[0] + y * rgba.linesize[0] + step - 1;
    for (std::ptrdiff_t x = 0; x < rgba.width; ++x) {
      if (last[x * step] != 0) return false;
    }
  }
  return true;
}

const std::uint8_t* side_data(const AVFrame& frame, AVFrameSideDataType type) {
  const AVFrameSideData* found = av_frame_get_side_data(&frame, type);
  return found != nullptr ? found->data : nullptr;
}

/// How a display matrix turns and mirrors, as in EXIF.
int orientation_of(const std::uint8_t* display_matrix) {
  if (display_matrix == nullptr) return 1;
  // The stored pixel (p, q) is shown at (a p + c q, b p + d q).
  std::array<std::int32_t, 9> matrix{};
  std::memcpy(matrix.data(), display_matrix, sizeof matrix);
  const auto [a, b, c, d] = std::array<std::int64_t, 4>{matrix[0], matrix[1], matrix[3], matrix[4]};
  if (std::abs(b) > std::abs(a)) return c > 0 ? (b > 0 ? 5 : 8) : (b > 0 ? 6 : 7);
  return a >= 0 ? (d >= 0 ? 1 : 4) : (d >= 0 ? 2 : 3);
}

/// The size with square pixels. One side is stretched, so that no detail is lost.
std::pair<int, int> shown_size(const AVFrame& frame, AVRational pixel_shape) {
  const double shape = pixel_shape.num > 0 && pixel_shape.den > 0 ? av_q2d(pixel_shape) : 1;
  const double width = std::round(frame.width * std::max(shape, 1.0));
  const double height = std::round(frame.height / std::min(shape, 1.0));
  require(width * height <= limits::kImagePixels, ErrorCode::kLimitExceeded,
          "is shown at {}x{} pixels, which are past the limit of {}", width, height,
          limits::kImagePixels);
  return {static_cast<int>(width), static_cast<int>(height)};
}

}  // namespace

Display::Display(const AVStream& stream, Source::Kind kind)
    : stream_(stream), is_camera_(kind == Source::Kind::kCamera) {
  constexpr AVCodecID kOfTrueAlpha[] = {AV_CODEC_ID_APNG, AV_CODEC_ID_GIF, AV_CODEC_ID_PNG,
                                        AV_CODEC_ID_QTRLE};
  trusts_alpha_ = std::ranges::count(kOfTrueAlpha, stream.codecpar->codec_id) > 0;
  const auto* dolby = reinterpret_cast<const AVDOVIDecoderConfigurationRecord*>(
      side_data(stream, AV_PKT_DATA_DOVI_CONF));
  require(dolby == nullptr || dolby->dv_bl_signal_compatibility_id != 0 ||
              (dolby->dv_profile != 5 && dolby->dv_profile != 10),
          ErrorCode::kUnsupported,
          "is Dolby Vision without an HDR10, HLG or SDR layer, whose colours Besra cannot show");
  take_peak(side_data(stream, AV_PKT_DATA_CONTENT_LIGHT_LEVEL),
            side_data(stream, AV_PKT_DATA_MASTERING_DISPLAY_METADATA));
}

void Display::take_peak(const std::uint8_t* content_level, const std::uint8_t* mastering) {
  if (content_level != nullptr)
    content_peak_ = reinterpret_cast<const AVContentLightMetadata*>(content_level)->MaxCLL;
  const auto* screen = reinterpret_cast<const AVMasteringDisplayMetadata*>(mastering);
  if (screen != nullptr && screen->has_luminance != 0 && screen->max_luminance.den > 0)
    mastering_peak_ = av_q2d(screen->max_luminance);
}

void Display::complete(AVFrame& frame) {
  const AVCodecParameters& stated = *stream_.codecpar;
  if (frame.color_trc == AVCOL_TRC_UNSPECIFIED) frame.color_trc = stated.color_trc;
  if (frame.color_primaries == AVCOL_PRI_UNSPECIFIED)
    frame.color_primaries = stated.color_primaries;
  if (frame.colorspace == AVCOL_SPC_UNSPECIFIED) frame.colorspace = stated.color_space;
  if (frame.color_range == AVCOL_RANGE_UNSPECIFIED) frame.color_range = stated.color_range;
  if (frame.color_primaries == AVCOL_PRI_UNSPECIFIED && ToneMap::is_hdr(frame))
    frame.color_primaries = AVCOL_PRI_BT2020;
  if (frame.colorspace == AVCOL_SPC_UNSPECIFIED || frame.colorspace == AVCOL_SPC_RESERVED) {
    // V4L2's raw frames are BT.601 at any size.
    const bool is_raw_camera = is_camera_ && stated.codec_id == AV_CODEC_ID_RAWVIDEO;
    frame.colorspace = frame.color_primaries == AVCOL_PRI_BT2020 ? AVCOL_SPC_BT2020_NCL
                       : is_raw_camera                           ? AVCOL_SPC_SMPTE170M
                                       : usual_matrix(frame.width, frame.height);
  }
  // Only key frames may carry these.
  take_peak(side_data(frame, AV_FRAME_DATA_CONTENT_LIGHT_LEVEL),
            side_data(frame, AV_FRAME_DATA_MASTERING_DISPLAY_METADATA));
}

Picture Display::show(AVFrame& frame, AVRational pixel_shape, Nvdec* nvdec, const AVFrame* alpha) {
  // FFmpeg's scaler would take these for BT.601.
  require(frame.colorspace != AVCOL_SPC_YCGCO && frame.colorspace < AVCOL_SPC_SMPTE2085,
          ErrorCode::kUnsupported, "has the colour matrix {}, which Besra cannot show",
          static_cast<int>(frame.colorspace));
  const std::uint8_t* own_matrix = side_data(frame, AV_FRAME_DATA_DISPLAYMATRIX);
  const int orientation = orientation_of(
      own_matrix != nullptr ? own_matrix : side_data(stream_, AV_PKT_DATA_DISPLAYMATRIX));
  const auto [width, height] = shown_size(frame, pixel_shape);
  if (alpha != nullptr) move_to_host(frame);
  if (alpha != nullptr || (descriptor_of(frame).flags & AV_PIX_FMT_FLAG_ALPHA) != 0) {
    if (std::optional<Picture> picture = with_alpha(frame, alpha, width, height)) {
      picture->orientation = orientation;
      return *picture;
    }
  }
  if (const int bits = deep_bits(frame); bits > 8) {
    const bool is_gray = descriptor_of(frame).nb_components == 1;
    const std::shared_ptr<AVFrame> deep =
        converted(scaler_, frame, is_gray ? AV_PIX_FMT_GRAY16 : AV_PIX_FMT_RGB48, width, height);
    return {packed_view(*deep, is_gray ? PixelFormat::kGray : PixelFormat::kRgb), deep, orientation,
            bits};
  }
  const bool has_plain_colours = view_of(frame) && !ToneMap::is_needed(frame);
  const bool is_plain = has_plain_colours && width == frame.width && height == frame.height;
  if (!is_plain || orientation != 1) move_to_host(frame);

  std::shared_ptr<AVFrame> shown;
  if (is_plain) {
    shown = frame.format == AV_PIX_FMT_CUDA ? nvdec->copy(frame) : own(av_frame_clone(&frame));
  } else if (ToneMap::is_needed(frame)) {
    shown = tone_mapped(frame, width, height);
  } else {
    // YUV stays YUV, so that its colours come out as those of square pixels do.
    const bool stays_yuv = has_plain_colours && frame.colorspace != AVCOL_SPC_RGB &&
                           view_of(frame)->format >= PixelFormat::kNv12;
    shown = new_frame(stays_yuv ? AV_PIX_FMT_YUV420P : AV_PIX_FMT_RGB24, width, height);
    shown->colorspace = frame.colorspace;
    shown->color_range = is_full_range(frame) ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
    convert(scaler_, frame, *shown);
  }
  return {*view_of(*shown), shown, orientation};
}

std::optional<Picture> Display::with_alpha(const AVFrame& frame, const AVFrame* alpha, int width,
                                           int height) {
  const int bits = alpha != nullptr ? 8 : deep_bits(frame);
  const std::shared_ptr<AVFrame> rgba =
      converted(rgba_scaler_, frame, bits > 8 ? AV_PIX_FMT_RGBA64 : AV_PIX_FMT_RGBA, width, height);
  if (alpha != nullptr)
    copy_channels(*converted(alpha_scaler_, *alpha, AV_PIX_FMT_GRAY8, width, height), 1, *rgba, 3);
  // Screen recorders and cameras pad RGB with a byte of 0, which FFmpeg calls alpha.
  trusts_alpha_ = trusts_alpha_ || alpha != nullptr || is_yuv(frame) || !is_all_clear(*rgba);
  if (!trusts_alpha_) return std::nullopt;
  if (ToneMap::is_needed(frame)) copy_channels(*tone_mapped(frame, width, height), 3, *rgba, 0);
  return Picture{.view = packed_view(*rgba, PixelFormat::kRgba),
                 .owner = rgba,
                 .bits = bits,
                 .has_alpha = true};
}

Owned<AVFrame> Display::tone_mapped(const AVFrame& frame, int width, int height) {
  constexpr double kUsualPeak = 1000;
  const double peak = content_peak_ > 0 ? content_peak_ : mastering_peak_;
  const ToneMap::Signal signal{frame.color_trc, frame.color_primaries,
                               peak > 0 ? peak : kUsualPeak};
  if (!tone_map_ || tone_map_->signal() != signal) tone_map_ = std::make_unique<ToneMap>(signal);
  if (!deep_ || deep_->width != width || deep_->height != height)
    deep_ = new_frame(AV_PIX_FMT_RGB48, width, height);
  convert(scaler_, frame, *deep_);
  Owned<AVFrame> shown = new_frame(AV_PIX_FMT_RGB24, width, height);
  tone_map_->apply(*deep_, *shown);
  return shown;
}

}  // namespace besra::video
