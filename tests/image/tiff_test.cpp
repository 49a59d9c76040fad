#include <tiffio.h>

#include <cmath>
#include <map>

#include "core/file.hpp"
#include "image/encoders.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kWidth = 37, kHeight = 21;

struct Directory {
  Samples samples = gradient(kWidth, kHeight);
  int photometric = PHOTOMETRIC_RGB;
  int bits = 8;
  int format = SAMPLEFORMAT_UINT;
  /// A sample is `start` + `step` * its level.
  double step = 1, start = 0;
  bool tiled = false, planar = false;
  std::vector<std::uint16_t> extras{};
  std::function<void(TIFF*)> add_tags = [](TIFF*) {};
  int left_out = -1;         ///< A strip or tile that is not written.
  bool comes_first = false;  ///< Before its pixels.
};

void put_sample(const Directory& d, int level, std::uint8_t* row, int index) {
  double value = d.start + d.step * level;
  if (d.format == SAMPLEFORMAT_IEEEFP) {
    const DType dtype = d.bits == 16 ? DType::kF16 : (d.bits == 32 ? DType::kF32 : DType::kF64);
    std::memcpy(row + index * d.bits / 8, Tensor::borrow(DType::kF64, {1}, &value).to(dtype).data(),
                d.bits / 8);
    return;
  }
  const auto whole = static_cast<std::int64_t>(value);
  if (d.bits % 8 == 0) std::memcpy(row + index * d.bits / 8, &whole, d.bits / 8);
  for (int bit = 0; d.bits % 8 != 0 && bit < d.bits; ++bit) {
    const int at = index * d.bits + bit;
    row[at / 8] |= (whole >> (d.bits - 1 - bit) & 1) << (7 - at % 8);
  }
}

void write_blocks(TIFF* tiff, const Directory& d) {
  const auto& [width, height, channels, levels] = d.samples;
  const int across = d.tiled ? 16 : width;
  const int step = d.planar ? 1 : channels;
  const int pitch = (across * step * d.bits + 7) / 8;
  int index = 0;
  for (int plane = 0; plane < channels; plane += step) {
    for (int top = 0; top < height; top += 16) {
      for (int left = 0; left < width; left += across, ++index) {
        const int rows = std::min(16, height - top);
        std::vector<std::uint8_t> block(pitch * (d.tiled ? 16 : rows));
        for (int y = 0; y < rows; ++y) {
          for (int i = 0; i < std::min(across, width - left) * step; ++i) {
            const int pixel = (top + y) * width + left + i / step;
            put_sample(d, levels[pixel * channels + plane + i % step], &block[y * pitch], i);
          }
        }
        const auto write = d.tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip;
        if (index != d.left_out) write(tiff, index, block.data(), std::ssize(block));
      }
    }
  }
}

std::string tiff_of(const std::vector<Directory>& directories, const char* mode = "w") {
  const TempFolder folder;
  TIFF* tiff = TIFFOpen((folder / "a").c_str(), mode);
  for (const Directory& d : directories) {
    TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, d.samples.width);
    TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, d.samples.height);
    TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, d.samples.channels);
    TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, d.bits);
    TIFFSetField(tiff, TIFFTAG_SAMPLEFORMAT, d.format);
    TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, d.photometric);
    TIFFSetField(tiff, TIFFTAG_PLANARCONFIG,
                 d.planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
    if (d.tiled) TIFFSetField(tiff, TIFFTAG_TILEWIDTH, 16);
    TIFFSetField(tiff, d.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, 16);
    if (!d.extras.empty()) {
      TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, static_cast<int>(d.extras.size()), d.extras.data());
    }
    d.add_tags(tiff);
    if (d.comes_first) {
      TIFFWriteCheck(tiff, d.tiled ? 1 : 0, "");
      TIFFCheckpointDirectory(tiff);
    }
    write_blocks(tiff, d);
    TIFFWriteDirectory(tiff);
  }
  TIFFClose(tiff);
  return std::string(map_file(folder / "a").text());
}

