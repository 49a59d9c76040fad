#include "spelling.hpp"

namespace besra {
namespace {

using enum op::Binary::Kind;
using test::Spelling;

TEST(DeformableAttention, EverySpellingBecomesOneNode) {
  for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Spelling s(seed);
    const int64_t images = 1 + s.pick(2);
    const int64_t heads = 1 + s.pick(3);
    const int64_t depth = 2 + s.pick(3);
    const int64_t queries = 2 + s.pick(3);
    const int64_t batch = images * heads;
    // Levels with equal numbers of points are stacked along an axis of their own.
    const bool stacks = s.pick(2) == 0;
    std::vector<Shape> levels(1 + s.pick(3));
    int64_t pixels = 0;
    int64_t points = 0;
    for (Shape& level : levels) {
      level = {1 + s.pick(3), 1 + s.pick(3), stacks ? 2 : 1 + s.pick(3)};
      pixels += level[0] * level[1];
      points += level[2];
    }
    const ValueId values = s.linear(s.input({images, pixels, 5}), heads * depth);
    const ValueId x = s.input({images, queries, 5});
    const ValueId places =
        s.reshape(s.linear(x, heads * points * 2), {images, queries, heads, points, 2});
    const ValueId weights = s.add(
        op::Softmax{3}, {s.reshape(s.linear(x, heads * points), {images, queries, heads, points})});

    std::vector<ValueId> samples;
    int64_t pixel = 0;
    int64_t point = 0;
    for (const Shape& level : levels) {
      const ValueId map = s.reshape(s.swap_last(s.slice(values, 1, pixel, level[0] * level[1])),
                                    {batch, depth, level[0], level[1]});
      const ValueId grid =
          s.reshape(s.transpose(s.slice(places, 3, point, level[2]), {0, 2, 1, 3, 4}),
                    {batch, queries, level[2], 2});
      const ValueId sample = s.transpose(
          s.add(op::GridSample{}, {s.transpose(map, {0, 2, 3, 1}), grid}), {0, 3, 1, 2});
      samples.push_back(stacks ? s.reshape(sample, {batch, depth, queries, 1, level[2]}) : sample);
      pixel += level[0] * level[1];
      point += level[2];
    }
    const ValueId terms =
        s.combine(kMul, s.reshape(s.add(op::Concat{3}, samples), {batch, depth, queries, points}),
                  s.reshape(s.transpose(weights, {0, 2, 1, 3}), {batch, 1, queries, points}));
    const ValueId sums = s.add(op::Reduce{op::Reduce::kSum, {3}}, {terms});
    s.optimized({s.swap_last(s.reshape(sums, {images, heads * depth, queries}))});
    // A sum of one term is no sum.
    if (points == 1) continue;
    EXPECT_THAT(s.work(),
                testing::UnorderedElementsAre("Conv", "Conv", "Softmax", "DeformableAttention"))
        << s.text();
  }
}

}  // namespace
}  // namespace besra
