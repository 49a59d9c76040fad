#include "image/jpeg_scan.hpp"

#include <gtest/gtest.h>

#include "besra/error.hpp"
#include "support/damaged_jpeg.hpp"

namespace besra {
namespace {

TEST(JpegScan, IsSoundOnlyIfTheDecoderTakesIt) {
  const std::vector<std::uint8_t> sound = test::noisy_jpeg();
  EXPECT_TRUE(has_sound_scan(sound));
  int refused = 0;
  for (const std::vector<std::uint8_t>& file : test::with_damaged_scans(sound)) {
    ASSERT_TRUE(plain_jpeg_size(file));
    try {
      decode_image(std::as_bytes(std::span(file)));
    } catch (const Error&) {
      ++refused;
      EXPECT_FALSE(has_sound_scan(file));
    }
  }
  EXPECT_GT(refused, 20);
}

TEST(JpegScan, IsLeftToTheDecoderIfItLacksItsEndMarker) {
  const std::vector<std::uint8_t> file = test::noisy_jpeg();
  EXPECT_FALSE(has_sound_scan(std::span(file).first(file.size() - 2)));
  EXPECT_FALSE(has_sound_scan({}));
}

}  // namespace
}  // namespace besra
