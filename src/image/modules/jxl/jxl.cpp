#include <jxl/decode_cxx.h>
#include <jxl/version.h>

#include <algorithm>

#include "core/error.hpp"
#include "image/raster/pages.hpp"

namespace besra {
namespace {

/// Calls one of the functions on colour, which had one more argument before libjxl 0.9.
template <class Function, class... Arguments>
bool ask_color(Function function, const JxlDecoder* decoder, Arguments... arguments) {
#if JPEGXL_NUMERIC_VERSION < JPEGXL_COMPUTE_NUMERIC_VERSION(0, 9, 0)
  return function(decoder, nullptr, arguments...) == JXL_DEC_SUCCESS;
#else
  return function(decoder, arguments...) == JXL_DEC_SUCCESS;
#endif
}

/// One pass through a file, which stops at `events`.
class Stream {
 public:
  Stream(FileBytes file, int events) : decoder_(JxlDecoderMake(nullptr)) {
    if (!decoder_) throw std::bad_alloc();
    check(JxlDecoderSubscribeEvents(get(), events));
    check(JxlDecoderSetKeepOrientation(get(), JXL_TRUE));
    check(JxlDecoderSetInput(get(), file.data(), file.size()));
  }

  JxlDecoder* get() const { return decoder_.get(); }

  JxlDecoderStatus advance() const {
    const JxlDecoderStatus event = JxlDecoderProcessInput(get());
    require(event != JXL_DEC_NEED_MORE_INPUT, "the file is cut short");
    if (event == JXL_DEC_ERROR) check(event);
    return event;
  }
  void expect(JxlDecoderStatus event) const {
    if (advance() != event) check(JXL_DEC_ERROR);
  }
  static void check(JxlDecoderStatus status) {
    require(status == JXL_DEC_SUCCESS, "the file is damaged");
  }

 private:
  JxlDecoderPtr decoder_;
};

class JxlPages : public Pages {
 public:
  explicit JxlPages(FileBytes file)
      : stream_(file, JXL_DEC_BASIC_INFO | JXL_DEC_COLOR_ENCODING | JXL_DEC_FULL_IMAGE) {
    stream_.expect(JXL_DEC_BASIC_INFO);
    Stream::check(JxlDecoderGetBasicInfo(stream_.get(), &info_));
    check_image_size(info_.xsize, info_.ysize);
    for (std::size_t i = 0; i < info_.num_extra_channels; ++i) {
      JxlExtraChannelInfo extra{};
      Stream::check(JxlDecoderGetExtraChannelInfo(stream_.get(), i, &extra));
      require(extra.type != JXL_CHANNEL_BLACK, ErrorCode::kUnsupported,
              "pictures in CMYK cannot be read");
    }
    stream_.expect(JXL_DEC_COLOR_ENCODING);
    read_colors();
    if (info_.have_animation == JXL_FALSE) return;
    count_ = 0;
    for (const Stream ahead(file, JXL_DEC_FRAME); ahead.advance() == JXL_DEC_FRAME;) ++count_;
  }

  int count() const override { return count_; }
  bool are_frames() const override { return true; }

  Raster decode(int /*page*/) override {
    const bool floats = info_.exponent_bits_per_sample > 0 || info_.bits_per_sample > 16;
    const bool is_deep = info_.bits_per_sample > 8;
    Alpha alpha = info_.alpha_premultiplied != 0 ? Alpha::kPremultiplied : Alpha::kStraight;
    if (info_.alpha_bits == 0) alpha = Alpha::kNone;
    Raster raster(info_.xsize, info_.ysize,
                  floats ? DType::kF32 : (is_deep ? DType::kU16 : DType::kU8),
                  info_.num_color_channels == 1 ? Colors::kGray : Colors::kRgb, alpha);
    const JxlPixelFormat format{
        static_cast<std::uint32_t>(raster.channels()),
        floats ? JXL_TYPE_FLOAT : (is_deep ? JXL_TYPE_UINT16 : JXL_TYPE_UINT8), JXL_NATIVE_ENDIAN};
    stream_.expect(JXL_DEC_NEED_IMAGE_OUT_BUFFER);
    Stream::check(JxlDecoderSetImageOutBuffer(stream_.get(), &format, raster.samples.data(),
                                              raster.samples.byte_size()));
    stream_.expect(JXL_DEC_FULL_IMAGE);

    if (is_deep && !floats) {
      // The library fills 16 bits, and levels are in the file's own units.
      const std::uint32_t most = (1U << info_.bits_per_sample) - 1;
      for (auto& sample : raster.samples.values<std::uint16_t>()) {
        sample = (sample * most + 32767) / 65535;
      }
      raster.set_bits(static_cast<int>(info_.bits_per_sample));
    }
    raster.orientation = info_.orientation;
    raster.profile = profile_;
    raster.coding = coding_;
    return raster;
  }

 private:
  void read_colors() {
    JxlDecoder* decoder = stream_.get();
    JxlColorEncoding encoding{};
    const auto is_enumerated = [&](JxlColorProfileTarget target) {
      return ask_color(JxlDecoderGetColorAsEncodedProfile, decoder, target, &encoding);
    };
    if (info_.uses_original_profile == JXL_FALSE &&
        !is_enumerated(JXL_COLOR_PROFILE_TARGET_ORIGINAL)) {
      // It would come as linear light, for which 8 bits are too few.
      const JxlColorEncoding srgb{
          .color_space = info_.num_color_channels == 1 ? JXL_COLOR_SPACE_GRAY : JXL_COLOR_SPACE_RGB,
          .white_point = JXL_WHITE_POINT_D65,
          .primaries = JXL_PRIMARIES_SRGB,
          .transfer_function = JXL_TRANSFER_FUNCTION_SRGB};
      Stream::check(JxlDecoderSetPreferredColorProfile(decoder, &srgb));
    }
    // Its names for curves and primaries have the numbers of H.273. The rest need a profile.
    constexpr JxlColorProfileTarget kData = JXL_COLOR_PROFILE_TARGET_DATA;
    if (is_enumerated(kData)) {
      const bool is_gray = encoding.color_space == JXL_COLOR_SPACE_GRAY;
      coding_ = {is_gray ? JXL_PRIMARIES_SRGB : encoding.primaries, encoding.transfer_function};
      if (coding_.primaries != JXL_PRIMARIES_CUSTOM &&
          coding_.transfer != JXL_TRANSFER_FUNCTION_GAMMA) {
        return;
      }
    }
    std::size_t size = 0;
    if (!ask_color(JxlDecoderGetICCProfileSize, decoder, kData, &size)) return;
    profile_.resize(size);
    ask_color(JxlDecoderGetColorAsICCProfile, decoder, kData, profile_.data(), size);
  }

  Stream stream_;
  JxlBasicInfo info_{};
  int count_ = 1;
  std::vector<std::uint8_t> profile_;
  ColorCoding coding_;
};

std::unique_ptr<Pages> open_jxl(FileBytes file) { return std::make_unique<JxlPages>(file); }

}  // namespace
}  // namespace besra

extern "C" BESRA_API const besra::CodecModule* besra_jxl_module() {
  return &besra::kCodecModule<besra::open_jxl>;
}
