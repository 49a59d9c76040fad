#include <set>

#include "trial.hpp"

namespace besra::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::Not;

op::Window any_window(Trial& trial, int largest) {
  op::Window window;
  for (const int axis : {0, 1}) {
    window.size[axis] = trial.pick(1, largest);
    window.stride[axis] = trial.pick({1, 1, 2, 3});
    window.dilation[axis] = trial.pick({1, 1, 1, 2});
    window.pad_before[axis] = trial.pick(0, window.size[axis]);
    window.pad_after[axis] = trial.pick(0, window.size[axis]);
  }
  return window;
}

/// An image in which `window` has a place, with up to `slack` more pixels each way.
Shape image_for(Trial& trial, const op::Window& window, int slack, int channels) {
  Shape shape{trial.pick({1, 1, 2}), 0, 0, channels};
  for (const int axis : {0, 1}) {
    const int span = (window.size[axis] - 1) * window.dilation[axis] + 1;
    shape[1 + axis] =
        std::max(span - window.pad_before[axis] - window.pad_after[axis], 1) + trial.pick(0, slack);
  }
  return shape;
}

/// With a random epilogue, and each operand dense or a view.
ValueId any_conv(Trial& trial, const Shape& shape, int filters, const op::Window& window,
                 int groups = 1) {
  const auto operand = [&](const Shape& s) {
    return trial.pick(0, 1) == 0 ? trial.input(s) : trial.strided_input(s);
  };
  const op::Conv conv{
      window,
      groups,
      {static_cast<op::Unary::Kind>(trial.pick(op::Unary::kIdentity, op::Unary::kGeluTanh)), 0.2F,
       0.7F},
      static_cast<op::Conv::Residual>(trial.pick(0, 2))};
  const Shape out{shape[0], window.positions(0, shape[1]), window.positions(1, shape[2]), filters};
  const ValueId x = operand(shape);
  const ValueId y = trial.conv(x, filters, conv,
                               conv.residual == op::Conv::kNoResidual ? kNoValue : operand(out));
  return trial.pick(0, 1) == 0 ? y : trial.embed(y);
}

void never_winograd(cpu::Machine& machine) { machine.winograd.clear(); }

TEST(DirectConv, AnyWindowAndGroups) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    Trial trial(seed);
    trial.adjust = never_winograd;
    const op::Window window = any_window(trial, 4);
    const int groups = trial.pick({1, 1, 2, 3});
    const Shape shape = image_for(trial, window, 10, groups * trial.pick(1, 19));
    ASSERT_TRUE(trial.agrees({any_conv(trial, shape, groups * trial.pick(2, 37), window, groups)}))
        << seed;
  }
}

TEST(DirectConv, EveryTailOfPixelsAndFilters) {
  for (int filters = 1; filters <= 135; ++filters) {
    Trial trial(filters);
    const Shape shape{1, 1, filters % 53 + 1, trial.pick(1, 21)};
    ASSERT_TRUE(trial.agrees({any_conv(trial, shape, filters, {})})) << filters;
  }
}

TEST(DirectConv, Stems) {
  for (const int size : {3, 6, 7}) {
    for (const int channels : {1, 3, 4, 12}) {
      Trial trial(size);
      trial.adjust = never_winograd;
      const ValueId x = trial.input({1, 21, 58, channels});
      ASSERT_TRUE(trial.agrees({trial.conv(x, trial.pick({8, 16, 24, 64}), {same(size, 2)})}));
    }
  }
}

TEST(DirectConv, LayersThatOutgrowTheCache) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    Trial trial(seed);
    trial.adjust = [](cpu::Machine& machine) {
      never_winograd(machine);
      machine.l2_bytes = 32 << 10;
    };
    const op::Window window = same(trial.pick({1, 3}), trial.pick(1, 2));
    const Shape shape{1, trial.pick(3, 14), 13, trial.pick(60, 300) / window.size[0]};
    ASSERT_TRUE(trial.agrees({any_conv(trial, shape, trial.pick(60, 150), window)})) << seed;
  }
}

TEST(DepthwiseConv, AnyWindow) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    Trial trial(seed);
    const op::Window window =
        seed % 2 == 0 ? any_window(trial, 5) : same(trial.pick({3, 3, 5, 7}), trial.pick(1, 2));
    const int channels = trial.pick(2, 40);
    const Shape shape = image_for(trial, window, trial.pick({4, 28}), channels);
    ASSERT_TRUE(trial.agrees({any_conv(trial, shape, channels, window, channels)})) << seed;
    EXPECT_THAT(trial.kernels, Contains(HasSubstr("depthwise")));
  }
}

