#include <future>

#include "image/encoders.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

class Pnm : public testing::Test {
  void SetUp() override { BESRA_SKIP_WITHOUT_MODULE("pnm"); }
};

std::string pam(int depth, const std::string& type, const std::string& pixel) {
  return fmt::format("P7\nWIDTH 1\nHEIGHT 1\n# A note\nDEPTH {}\nMAXVAL 255\n{}ENDHDR\n{}", depth,
                     type.empty() ? "" : "TUPLTYPE " + type + "\n", pixel);
}

TEST_F(Pnm, ReadsBitsGreysAndColoursAsTextAndAsBytes) {
  for (const std::string& file :
       {"P1\n2 1\n10"s, "P4 2 1\n\x80"s, "P2\r\n# A note\r\n2 1\r\n15\r\n0 15"s,
        "P5 2 1 255\n\0\xff"s, "P3 2 1 1000 0 0 0 1000 1000 1000\n"s,
        "P6 2 1 255\n\0\0\0\xff\xff\xff"s}) {
    EXPECT_THAT(decoded(file).pixels(), ElementsAre(0, 0, 0, 255, 255, 255)) << file;
  }
}

TEST_F(Pnm, GoesByItsMaxvalUnlessThatIsAllOf16Bits) {
  EXPECT_THAT(decoded("P3 1 1 4095 16 160 480").pixels(), ElementsAre(1, 10, 30));
  EXPECT_THAT(decoded("P3 1 1 15 1 2 3").pixels(), ElementsAre(17, 34, 51));
  EXPECT_THAT(decoded("P6 1 1 65535\n\x70\0\x70\x14\x70\x64"s).pixels(), ElementsAre(0, 51, 255));
}

TEST_F(Pnm, ReadsAPamsAlphaAndInks) {
  EXPECT_THAT(decoded(pam(2, "GRAYSCALE_ALPHA", "\0\x33"s)).pixels(), ElementsAre(204, 204, 204));
  EXPECT_THAT(decoded(pam(4, "", "\0\5\xa\x33"s)).pixels(), ElementsAre(204, 205, 206));
  EXPECT_THAT(decoded(pam(4, "CMYK", "\xff\0\0\x33"s)).pixels(), ElementsAre(0, 204, 204));
}

TEST_F(Pnm, TakesAMeasuredBandForNoAlpha) {
  const Samples bands = patchwork(64, 48, 4);
  const std::string file = "P7\nWIDTH 64\nHEIGHT 48\nDEPTH 4\nMAXVAL 255\nENDHDR\n" +
                           std::string(bands.values.begin(), bands.values.end());
  EXPECT_EQ(difference(decoded(file), colors_of(bands)), 0);
}

TEST_F(Pnm, GivesPicturesThatFollowEachOther) {
  const auto pages = pages_of("P5 1 1 255\n\7\nP6 1 1 255\n\1\2\3\n");
  ASSERT_EQ(pages.size(), 2);
  EXPECT_THAT(pages[0].pixels(), ElementsAre(7, 7, 7));
  EXPECT_THAT(pages[1].pixels(), ElementsAre(1, 2, 3));
}

TEST_F(Pnm, RefusesDamageOnAnyThread) {
  const auto refuse_all = [] {
    for (int i = 0; i < 50; ++i) {
      EXPECT_THAT([] { decoded("P6 2 2 255\n12345"); }, fails_with("cut short"));
      EXPECT_THAT([] { decoded("P2 2 1 15 7 x"); }, fails_with("junk"));
      EXPECT_THAT([] { decoded("P2 2 1 15 7 16"); }, fails_with("maxval"));
      EXPECT_THAT([] { decoded("P5 40000 40000 255\n"); }, fails_with("past the limit"));
    }
  };
  auto other = std::async(std::launch::async, refuse_all);
  refuse_all();
  other.get();
}

}  // namespace
}  // namespace besra::test
