#pragma once

#include <gtest/gtest.h>

#include "besra/detection.hpp"

namespace besra::test {

/// The same detections in the same order, but for errors of that many pixels and that much score.
inline void expect_same(const Detections& actual, const Detections& expected, float pixels,
                        float score) {
  EXPECT_EQ(actual.width, expected.width);
  EXPECT_EQ(actual.truncated, expected.truncated);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const Detection& a = actual[i];
    const Detection& e = expected[i];
    ASSERT_EQ(a.class_id, e.class_id) << "detection " << i;
    ASSERT_NEAR(a.score, e.score, score) << "detection " << i;
    for (const auto corner : {&Box::x1, &Box::y1, &Box::x2, &Box::y2}) {
      ASSERT_NEAR(a.box.*corner, e.box.*corner, pixels) << "detection " << i;
    }
    ASSERT_EQ(a.rotated.has_value(), e.rotated.has_value());
    if (a.rotated) {
      for (const auto length :
           {&RotatedBox::cx, &RotatedBox::cy, &RotatedBox::width, &RotatedBox::height}) {
        ASSERT_NEAR(*a.rotated.*length, *e.rotated.*length, pixels) << "detection " << i;
      }
      ASSERT_NEAR(a.rotated->angle, e.rotated->angle, score);
    }
    ASSERT_EQ(a.keypoints.size(), e.keypoints.size());
    for (std::size_t k = 0; k < a.keypoints.size(); ++k) {
      ASSERT_NEAR(a.keypoints[k].x, e.keypoints[k].x, pixels);
      ASSERT_NEAR(a.keypoints[k].y, e.keypoints[k].y, pixels);
      ASSERT_NEAR(a.keypoints[k].score, e.keypoints[k].score, score);
    }
    ASSERT_EQ(a.mask.has_value(), e.mask.has_value());
    if (!a.mask) continue;
    for (const auto side : {&Mask::left, &Mask::top, &Mask::width, &Mask::height}) {
      ASSERT_EQ(*a.mask.*side, *e.mask.*side) << "detection " << i;
    }
    ASSERT_EQ(a.mask->pixels, e.mask->pixels) << "detection " << i;
  }
}

}  // namespace besra::test
