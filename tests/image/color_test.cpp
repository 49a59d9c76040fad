#include <lcms2.h>

#include "image/codecs.hpp"
#include "image/encoders.hpp"
#include "image/render.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;

constexpr cmsCIExyYTRIPLE kSrgb = {{0.64, 0.33, 1}, {0.3, 0.6, 1}, {0.15, 0.06, 1}};
constexpr cmsCIExyYTRIPLE kAdobeRgb = {{0.64, 0.33, 1}, {0.21, 0.71, 1}, {0.15, 0.06, 1}};
constexpr cmsCIExyY kD65 = {0.3127, 0.329, 1};

std::string saved(cmsHPROFILE profile) {
  cmsUInt32Number size = 0;
  cmsSaveProfileToMem(profile, nullptr, &size);
  std::string bytes(size, 0);
  cmsSaveProfileToMem(profile, bytes.data(), &size);
  cmsCloseProfile(profile);
  return bytes;
}

/// Grey, without `primaries`.
std::string profile_of(const cmsCIExyYTRIPLE* primaries, double gamma) {
  cmsToneCurve* curve = cmsBuildGamma(nullptr, gamma);
  cmsToneCurve* curves[] = {curve, curve, curve};
  const std::string bytes =
      saved(primaries != nullptr ? cmsCreateRGBProfile(&kD65, primaries, curves)
                                 : cmsCreateGrayProfile(&kD65, curve));
  cmsFreeToneCurve(curve);
  return bytes;
}

std::string with_profile(std::string jpeg, const std::string& profile) {
  const std::string data = std::string("ICC_PROFILE\0\1\1", 14) + profile;
  return jpeg.insert(2, "\xff\xe2" + big_endian(data.size() + 2, 2) + data);
}

bool is_plain(const std::string& file) {
  return plain_jpeg_size({reinterpret_cast<const std::uint8_t*>(file.data()), file.size()})
      .has_value();
}

TEST(Colors, LeaveAProfileNearSrgbOrADamagedOneAlone) {
  const std::string jpeg = jpeg_file(gradient(24, 17));
  for (const std::string& profile : {profile_of(&kSrgb, 2.2), profile_of(&kAdobeRgb, 2.2),
                                     profile_of(nullptr, 1), std::string(300, 'x')}) {
    EXPECT_EQ(difference(decoded(with_profile(jpeg, profile)), decoded(jpeg)), 0);
    EXPECT_TRUE(is_plain(with_profile(jpeg, profile)));
  }
}

TEST(Colors, ConvertLinearLightByItsProfile) {
  for (const int channels : {1, 3}) {
    const std::string file =
        with_profile(jpeg_file({1, 1, channels, std::vector<std::uint8_t>(channels, 55)}),
                     profile_of(channels == 3 ? &kSrgb : nullptr, 1));
    EXPECT_THAT(decoded(file).pixels(), ElementsAre(128, 128, 128)) << channels;
    EXPECT_FALSE(is_plain(file));
  }
}

TEST(Colors, JudgeEachOfManyProfilesByItself) {
  const std::string jpeg = jpeg_file(gradient(24, 17));
  for (int i = 0; i < 20; ++i) {
    const std::string near = with_profile(jpeg, profile_of(&kSrgb, 2.2 + 0.01 * i));
    const std::string far = with_profile(jpeg, profile_of(&kSrgb, 1 + 0.01 * i));
    for (int again = 0; again < 2; ++again) {
      EXPECT_TRUE(is_plain(near)) << i;
      EXPECT_FALSE(is_plain(far)) << i;
    }
  }
}

TEST(Colors, ConvertInksByTheirProfile) {
  // A press on which only black shows, and full black is a middle grey.
  cmsHPROFILE press = cmsCreateProfilePlaceholder(nullptr);
  cmsSetDeviceClass(press, cmsSigInputClass);
  cmsSetColorSpace(press, cmsSigCmykData);
  cmsSetPCS(press, cmsSigLabData);
  cmsSetProfileVersion(press, 2.1);
  std::vector<std::uint16_t> table;
  for (int corner = 0; corner < 16; ++corner) {
    table.push_back(corner % 2 == 0 ? 0xff00 : 0);
    table.insert(table.end(), 2, 0x8000);
  }
  cmsPipeline* inks = cmsPipelineAlloc(nullptr, 4, 3);
  cmsPipelineInsertStage(inks, cmsAT_END, cmsStageAllocCLut16bit(nullptr, 2, 4, 3, table.data()));
  cmsWriteTag(press, cmsSigAToB0Tag, inks);
  cmsPipelineFree(inks);
  const std::string file = jpeg_file({1, 1, 3, {128, 0, 0}}, JpegKind::kCmyk);
  EXPECT_LE(difference(decoded(with_profile(file, saved(press))), picture_of({1, 1, 1, {119}})), 2)
      << "half of black is a lightness of 50";
}

TEST(Colors, TakeAPngsCodePoints) {
  const std::string linear = png_chunk("cICP", std::string("\1\x08\0\1", 4));
  EXPECT_THAT(decoded(with_png_chunks(png_file({1, 1, 3, {0, 55, 255}}), linear)).pixels(),
              ElementsAre(0, 128, 255));
}

Image shown(std::vector<float> signal, Colors colors, ColorCoding coding) {
  const int channels = static_cast<int>(colors);
  Raster raster(
      Tensor::borrow(DType::kF32, {1, std::ssize(signal) / channels, channels}, signal.data()),
      colors);
  raster.coding = coding;
  return render(raster, {});
}

TEST(Colors, PutHdrsGreyAndWhiteWhereSdrHasThem) {
  // BT.2408's levels for black, a grey card of 26 nits and white of 203.
  const Image expected = picture_of({3, 1, 1, {0, 100, 255}});
  EXPECT_LE(difference(shown({0, 0.38F, 0.5807F}, Colors::kGray, {9, 16}), expected), 1);
  EXPECT_LE(difference(shown({0, 0.38F, 0.75F}, Colors::kGray, {9, 18}), expected), 1);
}

TEST(Colors, KeepHdrsHighlightsApart) {
  const Image image = shown({0.38F, 0.58F, 0.65F, 0.75F}, Colors::kGray, {9, 16});
  EXPECT_NEAR(pixel_at(image, 0, 0)[0], 100, 1);
  EXPECT_THAT(pixel_at(image, 1, 0)[0], testing::AllOf(testing::Gt(215), testing::Lt(235)));
  EXPECT_GT(pixel_at(image, 2, 0)[0], pixel_at(image, 1, 0)[0] + 10);
  EXPECT_EQ(pixel_at(image, 3, 0)[0], 255);
}

TEST(Colors, ConvertBt2020sPrimaries) {
  EXPECT_THAT(shown({0.6274F, 0.0691F, 0.0164F}, Colors::kRgb, {9, 8}).pixels(),
              ElementsAre(255, 0, 0));
}

}  // namespace
}  // namespace besra::test
