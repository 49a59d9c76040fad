#include "core/box_index.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace besra {
namespace {

TEST(BoxIndex, FindsWhatComparingAllPairsFinds) {
  std::mt19937 random(1);
  const auto any_box = [&] {
    const auto number = [&](unsigned most) { return static_cast<float>(random() % most); };
    const float x = number(200);
    const float y = number(100);
    const unsigned most = random() % 20 == 0 ? 200 : 12;
    return Box{x, y, x + number(most), y + number(most)};
  };
  for (const int count : {0, 1, 8, 9, 17, 500}) {
    std::vector<Box> boxes(count);
    std::ranges::generate(boxes, any_box);
    if (count > 8) boxes[3].x1 = NAN;
    if (count > 8) boxes[5] = {-INFINITY, -INFINITY, INFINITY, INFINITY};
    const BoxIndex index(boxes);
    for (int trial = 0; trial < 100; ++trial) {
      const Box box = any_box();
      std::vector<int> expected;
      for (int i = 0; i < count; ++i) {
        const Box& b = boxes[i];
        if (b.x1 <= box.x2 && b.x2 >= box.x1 && b.y1 <= box.y2 && b.y2 >= box.y1)
          expected.push_back(i);
      }
      ASSERT_EQ(index.near(box), expected) << count;
    }
  }
}

}  // namespace
}  // namespace besra
