// Large linear layers, made small by lowering the machine's thresholds.
#include "reference/reference.hpp"
#include "trial.hpp"

namespace besra::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;

/// The parameters say whether to take Winograd's inner product, and Strassen's algorithm.
class CpuLinear : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  static bool is_strassen() { return std::get<1>(GetParam()); }
  static std::string named(const std::string& name) {
    return name + (is_strassen() ? " strassen" : "");
  }

  static void adjust(cpu::Machine& machine) {
    machine.linear = cpu::linear_kernels(machine.isa, std::get<0>(GetParam()));
    machine.least_linear_extent = 1;
    machine.least_strassen_extent = is_strassen() ? 1 : 1 << 20;
    machine.l2_bytes = 16 << 10;
  }

  static Trial make_trial(unsigned seed = 0) {
    Trial trial(seed);
    trial.adjust = adjust;
    return trial;
  }
};

ValueId layer_norm(Trial& trial, ValueId x) {
  const int64_t channels = trial.graph.shape(x).back();
  return trial.graph.add(op::LayerNorm{1e-5F},
                         {x, trial.constant(make_vector(std::vector(channels, 1.0F))),
                          trial.constant(Tensor(DType::kF32, {channels}))});
}

TEST_P(CpuLinear, AnyExtentsViewsAndEpilogue) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial = make_trial(seed);
    const bool packs_per_task = seed % 2 == 0 || seed > 20;
    trial.adjust = [=](cpu::Machine& machine) {
      adjust(machine);
      if (packs_per_task) machine.linear_weight_budget = 0;
    };
    const int64_t rows = seed % 5 == 0 ? trial.pick(100, 220) : trial.pick(3, 40);
    const bool is_deep = seed % 5 == 1;
    const int64_t channels = is_deep ? trial.pick(400, 900) : trial.pick(2, 70);
    const int filters = is_deep ? trial.pick({30, 410}) : trial.pick(1, 110);
    const op::Conv conv{.activation = {seed % 2 == 0 ? op::Unary::kGelu : op::Unary::kIdentity},
                        .residual = static_cast<op::Conv::Residual>(trial.pick(0, 2))};
    ValueId x = trial.strided_input({1, 1, rows, channels});
    if (seed % 3 == 0) x = layer_norm(trial, x);
    if (seed % 4 == 0) x = trial.conv(x, trial.pick(1, 70), {.activation = {op::Unary::kGelu}});
    const ValueId residual = conv.residual == op::Conv::kNoResidual
                                 ? kNoValue
                                 : trial.strided_input({1, 1, rows, filters});
    ASSERT_TRUE(trial.agrees({trial.embed(trial.conv(x, filters, conv, residual))}, 2e-5)) << seed;
  }
}

TEST_P(CpuLinear, RunsABlockInOneStepOverItsOwnInput) {
  Trial trial = make_trial();
  Graph& graph = trial.graph;
  const Shape tokens{2, 110, 40};
  const op::Reshape as_rows{{1, 1, 220, 40}};
  ValueId x = trial.input(tokens, 2, 4);
  for (int block = 0; block < 3; ++block) {
    const ValueId hidden = trial.conv(graph.add(as_rows, {layer_norm(trial, x)}), 90,
                                      {.activation = {op::Unary::kGelu}});
    const ValueId sum =
        trial.conv(hidden, 40, {.residual = op::Conv::kAfterActivation}, graph.add(as_rows, {x}));
    x = graph.add(op::Reshape{tokens}, {sum});
  }
  ASSERT_TRUE(trial.agrees({x}, 2e-5));
  EXPECT_THAT(trial.kernels, Each(named("layer norm + mlp")));
}

TEST_P(CpuLinear, PacksTheLayerWithTheFewestRowsInEachTask) {
  Trial trial = make_trial();
  trial.adjust = [](cpu::Machine& machine) {
    adjust(machine);
    machine.linear_weight_budget = 0;
  };
  std::vector<ValueId> outputs;
  for (const int64_t rows : {30, 10, 20}) {
    outputs.push_back(trial.conv(layer_norm(trial, trial.input({1, 1, rows, 45})), 37));
  }
  ASSERT_TRUE(trial.agrees(outputs));
  const std::string name = named("layer norm + linear");
  trial.kernels.resize(3);
  EXPECT_THAT(trial.kernels, testing::ElementsAre(name, name + ", per task", name));
}

