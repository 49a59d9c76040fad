// What spans several nodes: memory, rewrites and fusions.
#include "trial.hpp"

namespace besra::test {
namespace {

using testing::Contains;

constexpr op::Unary kSilu{op::Unary::kSilu};

/// Gives x + 1 and x + 2, by way of its workspace.
class Successors final : public CustomOperator {
 public:
  const std::string& name() const override { return name_; }
  std::vector<TensorType> infer(std::span<const TensorType> inputs) const override {
    return {inputs[0], inputs[0]};
  }
  std::size_t workspace_bytes(std::span<const TensorType> inputs) const override {
    return inputs[0].byte_size();
  }
  std::unique_ptr<CustomOperator> clone() const override { return std::make_unique<Successors>(); }
  std::vector<std::byte> save() const override { return {}; }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
           void* workspace) override {
    const std::span copy(static_cast<float*>(workspace), inputs[0].size());
    std::ranges::copy(inputs[0].values<float>(), copy.begin());
    for (const Tensor& output : outputs) {
      for (float& value : copy) ++value;
      std::ranges::copy(copy, output.values<float>().begin());
    }
  }
  void enqueue(std::span<const Tensor>, std::span<const Tensor>, void*, void*) override {
    ADD_FAILURE();
  }

 private:
  std::string name_ = "test::Successors";
};

TEST(Program, RunsCustomOperatorsOnDenseTensors) {
  Trial trial;
  const ValueId y =
      trial.graph.add(op::Custom{std::make_shared<Successors>()}, {trial.strided_input({3, 50})});
  EXPECT_TRUE(trial.agrees({trial.graph.add(op::Concat{1}, {y + 1, y})}));
  EXPECT_THAT(trial.kernels, Contains("test::Successors"));
}

TEST(Program, FallsBackOnTheReferenceForIntegerReductions) {
  Trial trial;
  const ValueId x = trial.input(trial.values({4, 5}, -99, 99).to(DType::kI64));
  EXPECT_TRUE(trial.agrees({trial.graph.add(op::Reduce{op::Reduce::kSum, {1}}, {x})}));
  EXPECT_THAT(trial.kernels, Contains("reference"));
}

TEST(Program, OutputsMayBeInputsConstantsRepeatsOrEmpty) {
  Trial trial;
  const ValueId x = trial.input({2, 3});
  const ValueId y = trial.graph.add(kSilu, {x});
  EXPECT_TRUE(trial.agrees(
      {y, x, trial.constant(trial.values({4})), y, trial.graph.add(kSilu, {trial.input({0, 3})})}));
}

TEST(Program, OverwritesAResidualOnlyAfterItsLastUse) {
  for (const bool is_read_again : {false, true}) {
    Trial trial;
    ValueId x = trial.conv(trial.input({1, 9, 11, 5}), 20);
    const ValueId first = x;
    for (const int size : {1, 3, 1}) {
      x = trial.conv(trial.conv(x, 8), 20, {same(size), 1, kSilu, op::Conv::kAfterActivation}, x);
    }
    x = trial.conv(x, 20, {same(3), 1, kSilu, op::Conv::kBeforeActivation}, x);
    EXPECT_TRUE(trial.agrees(
        {trial.conv(is_read_again ? trial.graph.add(op::Binary{}, {x, first}) : x, 3)}, 1e-4));
  }
}

TEST(Program, ConvolvesAPyramidsCoarseLevelBeforeUpsamplingIt) {
  for (int seed = 0; seed < 8; ++seed) {
    Trial trial(seed);
    const op::Upsample upsample{{trial.pick(1, 3), trial.pick(2, 3)}};
    const Shape coarse{trial.pick(1, 2), 5, trial.pick(3, 20), 40};
    std::vector<ValueId> parts{trial.graph.add(upsample, {trial.input(coarse)}),
                               trial.input({coarse[0], coarse[1] * upsample.factor[0],
                                            coarse[2] * upsample.factor[1], 9})};
    if (seed % 2 == 0) std::swap(parts[0], parts[1]);
    EXPECT_TRUE(
        trial.agrees({trial.conv(trial.graph.add(op::Concat{3}, parts), 21, {{}, 1, kSilu})}));
    EXPECT_THAT(trial.kernels, testing::Not(Contains("concat")));
  }
}

TEST(Program, PoolsOfOneImageInAnyOrder) {
  Trial trial;
  const ValueId x = trial.input({1, 11, 15, 9});
  const auto pool = [&](int size, int stride = 1) {
    return trial.graph.add(op::Pool{op::Pool::kMax, same(size, stride)}, {x});
  };
  EXPECT_TRUE(
      trial.agrees({pool(3, 2), pool(4), pool(5), pool(13), pool(9), pool(9, 2), pool(3)}, 0, 0));
}

/// Layers that read any of the last few values, so that every fusion meets readers that forbid it.
TEST(Program, RandomNetworks) {
  for (int seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    trial.adjust = [&](cpu::Machine& machine) { machine.l2_bytes >>= seed % 2 * 4; };
    Graph& graph = trial.graph;
    std::vector<ValueId> values{trial.input(
        {trial.pick({1, 1, 2}), trial.pick(6, 22), trial.pick(6, 22), trial.pick({3, 16})})};
    const auto recent = [&] {
      return values[std::max(0, static_cast<int>(values.size()) - trial.pick({1, 1, 1, 2, 3}))];
    };
    while (values.size() < 10) {
      const ValueId x = recent();
      const ValueId other = recent();
      Shape shape = graph.shape(x);
      const auto channels = static_cast<int>(shape[3]);
      const int stride = trial.pick({1, 1, 1, 1, 2});
      const int filters = trial.pick({8, 16, 19, 32});
      const int kind = trial.pick(0, 7);
      if (kind <= 3)
        values.push_back(trial.conv(x, filters, {kind < 3 ? same(1) : same(3, stride), 1, kSilu}));
      if (kind == 4)
        values.push_back(
            trial.conv(x, channels, {same(trial.pick({3, 5}), stride), channels, kSilu}));
      if (kind == 5 && std::equal(shape.begin(), shape.end() - 1, graph.shape(other).begin())) {
        const op::Conv conv{same(trial.pick({1, 3})), 1, kSilu, op::Conv::kAfterActivation};
        values.push_back(trial.pick(0, 1) == 0 ? graph.add(op::Concat{3}, {x, other})
                                               : trial.conv(other, channels, conv, x));
      }
      if (kind == 6 && channels > 1) {
        shape[3] /= 2;
        values.push_back(graph.add(op::Slice{{0, 0, 0, shape[3]}, {1, 1, 1, 1}, shape}, {x}));
      }
      if (kind == 7) values.push_back(graph.add(op::Pool{op::Pool::kMax, same(3)}, {x}));
    }
    ASSERT_TRUE(trial.agrees({values.back(), recent(), recent()}, 2e-4)) << seed;
  }
}

TEST(WeightCache, IsSharedByProgramsAndEmptiedWithThem) {
  Trial trial;
  trial.graph.set_outputs({trial.conv(trial.input({1, 4, 4, 32}), 32)});
  const cpu::Machine machine(active_isa());
  ThreadPool pool(1);
  cpu::WeightCache weights;
  auto first = cpu::compile(trial.graph, machine, pool, weights);
  const std::size_t bytes = weights.bytes();
  EXPECT_GE(bytes, sizeof(float) * 32 * 32);
  auto second = cpu::compile(trial.graph, machine, pool, weights);
  first.reset();
  EXPECT_EQ(weights.bytes(), bytes);
  second.reset();
  EXPECT_EQ(weights.bytes(), 0);
}

TEST(Program, LeavesTheCallersDenormalsAlone) {
  Trial trial;
  ASSERT_TRUE(trial.agrees({trial.graph.add(kSilu, {trial.input({100'000})})}));
  const volatile float tiny = 1e-40F;
  EXPECT_NE(std::bit_cast<std::uint32_t>(tiny * 2), 0);
}

}  // namespace
}  // namespace besra::test
