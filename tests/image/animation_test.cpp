#include "image/encoders.hpp"
#include "image/formats.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

/// A frame of one row of grey pixels, of which 0 is transparent.
struct Patch {
  int left;
  std::vector<std::uint8_t> levels;
  int disposal = 0;  ///< Keep, clear or restore.
};

const std::vector<Patch> kPatches = {{0, {10, 20, 30}}, {1, {0, 40}, 2}, {0, {50}, 1}, {3, {60}}};

/// The first row of each page.
std::vector<std::vector<int>> rows_of(const std::string& file) {
  std::vector<std::vector<int>> rows;
  for (const Image& page : pages_of(file)) {
    rows.emplace_back();
    for (int x = 0; x < page.width(); ++x) rows.back().push_back(pixel_at(page, x, 0)[0]);
  }
  return rows;
}

void expect_composed(const std::string& file) {
  EXPECT_THAT(rows_of(file),
              ElementsAre(ElementsAre(10, 20, 30, 255), ElementsAre(10, 20, 40, 255),
                          ElementsAre(50, 20, 30, 255), ElementsAre(255, 20, 30, 60)));
  EXPECT_TRUE(ImageReader(bytes_of(file)).is_animation());
}

/// With a still picture before the frames, which is no part of them.
std::string apng_of(const std::vector<Patch>& patches, int alpha = 255, bool blends = true) {
  std::string file = with_png_chunks(png_file(gradient(4, 1, 2)),
                                     png_chunk("acTL", big_endian(patches.size()) + big_endian(0)));
  int sequence = 0;
  for (const auto& [left, levels, disposal] : patches) {
    Samples samples{static_cast<int>(levels.size()), 1, 2};
    for (const std::uint8_t level : levels) {
      samples.values.push_back(level);
      samples.values.push_back(level == 0 ? 0 : alpha);
    }
    const std::string png = png_file(samples);
    const std::size_t data = png.find("IDAT") + 4;
    const std::string control = big_endian(sequence++) + big_endian(samples.width) + big_endian(1) +
                                big_endian(left) + big_endian(0) + big_endian(0x10019) +
                                big_endian(disposal, 1) + big_endian(blends ? 1 : 0, 1);
    const std::string pixels = big_endian(sequence++) + png.substr(data, png.size() - data - 16);
    file.insert(file.size() - 12, png_chunk("fcTL", control) + png_chunk("fdAT", pixels));
  }
  return file;
}

/// With 128 greys, so that each code is a byte.
std::string gif_of(const std::vector<Patch>& patches) {
  std::string file = "GIF89a\4\0\1\0\x86\0\0"s;
  for (int level = 0; level < 128; ++level) file.append(3, static_cast<char>(level));
  for (const auto& [left, levels, disposal] : patches) {
    const auto width = static_cast<char>(levels.size());
    file += "!\xf9\4"s + static_cast<char>((disposal + 1) << 2 | 1) + "\4\0\0\0"s;
    file += {',', static_cast<char>(left), 0, 0, 0, width, 0, 1, 0, 0, 7};
    file += static_cast<char>(width + 2) + "\x80"s + std::string(levels.begin(), levels.end()) +
            "\x81\0"s;
  }
  return file + ';';
}

TEST(Animations, ComposeTheFramesOfAPng) {
  expect_composed(apng_of(kPatches));
  const std::vector<Patch> halves = {{0, {5}}, {0, {5}}};
  EXPECT_EQ(rows_of(apng_of(halves, 128))[1][0], 67) << "three quarters of 5 over white";
  EXPECT_EQ(rows_of(apng_of(halves, 128, false))[1][0], 130);
}

TEST(Animations, RefuseAPngThatLacksFramesOrIsDamaged) {
  std::string file = apng_of(kPatches);
  EXPECT_THAT([&] { pages_of(file.substr(0, file.rfind("fcTL") - 4) + png_chunk("IEND", "")); },
              fails_with("has 3 of its 4 frames"));
  EXPECT_THAT([&] { pages_of(file.substr(0, file.size() - 20)); }, fails_with("cut short"));
  file[file.rfind("fcTL") + 19] ^= 1;
  EXPECT_THAT([&] { pages_of(file); }, fails_with("a fcTL chunk is damaged"));
}

TEST(Animations, ComposeTheFramesOfAGif) {
  BESRA_SKIP_WITHOUT_MODULE("gif");
  const std::string file = gif_of(kPatches);
  expect_composed(file);
  expect_composed(file.substr(0, file.size() - 1));
  EXPECT_THAT([&] { pages_of(file.substr(0, file.size() - 4)); }, fails_with("cut short"));
  EXPECT_THAT(rows_of(gif_of({{0, {1}}, {3, {2, 3}}, {9, {4}}})).back(),
              ElementsAre(1, 255, 255, 2));
}

TEST(Animations, EndAtADamagedFrame) {
  BESRA_SKIP_WITHOUT_MODULE("gif");
  std::string file = gif_of(kPatches);
  file[file.find("\x80\0\x28"s) + 1] = '\x81';  // The codes end before the pixels.
  ImageReader reader(bytes_of(file));
  EXPECT_TRUE(reader.next());
  EXPECT_THAT([&] { reader.next(); }, fails_with("GIF: frame 2 of 4"));
  EXPECT_FALSE(reader.next());
}

TEST(Animations, ArePlayableOnlyAsAGifOrAvifOfSeveralFrames) {
  BESRA_SKIP_WITHOUT_MODULE("gif");
  const TempFolder folder;
  EXPECT_TRUE(is_playable_animation(folder.write("a", gif_of(kPatches))));
  EXPECT_FALSE(is_playable_animation(folder.write("b", gif_of({kPatches[0]}))));
  EXPECT_FALSE(is_playable_animation(folder.write("c", apng_of(kPatches))));
  EXPECT_FALSE(is_playable_animation(folder.write("d", "GIF89a")));
  EXPECT_FALSE(is_playable_animation(folder / "missing"));
}

}  // namespace
}  // namespace besra::test