std::function<void(TIFF*)> gdal_tag(ttag_t tag, const char* text) {
  return [=](TIFF* tiff) {
    static char name[] = "GDAL";
    const TIFFFieldInfo field{tag, -1, -1, TIFF_ASCII, FIELD_CUSTOM, 1, 0, name};
    TIFFMergeFieldInfo(tiff, &field, 1);
    TIFFSetField(tiff, tag, text);
  };
}

/// A gradient that reaches black and white.
Samples full_range(int channels) {
  Samples samples = gradient(kWidth, kHeight, channels);
  std::fill_n(samples.values.begin(), 30, 0);
  std::fill_n(samples.values.rbegin(), 30, 255);
  return samples;
}

TEST(Tiff, ReadsEveryTypeOfSampleInEveryLayout) {
  constexpr int kUint = SAMPLEFORMAT_UINT, kInt = SAMPLEFORMAT_INT, kFloat = SAMPLEFORMAT_IEEEFP;
  const struct {
    int bits, format;
    double step, start;
  } types[] = {{8, kUint, 1},       {10, kUint, 4},          {12, kUint, 16},
               {14, kUint, 64},     {16, kUint, 257},        {24, kUint, 65536},
               {32, kUint, 1, 3e9}, {8, kInt, 1, -128},      {12, kInt, 16, -2048},
               {16, kInt, 3, -400}, {32, kInt, 1000, -7000}, {64, kInt, 2, -100},
               {16, kFloat, 1},     {32, kFloat, 1 / 255.0}, {64, kFloat, 0.1, -10}};
  for (const auto& [bits, format, step, start] : types) {
    for (int layout = 0; layout < 8; ++layout) {
      const Directory d{full_range((layout & 1) != 0 ? 3 : 1),
                        PHOTOMETRIC_MINISBLACK,
                        bits,
                        format,
                        step,
                        start,
                        (layout & 2) != 0,
                        (layout & 4) != 0};
      EXPECT_EQ(
          difference(decoded(tiff_of({d}, layout % 3 == 0 ? "wb" : "wl")), picture_of(d.samples)),
          0)
          << bits << " bits of format " << format << " in layout " << layout;
    }
  }
}

Image pixel_of(Directory d, const std::vector<std::uint8_t>& bands) {
  d.samples = {1, 1, static_cast<int>(bands.size()), bands};
  return decoded(tiff_of({d}));
}

TEST(Tiff, TellsAlphaFromOtherBands) {
  constexpr std::uint16_t kOther = EXTRASAMPLE_UNSPECIFIED, kAlpha = EXTRASAMPLE_UNASSALPHA;
  constexpr int kGrey = PHOTOMETRIC_MINISBLACK;
  const Warnings warnings;
  EXPECT_THAT(pixel_of({.photometric = kGrey, .extras = {kAlpha}}, {0, 51}).pixels(),
              ElementsAre(204, 204, 204));
  EXPECT_THAT(pixel_of({.extras = {EXTRASAMPLE_ASSOCALPHA}}, {0, 10, 51, 51}).pixels(),
              ElementsAre(204, 214, 255));
  EXPECT_THAT(pixel_of({}, {1, 2, 3, 0}).pixels(), ElementsAre(255, 255, 255));
  EXPECT_THAT(
      pixel_of({.photometric = kGrey, .extras = {kOther, kOther, kAlpha}}, {0, 5, 10, 51}).pixels(),
      ElementsAre(204, 205, 206));
  EXPECT_THAT(warnings.lines, testing::IsEmpty());

  EXPECT_THAT(pixel_of({.photometric = kGrey, .extras = {kOther}}, {7, 0}).pixels(),
              ElementsAre(7, 7, 7));
  EXPECT_THAT(pixel_of({.extras = {kOther}}, {1, 2, 3, 0}).pixels(), ElementsAre(1, 2, 3));
  EXPECT_THAT(pixel_of({.photometric = kGrey, .planar = true}, {1, 2, 3, 0, 0, 0, 0, 0}).pixels(),
              ElementsAre(1, 2, 3));
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("1 of its 2 bands"), HasSubstr("3 of its 4"),
                                          HasSubstr("3 of its 8")));
}

