// Every step but the convolutions and pools.
#include <numeric>
#include "trial.hpp"

namespace besra::test {
namespace {

using testing::Contains;
using testing::Not;

/// Mostly small, with now and then enough elements for several tasks.
Shape any_shape(Trial& trial, int rank) {
  Shape shape(rank);
  for (int64_t& extent : shape) extent = trial.pick({1, 2, 3, 5});
  shape[trial.pick(0, rank - 1)] = trial.pick({4, 17, 64, 300});
  shape.back() = std::max<int64_t>(shape.back(), trial.pick(1, 35));
  return shape;
}

Shape with_some_ones(Trial& trial, Shape shape) {
  for (int64_t& extent : shape) extent = trial.pick(0, 2) == 0 ? 1 : extent;
  return shape;
}

ValueId whole_numbers(Trial& trial, const Shape& shape, DType dtype, float low, float high) {
  return trial.input(trial.values(shape, low, high).to(DType::kI64).to(dtype));
}

/// Builds and checks a graph for each of `count` seeds. None may fall back on the reference.
void sweep(int count, const std::function<ValueId(Trial&, int)>& build, double tolerance = 1e-5) {
  for (int seed = 0; seed < count; ++seed) {
    Trial trial(seed);
    ASSERT_TRUE(trial.agrees({build(trial, seed)}, tolerance, tolerance)) << "seed " << seed;
    ASSERT_THAT(trial.kernels, Not(Contains("reference"))) << "seed " << seed;
  }
}

DType any_dtype(int seed) {
  return std::array{DType::kF32, DType::kU8, DType::kF32, DType::kI64}[seed % 4];
}

TEST(Unary, EveryKindOnViews) {
  sweep(2 * (op::Unary::kRound + 1), [](Trial& trial, int seed) {
    const op::Unary unary{static_cast<op::Unary::Kind>(seed / 2), 0.1F, 0.6F};
    return trial.embed(trial.graph.add(unary, {trial.strided_input(any_shape(trial, 2))}));
  });
}

TEST(Unary, EveryKindOverItsRange) {
  for (int kind = 0; kind <= op::Unary::kRound; ++kind) {
    Trial trial;
    const op::Unary unary{static_cast<op::Unary::Kind>(kind), 0.1F, 0.6F};
    const Tensor extremes =
        make_vector<float>({0, -0.0F, 0.5F, -2.5F, 1e-20F, 200, -200, 1e30F, -1e30F, NAN});
    EXPECT_TRUE(trial.agrees({trial.graph.add(unary, {trial.input({999}, -6, 6)}),
                              trial.graph.add(unary, {trial.input({999}, -80, 80)}),
                              trial.graph.add(unary, {trial.input(extremes)})},
                             1e-6, 1e-5));
  }
}

TEST(Binary, FloatsWithBroadcasts) {
  using enum op::Binary::Kind;
  sweep(96, [](Trial& trial, int seed) {
    const auto kind = std::array{kAdd, kSub, kMul,  kDiv,   kPow,  kMin,
                                 kMax, kMod, kFmod, kEqual, kLess, kLessEqual}[seed % 12];
    const Shape shape = any_shape(trial, trial.pick(1, 4));
    const ValueId y =
        trial.graph.add(op::Binary{kind}, {trial.strided_input(with_some_ones(trial, shape)),
                                           trial.input(with_some_ones(trial, shape))});
    return kind < kEqual ? trial.embed(y) : y;
  });
}

TEST(Binary, Integers) {
  sweep(2 * (op::Binary::kLessEqual + 1), [](Trial& trial, int seed) {
    auto kind = static_cast<op::Binary::Kind>(seed / 2);
    if (kind == op::Binary::kPow) kind = op::Binary::kDiv;
    const DType dtype = seed % 2 == 0 ? DType::kI64 : DType::kI32;
    return trial.graph.add(op::Binary{kind}, {whole_numbers(trial, {7, 9}, dtype, -50, 50),
                                              whole_numbers(trial, {1, 9}, dtype, -4, 4)});
  });
}

TEST(Elementwise, SelectAndCast) {
  sweep(16, [](Trial& trial, int seed) {
    const Shape shape = any_shape(trial, 3);
    const auto operand = [&](DType dtype, float high) {
      return whole_numbers(trial, with_some_ones(trial, shape), dtype, 0, high);
    };
    const ValueId y = trial.graph.add(
        op::Select{},
        {operand(DType::kBool, 2), operand(any_dtype(seed), 99), operand(any_dtype(seed), 99)});
    return trial.graph.add(op::Cast{any_dtype(seed / 4)}, {y});
  });
}

TEST(Elementwise, QuantizeAndDequantize) {
  sweep(24, [](Trial& trial, int seed) {
    const Shape shape = any_shape(trial, 3);
    const Shape few = seed < 8 ? Shape(3, 1) : with_some_ones(trial, shape);
    const ValueId scale = trial.input(few, 0.002F, 0.02F);
    const ValueId zero = whole_numbers(trial, few, seed % 2 == 0 ? DType::kI8 : DType::kU8, 0, 100);
    const ValueId q = trial.graph.add(op::Quantize{}, {trial.input(shape), scale, zero});
    return trial.graph.add(op::Dequantize{}, {q, scale, zero});
  });
}

TEST(Movement, Transpose) {
  sweep(80, [](Trial& trial, int seed) {
    const Shape shape = seed == 0 ? Shape{3, 301} : any_shape(trial, trial.pick(2, 4));
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int i = 0; i <= seed % 23; ++i) std::ranges::next_permutation(order);
    if (seed % 4 != 2) {
      return trial.graph.add(op::Transpose{order},
                             {whole_numbers(trial, shape, any_dtype(seed), 0, 255)});
    }
    return trial.embed(trial.graph.add(op::Transpose{order}, {trial.strided_input(shape)}));
  });
}

TEST(Movement, ChannelShuffle) {
  Trial trial;
  const op::Transpose shuffle{{0, 2, 1}};
  EXPECT_TRUE(trial.agrees({trial.graph.add(shuffle, {trial.input({300, 2, 29})}),
                            trial.graph.add(shuffle, {trial.input({7, 29, 3})})}));
  EXPECT_THAT(trial.kernels, testing::Each("shuffle"));
}

TEST(Movement, Slice) {
  sweep(40, [](Trial& trial, int seed) {
    const Shape shape = any_shape(trial, 3);
    op::Slice slice;
    for (const int64_t extent : shape) {
      const int start = trial.pick(0, static_cast<int>(extent) - 1);
      const int step = extent < 3 ? 1 : trial.pick({1, 1, 2, -1, -3});
      slice.start.push_back(start);
      slice.step.push_back(step);
      slice.shape.push_back(step > 0 ? ceil_div(extent - start, step) : start / -step + 1);
    }
    return trial.graph.add(slice, {whole_numbers(trial, shape, any_dtype(seed), 0, 255)});
  });
}

TEST(Movement, ConcatPadAndExpand) {
  sweep(36, [](Trial& trial, int seed) {
    Shape shape = any_shape(trial, 3);
    const ValueId small =
        whole_numbers(trial, with_some_ones(trial, shape), any_dtype(seed), 0, 255);
    const ValueId first = trial.graph.add(op::Expand{shape}, {small});
    shape[seed % 3] = trial.pick(0, 4);
    const ValueId second = whole_numbers(trial, shape, any_dtype(seed), 0, 255);
    const auto margins = [&] {
      return Shape{trial.pick(0, 1), trial.pick(0, 2), trial.pick(0, 3)};
    };
    return trial.graph.add(op::Pad{margins(), margins(), 7},
                           {trial.graph.add(op::Concat{seed % 3}, {first, second, first})});
  });
}

TEST(Movement, Upsample) {
  sweep(16, [](Trial& trial, int) {
    const op::Upsample upsample{{trial.pick(1, 3), trial.pick(1, 3)}};
    return trial.embed(trial.graph.add(upsample, {trial.strided_input(any_shape(trial, 4))}));
  });
}

TEST(Reductions, Softmax) {
  sweep(36, [](Trial& trial, int seed) {
    return trial.graph.add(op::Softmax{seed % 3}, {trial.input(any_shape(trial, 3), 90, 130)});
  });
}

TEST(Reductions, LayerNorm) {
  sweep(24, [](Trial& trial, int) {
    const Shape shape = any_shape(trial, 2);
    return trial.graph.add(op::LayerNorm{1e-2F},
                           {trial.input(shape), trial.input({shape[1]}), trial.input({shape[1]})});
  });
}

TEST(Reductions, ReduceOverAnyAxes) {
  sweep(75, [](Trial& trial, int seed) {
    op::Reduce reduce{static_cast<op::Reduce::Kind>(seed / 15)};
    for (int axis = 0; axis < 4; ++axis) {
      if (((seed % 15 + 1) >> axis & 1) != 0) reduce.axes.push_back(axis);
    }
    return trial.graph.add(reduce, {trial.input(any_shape(trial, 4), 0.5F, 1)});
  });
}

TEST(Reductions, CumSum) {
  sweep(9, [](Trial& trial, int seed) {
    return trial.graph.add(op::CumSum{seed % 3}, {trial.input(any_shape(trial, 3))});
  });
}

TEST(Reductions, TopKWithTies) {
  for (int seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    const Shape shape = any_shape(trial, 3);
    const op::TopK top{seed % 3, trial.pick(1, static_cast<int>(ceil_div(shape[seed % 3], 3))),
                       seed % 2 == 0};
    const ValueId best = trial.graph.add(top, {whole_numbers(trial, shape, DType::kF32, -9, 9)});
    ASSERT_TRUE(trial.agrees({best, best + 1}, 0, 0)) << seed;
  }
}

TEST(MatMul, TailsAndBroadcasts) {
  sweep(48, [](Trial& trial, int) {
    const int depth = trial.pick(1, 40);
    return trial.graph.add(op::MatMul{},
                           {trial.input({trial.pick(1, 2), 1, trial.pick(1, 130), depth}),
                            trial.input({1, trial.pick(1, 2), depth, trial.pick(1, 80)})});
  });
}

TEST(Sampling, Resample) {
  sweep(18, [](Trial& trial, int seed) {
    const Shape shape = any_shape(trial, 3);
    const Shape taps{trial.pick(1, 9), trial.pick(1, 4)};
    const auto extent = static_cast<float>(shape[seed % 3]);
    return trial.graph.add(
        op::Resample{seed % 3},
        {trial.input(shape), whole_numbers(trial, taps, DType::kI32, 0, extent - 0.1F),
         trial.input(taps)});
  });
}

TEST(Sampling, GridSample) {
  sweep(24, [](Trial& trial, int seed) {
    const op::GridSample sample{seed % 2 == 0, static_cast<op::GridSample::Padding>(seed % 3),
                                seed / 6 % 2 == 0};
    return trial.graph.add(sample,
                           {trial.input({2, trial.pick(1, 7), trial.pick(1, 9), trial.pick(1, 35)}),
                            trial.input({2, 9, 11, 2}, -2, 2)});
  });
}

TEST(Sampling, GathersAndScattersWithAnyIndex) {
  sweep(36, [](Trial& trial, int seed) {
    const Shape shape = any_shape(trial, 3);
    const int axis = seed % 3;
    const auto reach = static_cast<float>(shape[axis] + 2);
    const ValueId x = whole_numbers(trial, shape, any_dtype(seed), 0, 255);
    if (seed < 12)
      return trial.graph.add(op::Gather{axis},
                             {x, whole_numbers(trial, {2, 5}, DType::kI64, -reach, reach)});
    const Shape some = with_some_ones(trial, shape);
    const ValueId indices = whole_numbers(trial, some, DType::kI64, -reach, reach);
    if (seed < 24) return trial.graph.add(op::GatherElements{axis}, {x, indices});
    return trial.graph.add(op::ScatterElements{axis},
                           {x, indices, whole_numbers(trial, some, any_dtype(seed), 0, 255)});
  });
}

}  // namespace
}  // namespace besra::test
