#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/error.hpp"
#include "image/codecs.hpp"
#include "image/render.hpp"

namespace besra {
namespace {

class WebpPages : public Pages {
 public:
  explicit WebpPages(FileBytes file) : data_{file.data(), file.size()} {
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    container_.reset(WebPDemuxPartial(&data_, &state));
    require(state != WEBP_DEMUX_PARSE_ERROR, "the file is damaged");
    require(container_ && state == WEBP_DEMUX_DONE, "the file is cut short");
    check_image_size(width(), height());
  }

  int count() const override { return static_cast<int>(feature(WEBP_FF_FRAME_COUNT)); }
  bool are_frames() const override { return (feature(WEBP_FF_FORMAT_FLAGS) & ANIMATION_FLAG) != 0; }

  Raster decode(int /*page*/) override {
    Raster raster = are_frames() ? next_frame() : still();
    if (const FileBytes exif = chunk("EXIF"); !exif.empty()) {
      raster.orientation = exif_orientation(exif);
    }
    const FileBytes profile = chunk("ICCP");
    raster.profile.assign(profile.begin(), profile.end());
    return raster;
  }

 private:
  std::uint32_t feature(WebPFormatFeature which) const {
    return WebPDemuxGetI(container_.get(), which);
  }
  std::int64_t width() const { return feature(WEBP_FF_CANVAS_WIDTH); }
  std::int64_t height() const { return feature(WEBP_FF_CANVAS_HEIGHT); }

  FileBytes chunk(const char* name) const {
    WebPChunkIterator found;
    if (WebPDemuxGetChunk(container_.get(), name, 1, &found) == 0) return {};
    const FileBytes bytes(found.chunk.bytes, found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return bytes;
  }

  Raster still() const {
    WebPIterator frame;
    require(WebPDemuxGetFrame(container_.get(), 1, &frame) != 0, "the file holds no picture");
    const bool has_alpha = frame.has_alpha != 0;
    const WebPData coded = frame.fragment;
    WebPDemuxReleaseIterator(&frame);
    Raster raster = has_alpha
                        ? Raster(width(), height(), DType::kU8, Colors::kRgb, Alpha::kStraight)
                        : make_rgb_raster(width(), height());
    const auto decode_into = has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
    require(
        decode_into(coded.bytes, coded.size, raster.row<std::uint8_t>(0),
                    raster.samples.byte_size(), static_cast<int>(raster.row_bytes())) != nullptr,
        "the picture's data is damaged");
    return raster;
  }

  Raster next_frame() {
    if (!animation_) animation_.reset(WebPAnimDecoderNew(&data_, nullptr));
    std::uint8_t* canvas = nullptr;
    int milliseconds = 0;
    require(animation_ && WebPAnimDecoderGetNext(animation_.get(), &canvas, &milliseconds) != 0,
            "the picture's data is damaged");
    return {Tensor::borrow(DType::kU8, {height(), width(), 4}, canvas), Colors::kRgb,
            Alpha::kStraight};
  }

  WebPData data_;
  std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> container_{nullptr, WebPDemuxDelete};
  std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> animation_{nullptr,
                                                                          WebPAnimDecoderDelete};
};

}  // namespace

std::unique_ptr<Pages> open_webp(FileBytes file) { return std::make_unique<WebpPages>(file); }

}  // namespace besra