TEST(Tiff, TakesAMeasuredBandForNoAlphaWhateverItsTag) {
  using Extras = std::vector<std::uint16_t>;
  const Samples samples = patchwork(64, 48, 4);
  for (const Extras& extras : {Extras{}, {EXTRASAMPLE_UNASSALPHA}, {EXTRASAMPLE_ASSOCALPHA}}) {
    for (Directory d : {Directory{},
                        {.bits = 16, .step = 16},
                        {.bits = 32, .format = SAMPLEFORMAT_IEEEFP, .step = 1 / 255.0}}) {
      d.samples = samples;
      d.extras = extras;
      const Warnings warnings;
      EXPECT_EQ(difference(decoded(tiff_of({d})), colors_of(samples)), 0) << d.bits;
      EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("3 of its 4 bands")));
    }
  }
}

TEST(Tiff, KeepsRealAlpha) {
  using Edit = void (*)(std::uint8_t* pixel, int x, int y);
  const std::map<std::string, Edit> kinds = {
      {"clear", [](std::uint8_t* p, int, int) { p[3] = 0; }},
      {"even", [](std::uint8_t* p, int, int) { p[3] = 100; }},
      {"two levels", [](std::uint8_t* p, int x, int) { p[3] = x / 20 == 1 ? 200 : 100; }},
      {"fade", [](std::uint8_t* p, int x, int y) { p[3] = 10 + 2 * x + y; }},
      {"vignette",
       [](std::uint8_t* p, int x, int y) { p[3] = 220 - 5 * std::hypot(x - 32, y - 24); }},
      {"cut out", [](std::uint8_t* p, int, int) { p[3] = std::clamp(8 * (p[3] - 100), 0, 255); }},
      {"lossy", [](std::uint8_t* p, int x, int) { p[3] = x < 20 ? 0 : 255 - p[3] % 4; }},
      {"ink", [](std::uint8_t* p, int, int) { std::ranges::copy(std::array{10, 20, 90}, p); }}};
  for (const auto& [name, edit] : kinds) {
    Directory d{.samples = patchwork(64, 48, 4), .extras = {EXTRASAMPLE_UNASSALPHA}};
    for (int i = 0; i < 64 * 48; ++i) edit(&d.samples.values[4 * i], i % 64, i / 64);
    EXPECT_EQ(difference(decoded(tiff_of({d})), picture_of(d.samples)), 0) << name;
  }
}

TEST(Tiff, ShowsPremultipliedColoursAsStraightOnes) {
  const Samples straight = patchwork(64, 48, 4);
  for (Directory d : {Directory{},
                      {.bits = 16, .step = 257},
                      {.bits = 32, .format = SAMPLEFORMAT_IEEEFP, .step = 1 / 255.0}}) {
    d.samples = straight;
    d.extras = {EXTRASAMPLE_ASSOCALPHA};
    for (std::size_t i = 0; i < straight.values.size(); ++i) {
      if (i % 4 < 3)
        d.samples.values[i] = (straight.values[i] * straight.values[i | 3] + 127) / 255;
    }
    EXPECT_LE(difference(decoded(tiff_of({d})), picture_of(straight)), 1) << d.bits;
  }
}

