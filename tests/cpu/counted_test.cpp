#include "trial.hpp"

namespace besra::test {
namespace {

/// Boxes on a grid of whole numbers, so that many overlap and some IoUs equal a threshold.
Tensor grid_boxes(Trial& trial, Shape shape) {
  const Tensor boxes(DType::kF32, std::move(shape));
  const std::span<float> corners = boxes.values<float>();
  for (std::size_t i = 0; i < corners.size(); ++i) {
    corners[i] = i % 4 < 2 ? static_cast<float>(trial.pick(0, 30))
                           : corners[i - 2] + static_cast<float>(trial.pick(-1, 12));
  }
  return boxes;
}

TEST(CountedSteps, Compact) {
  for (const int size : {0, 1, 7, 8, 9, 64, 1001}) {
    for (const int percent : {0, 3, 50, 100}) {
      Trial trial(size + percent);
      const Tensor flags(DType::kBool, {size});
      for (bool& flag : flags.values<bool>()) flag = trial.pick(0, 99) < percent;
      const ValueId places = trial.graph.add(op::Compact{}, {trial.input(flags)});
      ASSERT_TRUE(trial.agrees({places, places + 1}, 0, 0));
      EXPECT_THAT(trial.kernels, testing::Each("compact"));
    }
  }
}

TEST(CountedSteps, Nms) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    const int images = trial.pick(1, 2);
    const int size = trial.pick({1, 15, 17, 100, 600});
    const Tensor scores(DType::kF32, {images, trial.pick(1, 3), size});
    for (float& score : scores.values<float>()) {
      const int level = trial.pick(-12, 20);
      score = level == -12 ? NAN : level == -11 ? -INFINITY : static_cast<float>(level) / 20;
    }
    const Tensor boxes = grid_boxes(trial, {images, size, 4});
    if (seed % 4 == 0) boxes.values<float>()[trial.pick(0, 3)] = INFINITY;
    const op::Nms nms{.score = std::array{-INFINITY, 0.0F, 0.5F, 1.0F}[trial.pick(0, 3)],
                      .iou = std::array{0.0F, 0.25F, 0.5F, 1.0F}[trial.pick(0, 3)],
                      .limit = std::min(trial.pick({1, 5, 20, 600}), size)};
    const ValueId places = trial.graph.add(nms, {trial.input(boxes), trial.input(scores)});
    ASSERT_TRUE(trial.agrees({places, places + 1}, 0, 0)) << seed;
    EXPECT_THAT(trial.kernels, testing::Each("nms"));
  }
}

TEST(CountedSteps, RoiAlign) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    const int channels = trial.pick({1, 5, 16, 35, 70, 273});
    op::RoiAlign align{.size = {trial.pick(1, 4), trial.pick(1, 4)},
                       .samples = trial.pick(0, 3),
                       .half_pixel = seed % 2 == 0};
    // Some boxes are inverted, some leave the map, and some sources name no image.
    const Tensor boxes = trial.values({9, 4}, -8, 40);
    if (seed % 5 == 0) boxes.values<float>()[seed % 4] = std::array{NAN, 1e9F, -INFINITY}[seed % 3];
    const Tensor sources(DType::kI64, {9});
    for (int64_t& source : sources.values<int64_t>()) source = trial.pick(-1, 3);
    std::vector<ValueId> inputs{trial.input(boxes), trial.input(sources)};
    for (int map = trial.pick(1, 3); map > 0; --map) {
      inputs.push_back(
          trial.input({trial.pick(1, 2), trial.pick(1, 14), trial.pick(1, 14), channels}));
      align.scales.push_back(1.0F / static_cast<float>(1 + map));
    }
    ASSERT_TRUE(trial.agrees({trial.graph.add(align, inputs)})) << seed;
    EXPECT_THAT(trial.kernels, testing::Each("roi align"));
  }
}

constexpr int kCapacity = 12;

