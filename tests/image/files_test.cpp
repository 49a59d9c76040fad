// The files that other encoders made of gradient(), through files/make.py.

#include "support/files.hpp"
#include "core/file.hpp"
#include "image/encoders.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

constexpr int kWidth = 24, kHeight = 18;

struct Format {
  std::string extension;
  std::string module;
  int loss;  ///< What its best quality does to a smooth picture.
  std::vector<std::string> kinds;
};

const Format kFormats[] = {
    {"heic", "heif", 3, {"rgb", "grey", "alpha", "deep", "turned", "pages"}},
    {"avif", "heif", 3, {"rgb", "grey", "alpha", "deep", "turned", "cropped", "pages", "frames"}},
    {"jxl", "jxl", 3, {"rgb", "grey", "alpha", "deep", "float", "linear", "turned", "frames"}},
    {"jp2", "jpeg2000", 1, {"rgb", "grey", "alpha", "deep", "signed", "ycc"}},
    {"j2k", "jpeg2000", 0, {"rgb", "alpha"}},
    {"gif", "gif", 0, {"grey"}},
    {"webp", "", 0, {"frames"}}};

class Files : public testing::TestWithParam<Format> {
 protected:
  void SetUp() override {
    if (!GetParam().module.empty()) BESRA_SKIP_WITHOUT_MODULE(GetParam().module);
  }

  static std::string file_of(const std::string& kind) {
    const fs::path path =
        source_folder() / "tests/image/files" / (kind + "." + GetParam().extension);
    return std::string(map_file(path).text());
  }
};

TEST_P(Files, ShowThePictureThatWasStored) {
  for (const std::string& kind : GetParam().kinds) {
    const int channels = kind == "grey" ? 1 : (kind == "alpha" ? 4 : 3);
    const Samples samples = gradient(kWidth, kHeight, channels);
    std::vector<std::string> names = {kind};
    if (kind == "turned") names.clear();
    for (int i = 2; kind == "turned" && i <= 8; ++i) names.push_back(fmt::format("turned-{}", i));
    for (const std::string& name : names) {
      SCOPED_TRACE(name);
      const std::string file = file_of(name);
      const std::vector<Image> pages = pages_of(file);
      EXPECT_LE(difference(pages.at(0), picture_of(samples)), GetParam().loss);
      EXPECT_EQ(ImageReader(bytes_of(file)).is_animation(), kind == "frames");
      ASSERT_EQ(pages.size(), kind == "pages" || kind == "frames" ? 2 : 1);
      if (pages.size() == 1) continue;
      EXPECT_LE(difference(pages[1], picture_of(stored_as(samples, 3))), GetParam().loss);
    }
  }
}

TEST_P(Files, NeverPassOffACutFileAsWhole) {
  for (const std::string& kind : {GetParam().kinds.front(), GetParam().kinds.back()}) {
    const std::string file = file_of(kind);
    const std::vector<Image> whole = pages_of(file);
    for (std::size_t size = 0; size < file.size(); size += 3) {
      try {
        const std::vector<Image> pages = pages_of(file.substr(0, size));
        ASSERT_EQ(pages.size(), whole.size()) << kind << " at " << size;
        ASSERT_EQ(difference(pages.back(), whole.back()), 0) << kind << " at " << size;
      } catch (const Error& error) {
        ASSERT_NE(error.code(), ErrorCode::kInternal) << error.what();
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Files, testing::ValuesIn(kFormats),
                         [](const auto& info) { return info.param.extension; });

TEST(HugeFiles, AreRefusedFromTheirHeaders) {
  const std::string sides = big_endian(20000) + big_endian(20000);
  const struct {
    std::string name, module, marker;
    int offset;
    std::string bytes;
  } cases[] = {{"rgb.heic", "heif", "ispe", 8, sides},
               {"rgb.avif", "heif", "ispe", 8, sides},
               {"rgb.j2k", "jpeg2000", "\xff\x51", 6, sides + std::string(8, 0) + sides},
               {"grey.gif", "gif", "GIF", 6, "\x20\x4e\x20\x4e"},
               {"huge.jxl", "jxl", "", 0, ""}};
  for (const auto& [name, module, marker, offset, bytes] : cases) {
    BESRA_SKIP_WITHOUT_MODULE(module);
    std::string file(map_file(source_folder() / "tests/image/files" / name).text());
    file.replace(file.find(marker) + offset, bytes.size(), bytes);
    EXPECT_THAT([&] { decoded(file); },
                testing::AnyOf(fails_with("past the limit"), fails_with("too large")))
        << name;
  }
}

}  // namespace
}  // namespace besra::test
