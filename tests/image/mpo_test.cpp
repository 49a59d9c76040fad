#include "image/codecs.hpp"
#include "image/encoders.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

constexpr std::uint32_t kUndefined = 0, kPreview = 0x010001, kStereo = 0x020002;

struct Entry {
  std::uint32_t type;
  std::string jpeg;
};

std::string with_segment(std::string jpeg, char marker, const std::string& data) {
  return jpeg.insert(2, "\xff"s + marker + big_endian(data.size() + 2, 2) + data);
}

/// A picture of 64x48, and `further` ones.
std::string mpo_of(const std::vector<Entry>& further) {
  constexpr std::size_t kIndexAt = 10, kEntriesAt = 26;
  const std::string first = jpeg_file(gradient(64, 48));
  const std::size_t entry_bytes = 16 * (further.size() + 1);
  std::string index = "MPF\0MM\0*\0\0\0\x08\0\1\xb0\2\0\7"s + big_endian(entry_bytes) +
                      big_endian(kEntriesAt) + big_endian(0) + big_endian(0x030000) +
                      std::string(12, 0);
  const std::size_t end = first.size() + 8 + kEntriesAt + entry_bytes;
  std::string rest;
  for (const auto& [type, jpeg] : further) {
    index += big_endian(type) + big_endian(jpeg.size()) + big_endian(end + rest.size() - kIndexAt) +
             big_endian(0);
    rest += jpeg;
  }
  return with_segment(first, '\xe2', index) + rest;
}

std::vector<int> widths_of(const std::string& file) {
  std::vector<int> widths;
  for (const Image& page : pages_of(file)) widths.push_back(page.width());
  return widths;
}

TEST(Mpo, HasAPageForEachView) {
  const std::string turned = jpeg_file(patchwork(64, 48, 3), {}, 6);
  const std::string file = mpo_of({{kStereo, turned},
                                   {kUndefined, jpeg_file(gradient(64, 48))},
                                   {kUndefined, jpeg_file(gradient(30, 40))}});
  EXPECT_THAT(widths_of(file), ElementsAre(64, 48, 64, 30));
  EXPECT_EQ(difference(pages_of(file)[1], decoded(turned)), 0);
  EXPECT_FALSE(plain_jpeg_size({reinterpret_cast<const std::uint8_t*>(file.data()), file.size()}));
}

TEST(Mpo, HasNoPageForAPreviewOrAMap) {
  const std::string whole = jpeg_file(gradient(64, 48));
  const std::string file = mpo_of(
      {{kPreview, whole},
       {kUndefined, jpeg_file(gradient(32, 24))},
       {kUndefined, jpeg_file(gradient(64, 48, 1))},
       {kUndefined, with_segment(whole, '\xe1', "http://ns.adobe.com/xap/1.0/\0hdrgm:Version"s)},
       {kUndefined, with_segment(whole, '\xe2', "urn:iso:std:iso:ts:21496:-1\0"s)}});
  EXPECT_THAT(widths_of(file), ElementsAre(64));
}

TEST(Mpo, NamesAViewThatIsCutShortAndIgnoresAStaleIndex) {
  const std::string view = jpeg_file(gradient(64, 48));
  const std::string file = mpo_of({{kStereo, view}});
  EXPECT_THAT([&] { pages_of(file.substr(0, file.size() - 50)); },
              fails_with("page 2 of 2: the file is cut short"));
  EXPECT_THAT(widths_of(file.substr(0, file.size() - view.size())), ElementsAre(64));
}

}  // namespace
}  // namespace besra::test
