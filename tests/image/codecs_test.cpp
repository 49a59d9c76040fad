#include <random>

#include "image/codecs.hpp"
#include "image/encoders.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

/// What JPEG at its best quality, with half-size chroma, does to a smooth picture.
constexpr int kJpegLoss = 5;

Image decoded(const std::string& file) { return decode_image(bytes_of(file)); }

std::map<std::string, std::string> every_format(const Samples& samples) {
  return {{"JPEG", jpeg_file(samples)},
          {"progressive JPEG", jpeg_file(samples, JpegKind::kProgressive)},
          {"PNG", png_file(samples)},
          {"interlaced PNG", png_file(samples, PngKind::kInterlaced)},
          {"WebP", webp_file(samples)},
          {"BMP", bmp_file(samples)},
          {"top-down BMP", bmp_file(samples, true)},
          {"TIFF", tiff_file(samples)},
          {"big-endian TIFF", tiff_file(samples, TiffKind::kBigEndianLzw)},
          {"BigTIFF", tiff_file(samples, TiffKind::kBigTiff)}};
}

TEST(Codecs, TellFormatsByContentNotByName) {
  const TempFolder folder;
  const Samples samples = gradient(101, 43);
  for (const auto& [name, file] : every_format(samples)) {
    const int loss = name.ends_with("JPEG") ? kJpegLoss : 0;
    EXPECT_LE(difference(read_image(folder.write("a.gif", file)), picture_of(samples)), loss)
        << name;
  }
}

TEST(Codecs, TurnAllEightOrientationsUpright) {
  const Samples samples = gradient(100, 40);
  const Image expected = picture_of(samples);
  for (int orientation = 1; orientation <= 8; ++orientation) {
    SCOPED_TRACE(orientation);
    const Samples stored = stored_as(samples, orientation);
    EXPECT_LE(difference(decoded(jpeg_file(stored, {}, orientation)), expected), kJpegLoss);
    EXPECT_EQ(difference(decoded(png_file(stored, {}, orientation)), expected), 0);
    EXPECT_EQ(difference(decoded(webp_file(stored, orientation)), expected), 0);
    EXPECT_EQ(difference(decoded(tiff_file(stored, {}, orientation)), expected), 0);
  }
  EXPECT_EQ(difference(decoded(png_file(samples, {}, 9)), expected), 0) << "no such orientation";
}

TEST(Codecs, GiveGreyAndAlphaTheSameColoursAsFilesAndAsBuffers) {
  using enum PixelFormat;
  for (const auto& [channels, format] : {std::pair{1, kGray}, {2, kGrayAlpha}, {4, kRgba}}) {
    SCOPED_TRACE(channels);
    const Samples samples = gradient(37, 21, channels);
    const Image expected = picture_of(samples);
    EXPECT_EQ(difference(decoded(png_file(samples)), expected), 0);
    EXPECT_EQ(difference(decoded(tiff_file(samples)), expected), 0);
    EXPECT_EQ(difference(Image({format, 37, 21, {{{samples.values.data()}}}}), expected), 0);
  }
  const Samples grey = gradient(37, 21, 1);
  EXPECT_LE(difference(decoded(jpeg_file(grey)), picture_of(grey)), 1);
  const Samples clear = gradient(37, 21, 4);
  EXPECT_EQ(difference(decoded(webp_file(clear)), picture_of(clear)), 0);
}

TEST(Codecs, LookUpPalettes) {
  const Samples samples = gradient(17, 15);
  EXPECT_EQ(difference(decoded(png_file(samples, PngKind::kPalette)), picture_of(samples)), 0);
}

TEST(Codecs, Read16BitsAsTheir8BitEqual) {
  for (int channels = 1; channels <= 4; ++channels) {
    SCOPED_TRACE(channels);
    const Samples samples = gradient(37, 21, channels);
    EXPECT_EQ(difference(decoded(png_file(samples, PngKind::k16Bit)), picture_of(samples)), 0);
    EXPECT_EQ(difference(decoded(tiff_file(samples, TiffKind::k16Bit)), picture_of(samples)), 0);
  }
}

TEST(Codecs, TurnInksIntoColours) {
  const Samples samples = gradient(100, 40);
  for (const JpegKind kind : {JpegKind::kCmyk, JpegKind::kYcck}) {
    EXPECT_LE(difference(decoded(jpeg_file(samples, kind)), picture_of(samples)), 2 * kJpegLoss);
  }
}

TEST(Codecs, KeepTurnedAndInkedJpegsFromOtherDecoders) {
  const auto plain_size = [](const std::string& file) {
    return plain_jpeg_size({reinterpret_cast<const std::uint8_t*>(file.data()), file.size()});
  };
  const Samples samples = gradient(100, 40);
  for (int orientation = 0; orientation <= 8; ++orientation) {
    EXPECT_EQ(plain_size(jpeg_file(samples, {}, orientation)),
              orientation <= 1 ? std::optional(Size{100, 40}) : std::nullopt)
        << orientation;
  }
  EXPECT_FALSE(plain_size(jpeg_file(samples, JpegKind::kCmyk)));
  EXPECT_FALSE(plain_size(jpeg_file(samples, JpegKind::kYcck)));
}

