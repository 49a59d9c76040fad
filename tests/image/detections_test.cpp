// However a picture is stored or laid out, a detector finds the same in it.

#include "besra/detector.hpp"
#include "image/encoders.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> summary(const Detections& found) {
  std::vector<std::string> lines{fmt::format("{}x{}", found.width, found.height)};
  for (const Detection& d : found) {
    lines.push_back(fmt::format("{:.0f} {:.0f} {:.0f} {:.0f} {}", d.box.x1, d.box.y1, d.box.x2,
                                d.box.y2, d.label));
  }
  return lines;
}

std::vector<std::string> found_in(const Detector& detector, const ImageView& image) {
  return summary(detector.detect(image, {.score = 0.9F}));
}

/// A 120x40 picture with `colour` in the last of its 3x2 cells. Alpha, if any, is opaque.
Samples marked(const std::vector<std::uint8_t>& colour) {
  const auto channels = static_cast<int>(colour.size());
  Samples samples{120, 40, channels};
  for (int y = 0; y < samples.height; ++y) {
    for (int x = 0; x < samples.width; ++x) {
      const bool inside = x >= 90 && x < 110 && y >= 26 && y < 36;
      for (int c = 0; c < channels; ++c) {
        const bool alpha = channels % 2 == 0 && c == channels - 1;
        samples.values.push_back(inside || alpha ? colour[c] : 0);
      }
    }
  }
  return samples;
}

class StoredPictures : public testing::Test {
 protected:
  void expect_red(const ImageView& image) const {
    EXPECT_THAT(found_in(detector_, image), ElementsAre("120x40", "80 20 120 40 red"));
  }
  void expect_red(const std::string& file) const {
    const Image image = decode_image(bytes_of(file));
    expect_red(image);
    EXPECT_EQ(summary(detector_.detect_encoded(std::array{bytes_of(file)}, {.score = 0.9F}).at(0)),
              found_in(detector_, image));
  }

  TempFolder folder_;
  const Detector detector_{write_cell_detector(folder_)};
  Samples red_ = marked({255, 0, 0});
};

TEST_F(StoredPictures, AllEightOrientationsGiveTheUprightBox) {
  for (int orientation = 1; orientation <= 8; ++orientation) {
    SCOPED_TRACE(orientation);
    expect_red(jpeg_file(stored_as(red_, orientation), {}, orientation));
  }
}

TEST_F(StoredPictures, SixteenBitsInksAndAlphaGiveTheSameBox) {
  expect_red(png_file(red_, PngKind::k16Bit));
  expect_red(jpeg_file(red_, JpegKind::kCmyk));
  expect_red(jpeg_file(red_, JpegKind::kYcck));
  expect_red(png_file(marked({255, 0, 0, 255})));
}

TEST_F(StoredPictures, PaddedAndReversedBuffersGiveTheSameBox) {
  const Samples blue = marked({0, 0, 255});
  constexpr std::ptrdiff_t kRow = 360;
  constexpr std::ptrdiff_t kPitch = 397;
  std::vector<std::uint8_t> padded(40 * kPitch, 255);
  for (int y = 0; y < 40; ++y) std::copy_n(&blue.values[y * kRow], kRow, &padded[y * kPitch]);
  expect_red(ImageView{PixelFormat::kBgr, 120, 40, {{{padded.data(), kPitch}}}});
}

TEST_F(StoredPictures, FilesAndBuffersAgreeOnModelsOfOneAndOfThreeChannels) {
  const struct {
    std::int32_t header[5] = {0, 2, 5, 0, 0};
    float bias[6] = {0, 0, 0, 0, -4, 10};
    float kernel[6] = {0, 0, 0, 0, 12, 0};
  } weights;
  const TempFolder other;
  other.write("grey.weights", {reinterpret_cast<const char*>(&weights), sizeof weights});
  const Detector grey(other.write("grey.cfg",
                                  "[net]\nwidth=96\nheight=64\nchannels=1\n"
                                  "[maxpool]\nsize=32\nstride=32\npadding=0\n"
                                  "[convolutional]\nfilters=6\nsize=1\nactivation=linear\n"
                                  "[yolo]\nanchors=32,32\nnum=1\nclasses=1\n"));
  using enum PixelFormat;
  for (const auto& [channels, format] :
       {std::pair{1, kGray}, {2, kGrayAlpha}, {3, kRgb}, {4, kRgba}}) {
    SCOPED_TRACE(channels);
    const Samples white = marked(std::vector<std::uint8_t>(channels, 255));
    const ImageView buffer{format, 120, 40, {{{white.values.data()}}}};
    const Image file = decode_image(bytes_of(png_file(white)));
    for (const Detector* detector : {&detector_, &grey}) {
      EXPECT_THAT(found_in(*detector, buffer),
                  ElementsAre("120x40", testing::StartsWith("80 20 120 40")));
      EXPECT_EQ(found_in(*detector, file), found_in(*detector, buffer));
    }
  }

  // Small enough for a palette, and white in the last pixel alone.
  Samples small{15, 10, 3, std::vector<std::uint8_t>(450)};
  std::fill_n(small.values.rbegin(), 3, 255);
  const Image palette = decode_image(bytes_of(png_file(small, PngKind::kPalette)));
  const Image plain = picture_of(small);
  for (const Detector* detector : {&detector_, &grey}) {
    EXPECT_THAT(found_in(*detector, palette),
                ElementsAre("15x10", testing::StartsWith("10 5 15 10")));
    EXPECT_EQ(found_in(*detector, palette), found_in(*detector, plain));
  }
}

}  // namespace
}  // namespace besra::test
