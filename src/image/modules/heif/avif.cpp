#include <avif/avif.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "image/modules/heif/decoders.hpp"

namespace besra {
namespace {

/// A picture is turned anticlockwise and then mirrored. This gives the same as EXIF has it.
int orientation_of(const avifImage& image) {
  constexpr int kByTurnAndMirror[4][3] = {{1, 4, 2}, {8, 5, 7}, {3, 2, 4}, {6, 7, 5}};
  const auto [axis] = image.imir;  // Releases differ in the field's name.
  const int turn = (image.transformFlags & AVIF_TRANSFORM_IROT) != 0 ? image.irot.angle & 3 : 0;
  const int mirror = (image.transformFlags & AVIF_TRANSFORM_IMIR) != 0 ? 1 + (axis & 1) : 0;
  return kByTurnAndMirror[turn][mirror];
}

/// To the clean aperture. Like browsers, this ignores one that is not valid.
Raster cropped(Raster whole, const avifImage& image) {
  avifCropRect rect{};
  avifDiagnostics unused{};
  if ((image.transformFlags & AVIF_TRANSFORM_CLAP) == 0 ||
      avifCropRectConvertCleanApertureBox(&rect, &image.clap, image.width, image.height,
                                          AVIF_PIXEL_FORMAT_YUV444, &unused) == 0) {
    return whole;
  }
  Raster part(rect.width, rect.height, whole.samples.dtype(), whole.colors, whole.alpha);
  const std::size_t skipped = whole.row_bytes() / whole.width() * rect.x;
  for (int y = 0; y < part.height(); ++y) {
    std::copy_n(whole.row<std::byte>(rect.y + y) + skipped, part.row_bytes(),
                part.row<std::byte>(y));
  }
  return part;
}

class AvifPages : public Pages {
 public:
  explicit AvifPages(FileBytes file) {
    if (!decoder_) throw std::bad_alloc();
    decoder_->imageSizeLimit = limits::kImagePixels;
    decoder_->imageDimensionLimit = limits::kImageSide;
    decoder_->ignoreExif = decoder_->ignoreXMP = AVIF_TRUE;
    // Older encoders left out boxes that the standard asks for.
    decoder_->strictFlags = AVIF_STRICT_DISABLED;
    check(avifDecoderSetIOMemory(decoder_.get(), file.data(), file.size()));
    check(avifDecoderParse(decoder_.get()));
    check_image_size(decoder_->image->width, decoder_->image->height);
  }

  int count() const override { return decoder_->imageCount; }
  bool are_frames() const override { return true; }

  Raster decode(int /*page*/) override {
    check(avifDecoderNextImage(decoder_.get()));
    const avifImage& image = *decoder_->image;
    const bool has_alpha = image.alphaPlane != nullptr;
    Raster raster(image.width, image.height, image.depth > 8 ? DType::kU16 : DType::kU8,
                  Colors::kRgb, has_alpha ? Alpha::kStraight : Alpha::kNone);
    avifRGBImage rgb;
    avifRGBImageSetDefaults(&rgb, &image);
    rgb.format = has_alpha ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
    rgb.pixels = raster.row<std::uint8_t>(0);
    rgb.rowBytes = static_cast<std::uint32_t>(raster.row_bytes());
    check(avifImageYUVToRGB(&image, &rgb));

    raster = cropped(std::move(raster), image);
    raster.set_bits(static_cast<int>(image.depth));
    raster.orientation = orientation_of(image);
    raster.profile.assign(image.icc.data, image.icc.data + image.icc.size);
    raster.coding = {image.colorPrimaries, image.transferCharacteristics};
    return raster;
  }

 private:
  void check(avifResult result) const {
    if (result == AVIF_RESULT_OK) return;
    require(result != AVIF_RESULT_TRUNCATED_DATA, "the file is cut short");
    const std::string_view detail = decoder_->diag.error;
    ErrorCode code = ErrorCode::kInvalidData;
    if (result == AVIF_RESULT_NOT_IMPLEMENTED || result == AVIF_RESULT_NO_CODEC_AVAILABLE) {
      code = ErrorCode::kUnsupported;
    }
    fail(code, "{}{}{}", avifResultToString(result), detail.empty() ? "" : ": ", detail);
  }

  std::unique_ptr<avifDecoder, void (*)(avifDecoder*)> decoder_{avifDecoderCreate(),
                                                                avifDecoderDestroy};
};

}  // namespace

std::unique_ptr<Pages> open_with_libavif(FileBytes file) {
  return std::make_unique<AvifPages>(file);
}

}  // namespace besra