TEST(DepthwiseConv, WideWindowsOverWholeVectors) {
  for (int width = 1; width <= 33; ++width) {
    Trial trial(width);
    const int channels = trial.pick({16, 32, 112});
    const op::Window window = same(width % 3 == 0 ? 5 : 7);
    const Shape shape{trial.pick(1, 2), trial.pick(1, 9), width, channels};
    ASSERT_TRUE(trial.agrees({any_conv(trial, shape, channels, window, channels)})) << width;
  }
}

TEST(Pool, AnyWindow) {
  for (unsigned seed = 0; seed < 90; ++seed) {
    Trial trial(seed);
    op::Window window =
        seed % 2 == 0 ? any_window(trial, 5) : same(trial.pick({3, 5, 9}), trial.pick(1, 2));
    for (const int axis : {0, 1}) {
      window.pad_before[axis] = std::min(window.pad_before[axis], window.size[axis] / 2);
      window.pad_after[axis] = std::min(window.pad_after[axis], window.size[axis] / 2);
    }
    const ValueId x = trial.strided_input(image_for(trial, window, 26, trial.pick(1, 35)));
    const op::Pool pool{static_cast<op::Pool::Kind>(seed % 3), window};
    ASSERT_TRUE(trial.agrees({trial.embed(trial.graph.add(pool, {x}))})) << seed;
  }
}

// The transforms magnify rounding errors, the more the larger the tile.
constexpr double kWinogradError = 2e-4;

TEST(WinogradConv, EveryScheme) {
  const auto schemes = cpu::Machine(Isa::kBaseline).winograd;
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 24 * schemes.size(); ++seed) {
    Trial trial(seed);
    const std::size_t index = seed % schemes.size();
    const bool is_large = seed / schemes.size() % 8 == 0;
    trial.adjust = [&, keeps = trial.pick(0, 2) > 0](cpu::Machine& machine) {
      machine.winograd = {machine.winograd[index]};
      machine.winograd_cost_factor = 0;
      if (!keeps) machine.winograd_weight_budget = 0;
      if (is_large) machine.l2_bytes = 64 << 10;
    };
    op::Window window = same(3, schemes[index].stride);
    window.pad_before = {trial.pick({0, 1, 1, 3}), trial.pick({0, 1, 1, 3})};
    window.pad_after = {trial.pick(0, 2), trial.pick(0, 2)};
    const Shape shape = image_for(trial, window, is_large ? 40 : trial.pick({6, 18}),
                                  trial.pick(1, is_large ? 20 : 70));
    const ValueId y =
        any_conv(trial, shape, is_large ? trial.pick(20, 140) : trial.pick(1, 36), window);
    ASSERT_TRUE(trial.agrees({y}, kWinogradError)) << seed;
    kernels.insert(trial.kernels.begin(), trial.kernels.end());
  }
  for (const cpu::WinogradScheme& scheme : schemes) {
    for (const char* when : {"", " per run", " per task"}) {
      EXPECT_THAT(kernels, Contains(fmt::format("conv winograd {}{}", scheme.name, when)));
    }
  }
}

TEST(WinogradConv, CutsFewTilesIntoNarrowBandsForManyThreads) {
  for (const int threads : {8, 16}) {
    Trial trial(threads);
    trial.thread_counts = {threads};
    trial.adjust = [](cpu::Machine& machine) { machine.winograd_cost_factor = 0; };
    EXPECT_TRUE(
        trial.agrees({any_conv(trial, {1, 10, 9, 64}, 100 + threads, same(3))}, kWinogradError));
  }
}

TEST(WinogradConv, IsChosenForWideLayersButNotForStems) {
  Trial wide;
  EXPECT_TRUE(wide.agrees({wide.conv(wide.input({1, 20, 20, 48}), 48, {same(3)})}, kWinogradError));
  EXPECT_THAT(wide.kernels, Each(HasSubstr("winograd")));
  Trial stem;
  EXPECT_TRUE(stem.agrees({stem.conv(stem.input({1, 20, 20, 3}), 16, {same(3, 2)})}));
  EXPECT_THAT(stem.kernels, Each(Not(HasSubstr("winograd"))));
}

TEST(Conv, WeightsThatTheGraphComputes) {
  for (const int groups : {1, 2, 24}) {
    Trial trial(groups);
    const ValueId y =
        trial.graph.add(op::Conv{same(3), groups},
                        {trial.input({1, 14, 13, 24}),
                         trial.input({24, 24 / groups, 3, 3}, -0.1F, 0.1F), trial.input({24})});
    EXPECT_TRUE(trial.agrees({y}, kWinogradError)) << groups;
  }
}

}  // namespace
}  // namespace besra::test
