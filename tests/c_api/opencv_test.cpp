#include <gtest/gtest.h>

#if __has_include(<opencv2/core.hpp>)
#include "besra/opencv.hpp"

namespace besra {
namespace {

TEST(OpenCv, ARegionIsViewedInPlaceWithItsChannelOrder) {
  for (const int channels : {1, 3, 4}) {
    cv::Mat whole(9, 11, CV_8UC(channels));
    cv::randu(whole, 0, 256);
    const cv::Mat region = whole(cv::Rect(3, 2, 5, 4));
    EXPECT_EQ(view_of(region).planes[0].data, region.data);

    const Image image(view_of(region));
    ASSERT_EQ(image.pixels().size(), 5 * 4 * 3);
    for (int i = 0; i < 5 * 4 * 3; ++i) {
      const int channel = channels == 1 ? 0 : 2 - i % 3;
      EXPECT_EQ(image.pixels()[i], region.ptr(i / 15, i / 3 % 5)[channel]);
    }
  }
}

TEST(OpenCv, OtherMatricesAreRefused) {
  EXPECT_THROW(view_of(cv::Mat()), Error);
  EXPECT_THROW(view_of(cv::Mat(2, 2, CV_32FC3)), Error);
  EXPECT_THROW(view_of(cv::Mat(2, 2, CV_8UC2)), Error);
}

}  // namespace
}  // namespace besra
#else
TEST(OpenCv, Header) { GTEST_SKIP() << "needs OpenCV's core headers"; }
#endif
