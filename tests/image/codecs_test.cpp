#include <random>

#include "image/codecs.hpp"
#include "image/encoders.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using namespace std::string_literals;

/// What JPEG at its best quality, with half-size chroma, does to a smooth picture.
constexpr int kJpegLoss = 5;

std::map<std::string, std::string> every_format(const Samples& samples) {
  return {{"JPEG", jpeg_file(samples)},
          {"progressive JPEG", jpeg_file(samples, JpegKind::kProgressive)},
          {"scan-per-colour JPEG", jpeg_file(samples, JpegKind::kScanPerColor)},
          {"arithmetic JPEG", jpeg_file(samples, JpegKind::kArithmetic)},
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

TEST(Codecs, ShowFilesOverWhiteAndIgnoreTheAlphaOfBuffers) {
  using enum PixelFormat;
  for (const auto& [channels, format] : {std::pair{1, kGray}, {2, kGrayAlpha}, {4, kRgba}}) {
    SCOPED_TRACE(channels);
    const Samples samples = gradient(37, 21, channels);
    const Image expected = picture_of(samples);
    EXPECT_EQ(difference(decoded(png_file(samples)), expected), 0);
    EXPECT_EQ(difference(decoded(tiff_file(samples)), expected), 0);
    EXPECT_EQ(difference(Image({format, 37, 21, {{{samples.values.data()}}}}),
                         picture_of(gradient(37, 21, channels < 3 ? 1 : 3))),
              0);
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

TEST(Codecs, ReadAWholeJpegWithoutItsEndMarker) {
  using enum JpegKind;
  for (const JpegKind kind : {kBaseline, kProgressive, kScanPerColor}) {
    const std::string file = jpeg_file(gradient(40, 33), kind);
    const std::string open = file.substr(0, file.size() - 2);
    for (const std::string& ending : {""s, "\xff"s, std::string(100, 0)}) {
      EXPECT_EQ(difference(decoded(open + ending), decoded(file)), 0);
    }
    EXPECT_THAT([&] { decoded(file.substr(0, file.rfind("\xff\xda"))); }, fails_with("cut short"));
    EXPECT_THAT([&] { decoded(open.substr(0, open.size() - 2)); }, fails_with("cut short"));
  }
}

TEST(Codecs, TakeAPngsTransparentColours) {
  Samples samples = gradient(5, 4);
  const std::string alphas = png_chunk("tRNS", "\0\x80"s);
  const Image palette = decoded(with_png_chunks(png_file(samples, PngKind::kPalette), alphas));
  EXPECT_EQ(pixel_at(palette, 0, 0), (std::array{255, 255, 255}));
  EXPECT_EQ(pixel_at(palette, 1, 0), (std::array{152, 212, 157})) << "half of 50, 170, 60";
  EXPECT_EQ(pixel_at(palette, 2, 0), pixel_at(picture_of(samples), 2, 0));

  const std::string key = big_endian(20, 2) + big_endian(200, 2) + big_endian(60, 2);
  const Image keyed = decoded(with_png_chunks(png_file(samples), png_chunk("tRNS", key)));
  std::fill_n(samples.values.begin(), 3, 255);
  EXPECT_EQ(difference(keyed, picture_of(samples)), 0);
}

TEST(Codecs, FindAPngsSignificantBitsAtEitherEnd) {
  for (const int step : {16, 256}) {
    const std::string dim = deep_png_file(3, {10 * step + 1, 20 * step + 1, 30 * step + 1});
    const Image image = decoded(with_png_chunks(dim, png_chunk("sBIT", "\x0c")));
    EXPECT_THAT(image.pixels(), testing::ElementsAre(10, 10, 10, 20, 20, 20, 30, 30, 30)) << step;
    EXPECT_EQ(pixel_at(decoded(dim), 2, 0)[0], 255) << "nothing is stated, so it is stretched";
  }
}

/// A BMP of one picture's `data`, after a header that is followed by `tables`.
std::string bmp_of(int width, int height, int bits, int compression,
                   const std::vector<std::uint32_t>& tables, int header_size,
                   const std::string& data) {
  std::vector<std::uint32_t> words(13);
  words[2] = 54 + 4 * tables.size();
  std::ranges::copy(std::array{header_size, width, height, 1 | bits << 16, compression}, &words[3]);
  words.insert(words.end(), tables.begin(), tables.end());
  return "BM" + std::string(reinterpret_cast<const char*>(words.data()), 4 * words.size()) + data;
}

TEST(Codecs, TakeABmpsAlphaUnlessItIsAllZero) {
  std::vector<std::uint32_t> masks = {0xff0000, 0xff00, 0xff, 0xff000000};
  masks.resize(17);
  EXPECT_THAT(decoded(bmp_of(2, 1, 32, 3, masks, 108, "\1\2\3\0\4\5\6\xff"s)).pixels(),
              testing::ElementsAre(255, 255, 255, 6, 5, 4));
  EXPECT_THAT(decoded(bmp_of(2, 1, 32, 3, masks, 108, "\1\2\3\0\4\5\6\0"s)).pixels(),
              testing::ElementsAre(3, 2, 1, 6, 5, 4));
}

TEST(Codecs, IgnoreABmpsReservedByte) {
  for (const int header_size : {40, 108}) {
    const std::vector<std::uint32_t> rest((header_size - 40) / 4);
    EXPECT_THAT(decoded(bmp_of(2, 1, 32, 0, rest, header_size, "\1\2\3\0\4\5\6\xff"s)).pixels(),
                testing::ElementsAre(3, 2, 1, 6, 5, 4));
  }
}

TEST(Codecs, TakeAMeasuredBandForAlphaOnlyInAPngOfBytes) {
  const Samples samples = patchwork(64, 48, 4);
  EXPECT_EQ(difference(decoded(png_file(samples)), picture_of(samples)), 0);
  EXPECT_EQ(difference(decoded(png_file(samples, PngKind::k16Bit)), colors_of(samples)), 0);
}

TEST(Codecs, ExpandABmpsRuns) {
  const std::vector<std::uint32_t> greys = {0, 0x010101, 0x020202, 0x030303};
  const Image expected = picture_of({5, 2, 1, {0, 0, 3, 3, 0, 2, 2, 1, 2, 3}});
  // A run, three literals and the row's end; then a jump, a run and the picture's end.
  for (const std::string& file :
       {bmp_of(5, 2, 8, 1, greys, 40, "\2\2\0\3\1\2\3\0\0\0\0\2\2\0\2\3\0\1"s),
        bmp_of(5, 2, 4, 2, greys, 40, "\2\x22\0\3\x12\x30\0\0\0\2\2\0\2\x33\0\1"s)}) {
    EXPECT_EQ(difference(decoded(file), expected), 0);
    EXPECT_THAT([&] { decoded(file.substr(0, file.size() - 3)); }, fails_with("cut short"));
  }
}

TEST(Codecs, ReadFloatMapsFromTheBottomUp) {
  const Image expected = picture_of({1, 2, 1, {255, 128}});
  EXPECT_EQ(difference(decoded("Pf\n1 2\n1.0\n\x3f\0\0\0\x3f\x80\0\0"s), expected), 0);
  EXPECT_EQ(difference(decoded("Pf\n1 2\n-1\n\0\0\0\x3f\0\0\x80\x3f"s), expected), 0);
  EXPECT_THAT([] { decoded("PF\n1 2\n-1\n12345678"); }, fails_with("cut short"));
}

TEST(Codecs, TellPicturesAndVideosFromTheirFirstBytes) {
  const auto iso = [](const std::string& brands) {
    return big_endian(12 + brands.size()) + "ftyp" + brands.substr(0, 4) + big_endian(0) +
           brands.substr(4) + "avif";
  };
  const struct {
    std::string start;
    bool is_picture, is_still;
  } cases[] = {{"P6\n2 2", true, true},         {"P6x", false, false},
               {"GIF89a", true, false},         {iso("heicmif1"), true, true},
               {iso("mif1avif"), true, true},   {iso("avisavifmif1"), true, false},
               {iso("isommp41"), false, false}, {iso("msf1mif1hevc"), false, false},
               {"%PDF", false, true},           {"", false, false}};
  for (const auto& [start, is_picture, is_still] : cases) {
    EXPECT_EQ(has_picture_signature(start), is_picture) << start;
    EXPECT_EQ(has_still_signature(start), is_still) << start;
  }
}

TEST(Codecs, AnswerDamageWithAnImageOrAnError) {
  const Warnings quiet;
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
           {"%PDF-1.4", "a.jpg: this is a PDF document"},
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