TEST(Tiff, OrdersBandsAsGdalNamesThem) {
  const Directory d{.photometric = PHOTOMETRIC_MINISBLACK,
                    .add_tags = gdal_tag(TIFFTAG_GDAL_METADATA, R"(<GDALMetadata>
  <Item name="COLORINTERP" sample="0" role="colorinterp">Blue</Item>
  <Item name="COLORINTERP" sample="1" role="colorinterp">Green</Item>
  <Item name="COLORINTERP" sample="2" role="colorinterp">Red</Item>
</GDALMetadata>)")};
  EXPECT_THAT(pixel_of(d, {1, 2, 3}).pixels(), ElementsAre(3, 2, 1));
}

TEST(Tiff, ReadsInksPalettesAndWhiteAsZero) {
  EXPECT_THAT(pixel_of({.photometric = PHOTOMETRIC_SEPARATED}, {255, 0, 55, 51}).pixels(),
              ElementsAre(0, 204, 160));
  EXPECT_THAT(pixel_of({.photometric = PHOTOMETRIC_MINISWHITE, .bits = 1}, {0}).pixels(),
              ElementsAre(255, 255, 255));
  EXPECT_THAT(
      pixel_of({.photometric = PHOTOMETRIC_MINISWHITE, .bits = 16, .step = 257}, {5}).pixels(),
      ElementsAre(250, 250, 250));
  const auto palette = [](TIFF* tiff) {
    const std::uint16_t entries[] = {0, 0, 0x1010, 0x2020, 0x3030, 0};
    TIFFSetField(tiff, TIFFTAG_COLORMAP, entries, entries + 1, entries + 2);
  };
  EXPECT_THAT(
      pixel_of({.photometric = PHOTOMETRIC_PALETTE, .bits = 2, .add_tags = palette}, {2}).pixels(),
      ElementsAre(0x10, 0x20, 0x30));
  const auto whole_chroma = [](TIFF* tiff) { TIFFSetField(tiff, TIFFTAG_YCBCRSUBSAMPLING, 1, 1); };
  EXPECT_THAT(pixel_of({.photometric = PHOTOMETRIC_YCBCR, .add_tags = whole_chroma}, {90, 128, 128})
                  .pixels(),
              ElementsAre(90, 90, 90));
}

TEST(Tiff, GoesByTheRangeInItsTags) {
  const auto older = [](TIFF* tiff) { TIFFSetField(tiff, TIFFTAG_MAXSAMPLEVALUE, 4095); };
  EXPECT_THAT(pixel_of({.bits = 16, .step = 16, .add_tags = older}, {1, 2, 30}).pixels(),
              ElementsAre(1, 2, 30));
  const auto newer = [](TIFF* tiff) {
    TIFFSetField(tiff, TIFFTAG_SMINSAMPLEVALUE, -20.0);
    TIFFSetField(tiff, TIFFTAG_SMAXSAMPLEVALUE, 31.0);
  };
  const Directory celsius{
      .bits = 32, .format = SAMPLEFORMAT_IEEEFP, .step = 0.2, .start = -20, .add_tags = newer};
  EXPECT_THAT(pixel_of(celsius, {1, 2, 30}).pixels(), ElementsAre(1, 2, 30));
}

TEST(Tiff, ShowsNoDataAndGdalsBlankTilesAsBlack) {
  Directory d{.samples = {32, 1, 1, std::vector<std::uint8_t>(32, 255)},
              .photometric = PHOTOMETRIC_MINISBLACK,
              .bits = 32,
              .format = SAMPLEFORMAT_IEEEFP,
              .step = 0.1,
              .start = 500,
              .tiled = true,
              .add_tags = gdal_tag(TIFFTAG_GDAL_NODATA, "525.4999999"),
              .left_out = 1};
  std::ranges::copy(std::array{0, 1, 5}, d.samples.values.begin());
  Samples expected{32, 1, 1, {0, 51, 255}};
  expected.values.resize(32);
  EXPECT_EQ(difference(decoded(tiff_of({d})), picture_of(expected)), 0);
  d.add_tags = [](TIFF*) {};
  EXPECT_THAT([&] { decoded(tiff_of({d})); }, fails_with("damaged or cut short"));
}

TEST(Tiff, ReadsASparseFileButNotAnUnfinishedOne) {
  Directory d{.samples = gradient(32, 1), .tiled = true, .left_out = 1, .comes_first = true};
  Samples expected = d.samples;
  std::fill_n(expected.values.rbegin(), 3 * 16, 0);
  std::string file = tiff_of({d});
  EXPECT_EQ(difference(decoded(file), picture_of(expected)), 0);

  file[file.find({0x44, 1, 4, 0, 2, 0}) + 4] = 1;  // The count of TileOffsets.
  EXPECT_THAT([&] { decoded(file); }, fails_with("tile 1 is missing"));
  d.samples = gradient(16, 1);
  d.left_out = 0;
  EXPECT_THAT([&] { decoded(tiff_of({d})); }, fails_with("damaged or cut short"));
}

TEST(Tiff, ReadsAStackBehindOneDirectory) {
  for (const char* description :
       {"ImageJ=1.54f\nimages=3\nslices=3\n", R"({"shape": [3, 21, 37], "truncated": true})"}) {
    for (const char* mode : {"wl", "wb"}) {
      Directory d{
          .samples = gradient(kWidth, kHeight, 1),
          .photometric = PHOTOMETRIC_MINISBLACK,
          .bits = 16,
          .step = 257,
          .add_tags =
              [=](TIFF* tiff) { TIFFSetField(tiff, TIFFTAG_IMAGEDESCRIPTION, description); },
          .comes_first = true};
      const std::string alone = tiff_of({d}, mode);
      EXPECT_EQ(pages_of(alone).size(), 1);
      const std::size_t bytes = 2 * kWidth * kHeight;
      const std::string file = alone + std::string(bytes, 10) + std::string(bytes, 20);
      const std::vector<Image> pages = pages_of(file);
      ASSERT_EQ(pages.size(), 3);
      EXPECT_EQ(difference(pages[0], picture_of(d.samples)), 0);
      EXPECT_THAT(pages[1].pixels(), testing::Each(10));
      EXPECT_THAT(pages[2].pixels(), testing::Each(20));
      EXPECT_THAT([&] { pages_of(file.substr(0, file.size() - 1)); }, fails_with("page 3 of 3"));
      EXPECT_EQ(pages_of(tiff_of({d, d, d}, mode)).size(), 3);
    }
  }
}

TEST(Tiff, RefusesWhatMakesNoPicture) {
  EXPECT_THAT([] { pixel_of({.bits = 64, .format = SAMPLEFORMAT_COMPLEXIEEEFP}, {1, 2, 3}); },
              fails_with("complex numbers"));
  EXPECT_THAT([] { pixel_of({}, {1, 2}); }, fails_with("2 bands, and its colours need 3"));
  std::string huge = tiff_of({{.tiled = true}});
  for (const char tag : {0x42, 0x43}) huge[huge.find({tag, 1, 3, 0, 1, 0}) + 9] = '\xff';
  EXPECT_THAT([&] { decoded(huge); }, fails_with("past the limit"));
}

TEST(Tiff, CountsPagesButNotOverviewsOrMasks) {
  const auto of_kind = [](int kind) {
    return Directory{.samples = gradient(5, 4), .add_tags = [=](TIFF* tiff) {
                       TIFFSetField(tiff, TIFFTAG_SUBFILETYPE, kind);
                     }};
  };
  const Directory thumbnail = of_kind(FILETYPE_REDUCEDIMAGE);
  const auto pages =
      pages_of(tiff_of({thumbnail, {}, thumbnail, of_kind(FILETYPE_MASK), of_kind(FILETYPE_PAGE)}));
  ASSERT_EQ(pages.size(), 2);
  EXPECT_EQ(difference(pages[0], picture_of(gradient(kWidth, kHeight))), 0);
  EXPECT_EQ(difference(pages[1], picture_of(gradient(5, 4))), 0);
  EXPECT_EQ(decoded(tiff_of({thumbnail})).width(), 5);

  const Directory camera{.samples = gradient(5, 4), .add_tags = [&](TIFF* tiff) {
                           thumbnail.add_tags(tiff);
                           const toff_t later = 0;
                           TIFFSetField(tiff, TIFFTAG_SUBIFD, 1, &later);
                         }};
  EXPECT_EQ(decoded(tiff_of({camera, {}})).width(), kWidth);
}

TEST(Tiff, NamesADamagedPageAndGoesOn) {
  std::string file = tiff_of({{}, {.left_out = 0}, {}, {}});
  file.resize(file.size() - 100);
  ImageReader reader(bytes_of(file));
  EXPECT_FALSE(reader.is_animation());
  EXPECT_TRUE(reader.next());
  EXPECT_THAT([&] { reader.next(); }, fails_with("TIFF: page 2 of 4: the file is damaged"));
  EXPECT_TRUE(reader.next());
  EXPECT_THAT([&] { reader.next(); }, fails_with("page 4 of 4"));
  EXPECT_FALSE(reader.next());
}

TEST(Tiff, WarnsWhereOnlyTheFirstPageIsTaken) {
  const TempFolder folder;
  const Warnings warnings;
  EXPECT_EQ(read_image(folder.write("a.tif", tiff_of({{}}))).width(), kWidth);
  EXPECT_EQ(read_image(folder.write("b.tif", tiff_of({{gradient(5, 4)}, {}, {}}))).width(), 5);
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("b.tif holds 3 pictures")));
}

}  // namespace
}  // namespace besra::test