TEST(Codecs, ReadPngSuite) {
  BESRA_SKIP_WITHOUT_SHARED();
  const fs::path suite = shared_folder() / "data/pngsuite";
  int twins = 0;
  for (const auto& entry : fs::directory_iterator(suite)) {
    if (entry.path().extension() != ".png") continue;
    const std::string name = entry.path().filename();
    const Image image = read_image(entry.path());
    EXPECT_EQ(image.width(), name[0] == 's' ? name[2] - '0' : 32) << name;
    // Interlacing, chunk order and compression leave the picture as it is.
    std::string twin = name.starts_with("z0") ? "z00" + name.substr(3) : "";
    if (name.starts_with("basi") || name.starts_with("oi")) twin = "basn" + name.substr(4);
    if (twin.empty()) continue;
    EXPECT_EQ(difference(image, read_image(suite / twin)), 0) << name;
    ++twins;
  }
  EXPECT_GT(twins, 15);
}

TEST(Codecs, NeverPassOffACutFileAsWhole) {
  for (const auto& [name, file] : every_format(gradient(24, 17))) {
    const Image whole = decoded(file);
    for (std::size_t size = 0; size < file.size(); ++size) {
      try {  // A file may lose an end marker or padding, and no pixel.
        ASSERT_EQ(difference(decoded(file.substr(0, size)), whole), 0) << name << " at " << size;
      } catch (const Error& error) {
        ASSERT_NE(error.code(), ErrorCode::kInternal) << name << ": " << error.what();
      }
    }
  }
}

TEST(Codecs, AnswerDamageWithAnImageOrAnError) {
  std::mt19937 random(1);
  for (const auto& [name, file] : every_format(gradient(24, 17))) {
    for (int trial = 0; trial < 200; ++trial) {
      std::string damaged = file;
      for (int i = 0; i < 3; ++i) damaged[random() % file.size()] = static_cast<char>(random());
      try {
        EXPECT_GT(decoded(damaged).width(), 0);
      } catch (const Error& error) {
        ASSERT_NE(error.code(), ErrorCode::kInternal) << name << ": " << error.what();
      }
    }
  }
}

TEST(Codecs, RefuseHugeImagesFromTheirHeaders) {
  const Samples samples = gradient(8, 8);
  std::string jpeg = jpeg_file(samples);
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xf0\x01\xf0\x01");
  EXPECT_THAT([&] { decoded(jpeg); }, fails_with("61441x61441, past the limit"));
  std::string bmp = bmp_file(samples);
  bmp[19] = bmp[23] = '\x7f';
  EXPECT_THAT([&] { decoded(bmp); }, fails_with("32520x32520, past the limit"));
  std::string tiff = tiff_file(samples);
  for (const char tag : {0, 1}) tiff[tiff.find({tag, 1, 3, 0, 1, 0}) + 9] = '\x7f';
  EXPECT_THAT([&] { decoded(tiff); }, fails_with("32520x32520, past the limit"));
  EXPECT_THAT([] { Image(1 << 15, 1 << 14); }, fails_with("past the limit"));
}

TEST(Codecs, SayWhatAFileIsAndWhere) {
  const TempFolder folder;
  const std::string png = png_file(gradient(40, 40));
  for (const auto& [content, message] : std::map<std::string, std::string>{
           {"", "a.jpg: the file is empty"},
           {"GIF89a", "a.jpg: this is a GIF image"},
           {"<html>", "a.jpg: this is not a JPEG"},
           {png.substr(0, png.size() / 2), "a.jpg: PNG: the file is cut short"}}) {
    const fs::path path = folder.write("a.jpg", content);
    EXPECT_THAT([&] { read_image(path); }, fails_with(message));
  }
}

TEST(Codecs, WriteAndReadUnderAnyName) {
  const TempFolder folder;
  const fs::path inner = folder.write("模型 é/other", "").parent_path();
  const Image image = picture_of(gradient(101, 43));
  write_image(inner / "图.PNG", image);
  write_image(inner / "图.jpeg", image);
  EXPECT_EQ(difference(read_image(inner / "图.PNG"), image), 0);
  EXPECT_LE(difference(read_image(inner / "图.jpeg"), image), kJpegLoss);
  EXPECT_THAT([&] { write_image(inner / "a.gif", image); }, fails_with("must end in .jpg"));
  EXPECT_FALSE(fs::exists(inner / "a.gif"));
}

}  // namespace
}  // namespace besra::test