/// A mask head and a box head on counted crops. Returns the output of each.
std::vector<ValueId> add_heads(Trial& trial, int64_t count) {
  Graph& graph = trial.graph;
  // Computed, so that it lies in the arena and must be kept there.
  const ValueId counted =
      graph.add(op::Binary{op::Binary::kAdd},
                {trial.input(make_scalar(count)), trial.constant(make_scalar<int64_t>(0))});
  ValueId x =
      graph.add(op::RoiAlign{.size = {7, 7}, .samples = 2, .scales = {1}},
                {trial.input(grid_boxes(trial, {kCapacity, 4})),
                 trial.constant(Tensor(DType::kI64, {kCapacity})), trial.input({1, 30, 30, 16})});
  x = graph.add(op::Counted{}, {x, counted});
  x = trial.conv(x, 24, {.window = same(3), .activation = {op::Unary::kRelu}});
  x = trial.conv(x, 24, {.window = same(3), .groups = 24});
  x = trial.conv(graph.add(op::Upsample{}, {x}), 20, {.window = same(5, 2)});
  const ValueId planes = graph.add(op::Transpose{{0, 3, 1, 2}}, {x});
  const ValueId rows = graph.add(op::Reshape{{1, 1, kCapacity, 7 * 7 * 20}}, {x});
  const ValueId features = graph.add(op::Reshape{{kCapacity, 70}}, {trial.conv(rows, 70)});
  const ValueId logits = graph.add(op::MatMul{}, {features, trial.input({70, 9})});
  return {graph.add(op::Unary{op::Unary::kSigmoid}, {planes}), graph.add(op::Softmax{1}, {logits})};
}

TEST(CountedRows, ThoseWithinTheCountAreRightAndMasksStillClearTheRest) {
  for (const int64_t count : {-1, 0, 1, 5, 11, 12, 13}) {
    for (const double winograd_cost_factor : {0.0, 1e9}) {
      Trial trial(1);
      trial.adjust = [&](cpu::Machine& machine) {
        machine.winograd_cost_factor = winograd_cost_factor;
      };
      std::vector<ValueId> outputs = add_heads(trial, count);
      for (ValueId& output : outputs) {
        Shape shape(trial.graph.type(output).rank(), 1);
        const ValueId zero = trial.constant(Tensor(DType::kF32, shape));
        shape[0] = kCapacity;
        const Tensor is_counted(DType::kBool, shape);
        for (int row = 0; row < kCapacity; ++row) is_counted.values<bool>()[row] = row < count;
        output = trial.graph.add(op::Select{}, {trial.input(is_counted), output, zero});
      }
      ASSERT_TRUE(trial.agrees(outputs, 1e-4, 1e-4)) << count;
    }
  }
}

TEST(CountedRows, ThosePastTheCountAreNotComputed) {
  for (const bool is_bf16 : {false, true}) {
    cpu::Machine machine(active_isa());
    const std::vector<cpu::DotKernel> bf16 = cpu::bf16_kernels(machine.isa);
    if (is_bf16 && bf16.empty()) continue;
    if (is_bf16) machine.bf16 = bf16.front();
    for (const double winograd_cost_factor : {0.0, 1e9}) {
      machine.winograd_cost_factor = winograd_cost_factor;
      Trial trial;
      const std::vector inputs{trial.values({kCapacity, 7, 7, 16}), make_scalar<int64_t>(3)};
      const ValueId x =
          trial.graph.add(op::Counted{}, {trial.input(inputs[0]), trial.input(inputs[1])});
      trial.graph.set_outputs({trial.conv(x, 16, {.window = same(3)})});
      const Tensor output(DType::kF32, inputs[0].shape());
      const std::span<float> values = output.values<float>();
      std::ranges::fill(values, 1000.0F);
      ThreadPool pool(2);
      cpu::WeightCache weights;
      cpu::compile(trial.graph, machine, pool, weights)->run(inputs, {&output, 1});
      EXPECT_EQ(std::ranges::find(values, 1000.0F) - values.begin(), 3 * 7 * 7 * 16);
      EXPECT_EQ(std::ranges::count(values, 1000.0F), (kCapacity - 3) * 7 * 7 * 16);
    }
  }
}

}  // namespace
}  // namespace besra::test