TEST_P(CpuLinear, KeepsValuesThatOthersRead) {
  Trial trial = make_trial();
  const ValueId normalized = layer_norm(trial, trial.input({1, 4, 9, 24}));
  const ValueId hidden = trial.conv(normalized, 30);
  ASSERT_TRUE(trial.agrees({trial.conv(hidden, 20), hidden, normalized}));
  EXPECT_THAT(trial.kernels, Each(testing::Not(HasSubstr("mlp"))));
  EXPECT_THAT(trial.kernels, Contains("layer norm"));
}

TEST_P(CpuLinear, LeavesANormWithAScaleOrABias) {
  for (const int changed : {1, 2}) {
    Trial trial = make_trial();
    Node norm = *trial.graph.producer(layer_norm(trial, trial.input({1, 4, 9, 24})));
    norm.inputs[changed] = trial.constant(trial.values({24}));
    ASSERT_TRUE(trial.agrees({trial.conv(trial.graph.add(norm.op, norm.inputs), 30)}));
    EXPECT_THAT(trial.kernels, Contains("layer norm"));
  }
}

TEST_P(CpuLinear, LeavesALayerWhoseWeightsAllowAHugeChannel) {
  for (const float weight : {0.0F, 1e-9F}) {
    Trial trial = make_trial();
    std::vector<float> factors(24, 1);
    factors[5] = 1e9F;
    const ValueId x = trial.graph.add(
        op::Binary{op::Binary::kMul},
        {trial.input({1, 4, 9, 24}), trial.constant(make_tensor<float>({1, 1, 1, 24}, factors))});
    const Tensor weights = trial.values({30, 24, 1, 1});
    for (int filter = 0; filter < 30; ++filter) weights.values<float>()[filter * 24 + 5] = weight;
    ASSERT_TRUE(trial.agrees({trial.graph.add(
        op::Conv{}, {x, trial.constant(weights), trial.constant(trial.values({30}))})}));
  }
}

TEST_P(CpuLinear, KeepsItsInputUntilItRuns) {
  Trial trial = make_trial();
  const auto negated = [&](ValueId x) { return trial.graph.add(op::Unary{op::Unary::kNeg}, {x}); };
  const Shape shape{1, 4, 9, 24};
  const ValueId normalized = layer_norm(trial, negated(trial.input(shape)));
  const ValueId between = negated(negated(negated(trial.input(shape))));
  ASSERT_TRUE(trial.agrees({trial.conv(normalized, 30), between}));
  EXPECT_THAT(trial.kernels, Contains(named("layer norm + linear")));
}

TEST_P(CpuLinear, ErrorsFollowTheSizeOfEachRowAndFilter) {
  constexpr int64_t kExtent = 64;
  Trial trial = make_trial();
  const std::array sizes{1e-12F, 1.0F, 0.0F, 1e12F, 1e-3F, INFINITY, 1e4F};
  const auto size_of = [&](int64_t index) { return sizes[index % sizes.size()]; };
  const Tensor x = trial.values({1, 1, kExtent, kExtent});
  const Tensor weights = trial.values({kExtent, kExtent, 1, 1});
  for (int64_t i = 0; i < x.size(); ++i) {
    x.values<float>()[i] *= size_of(i / kExtent);
    weights.values<float>()[i] *= size_of(i / kExtent);
  }
  Graph& graph = trial.graph;
  graph.set_outputs({graph.add(op::Conv{}, {trial.input(x), trial.constant(weights),
                                            trial.constant(Tensor(DType::kF32, {kExtent}))})});
  const Tensor expected = reference::run(graph, {&x, 1}).front();
  for (const Isa isa : supported_isas()) {
    cpu::Machine machine(isa);
    adjust(machine);
    ThreadPool pool(1);
    cpu::WeightCache cache;
    const Tensor y(DType::kF32, expected.shape());
    cpu::compile(graph, machine, pool, cache)->run({&x, 1}, {&y, 1});
    for (int64_t i = 0; i < y.size(); ++i) {
      const float size = size_of(i / kExtent) * size_of(i % kExtent);
      if (std::isfinite(size)) {
        ASSERT_NEAR(y.values<float>()[i], expected.values<float>()[i], 3e-5 * size) << i;
      } else {
        ASSERT_FALSE(std::isfinite(y.values<float>()[i])) << i;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuLinear, testing::Combine(testing::Bool(), testing::Bool()));

}  // namespace
}  // namespace besra::test
