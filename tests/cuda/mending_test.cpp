// Networks whose maps grow past FP16's range in a way that their graphs do not show.
#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/plan/survey.hpp"
#include "backends/registry/registry.hpp"
#include "cuda/device_tensor.hpp"
#include "cuda/samples.hpp"
#include "cuda/warnings.hpp"
#include "reference/reference.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

using op::Binary;
using op::Unary;
using test::Sketch;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kChannels = 32;
const Shape kMap{1, 6, 8, kChannels};
const Shape kMatrix{1, 48, kChannels};

/// A pointwise convolution whose sums are about `gain` times as large as its input.
ValueId layer(Sketch& s, ValueId x, float gain, Unary activation = {}, int groups = 1,
              ValueId residual = kNoValue) {
  const int64_t depth = kChannels / groups;
  const float bound = gain * std::sqrt(3.0F / static_cast<float>(depth));
  std::vector operands{x, s.constant({kChannels, depth, 1, 1}, -bound, bound),
                       s.constant({kChannels})};
  if (residual != kNoValue) operands.push_back(residual);
  return s.add(op::Conv{{},
                        groups,
                        activation,
                        residual == kNoValue ? op::Conv::kNoResidual : op::Conv::kBeforeActivation},
               operands);
}

ValueId small(Sketch& s) { return layer(s, s.input(kMap), 1); }
/// About 100,000.
ValueId large(Sketch& s) { return layer(s, layer(s, s.input(kMap), 400), 400); }

ValueId scaled(Sketch& s, ValueId x, float factor) {
  const Shape ones(s.graph.shape(x).size(), 1);
  return s.add(Binary{Binary::kMul}, {x, s.graph.add_constant(make_tensor<float>(ones, {factor}))});
}

ValueId matrix(Sketch& s, ValueId map) { return s.add(op::Reshape{kMatrix}, {map}); }
ValueId turned(Sketch& s, ValueId x) { return s.add(op::Transpose{{0, 2, 1}}, {x}); }
ValueId clipped(Sketch& s, ValueId x, float bound) {
  return s.add(Unary{Unary::kClip, -bound, bound}, {x});
}

/// The operand that is `which` of queries, keys and values is large, and is never stored in FP16.
void attention(Sketch& s, int which) {
  const auto operand = [&](int i) { return s.input(kMatrix, -1, i == which ? 2e5F : 1); };
  const ValueId queries = operand(0);
  const ValueId product = s.add(op::MatMul{}, {queries, turned(s, operand(1))});
  const ValueId scores = clipped(s, scaled(s, product, which == 2 ? 0.1F : 1e-6F), 10);
  const ValueId weights = s.add(op::Softmax{2}, {scores});
  s.show(clipped(s, s.add(op::MatMul{}, {weights, operand(2)}), 1e6F));
}

/// Most of these read the infinities with something that would give finite numbers for them.
const std::vector<test::Sample> kOverflows{
    {"relu", [](Sketch& s) { s.show(layer(s, large(s), 0.01F, {Unary::kRelu})); }},
    {"depthwise_clip",
     [](Sketch& s) { s.show(layer(s, large(s), 0.01F, {Unary::kClip, -900, 900}, kChannels)); }},
    {"residual",
     [](Sketch& s) {
       const ValueId added = large(s);
       s.show(layer(s, small(s), 1, {Unary::kClip, -1e6F, 1e6F}, 1, added));
     }},
    {"many_layers",
     [](Sketch& s) {
       ValueId x = large(s);
       for (const float gain : {9.F, 9.F, 0.01F, 0.01F, 0.01F})
         x = layer(s, x, gain, {Unary::kSilu});
       s.show(x);
     }},
    {"sigmoid", [](Sketch& s) { s.show(Unary{Unary::kSigmoid}, {scaled(s, large(s), 1e-5F)}); }},
    {"between_layers",
     [](Sketch& s) {
       s.show(layer(s, s.add(Unary{Unary::kTanh}, {scaled(s, large(s), 1e-5F)}), 1));
     }},
    {"upsampled",
     [](Sketch& s) { s.show(layer(s, s.add(op::Upsample{}, {large(s)}), 0.01F, {Unary::kRelu})); }},
    {"pool_chain",
     [](Sketch& s) {
       s.show(op::Pool{op::Pool::kMax, {{5, 5}, {1, 1}, {1, 1}, {2, 2}, {2, 2}}}, {large(s)});
     }},
    {"layer_norm",
     [](Sketch& s) {
       const ValueId x = large(s);
       s.show(layer(s,
                    s.add(op::LayerNorm{}, {x, s.constant({kChannels}), s.constant({kChannels})}),
                    1, {Unary::kRelu}));
     }},
    {"layer_norm_in_a_layer",
     [](Sketch& s) {
       const ValueId x = s.add(op::LayerNorm{}, {large(s), s.constant({kChannels}, 1, 1),
                                                 s.constant({kChannels}, 0, 0)});
       s.show(layer(s, x, 1, {Unary::kRelu}));
     }},
    {"maximum", [](Sketch& s) { s.show(op::Reduce{op::Reduce::kMax, {1, 2}}, {large(s)}); }},
    {"map_that_takes_several_blocks_to_survey",
     [](Sketch& s) {
       s.show(layer(s, s.add(op::Upsample{{4, 4}}, {large(s)}), 0.01F, {Unary::kRelu}));
       s.show(s.input({3}));
     }},
    {"one_of_two_outputs",
     [](Sketch& s) {
       s.show(layer(s, small(s), 1));
       s.show(layer(s, large(s), 0.01F));
     }},
    {"input",
     [](Sketch& s) {
       const ValueId x =
           s.add(op::Transpose{{0, 2, 3, 1}}, {s.input({1, kChannels, 6, 8}, 0, 1e6F)});
       s.show(layer(s, x, 0.01F, {Unary::kRelu}));
     }},
    {"left_factor",
     [](Sketch& s) {
       const ValueId left = matrix(s, large(s));
       s.show(clipped(s, s.add(op::MatMul{}, {left, turned(s, matrix(s, small(s)))}), 1e7F));
     }},
    {"one_element_of_a_right_factor",
     [](Sketch& s) {
       const ValueId left = s.input(kMatrix);
       const ValueId right = s.input({1, kChannels, 40});
       s.inputs.back().values<float>()[40 * 7 + 29] = -1e5F;
       s.show(Unary{Unary::kSigmoid}, {scaled(s, s.add(op::MatMul{}, {left, right}), 1e-5F)});
     }},
    {"queries", [](Sketch& s) { attention(s, 0); }},
    {"keys", [](Sketch& s) { attention(s, 1); }},
    {"values", [](Sketch& s) { attention(s, 2); }},
};

SurveyResult survey_on_the_reference(const NetworkPlan& plan, std::span<const Tensor> inputs) {
  return read_grades(plan, reference::run(plan_survey(plan).graph, inputs).back().values<float>());
}

class Surveys : public testing::TestWithParam<test::Sample> {};

TEST_P(Surveys, FindAllThatIsTooLargeAtOnce) {
  const Sketch s = GetParam().sketch();
  const NetworkPlan plan = plan_network(s.graph, {});
  const SurveyResult survey = survey_on_the_reference(plan, s.inputs);
  ASSERT_FALSE(survey.large.empty());
  EXPECT_FALSE(survey.has_non_finite);
  EXPECT_THAT(plan_survey(plan).halves, IsEmpty());

  const NetworkPlan mended =
      plan_network(s.graph, {.wide = {survey.large.begin(), survey.large.end()}});
  if (!mended.halves.empty()) {
    EXPECT_TRUE(survey_on_the_reference(mended, s.inputs).large.empty());
  }
}

INSTANTIATE_TEST_SUITE_P(Overflows, Surveys, testing::ValuesIn(kOverflows),
                         testing::PrintToStringParamName());

TEST(Survey, LeavesInFp16WhatFitsAndCompiles) {
  Sketch s;
  const ValueId first = layer(s, s.input(kMap), 400);
  const ValueId second = layer(s, first, 400);
  const ValueId third = layer(s, second, 0.01F);
  s.show(layer(s, third, 1));
  const NetworkPlan plan = plan_network(s.graph, {});
  ASSERT_THAT(plan.halves, ElementsAre(first, second, third));
  const SurveyResult survey = survey_on_the_reference(plan, s.inputs);
  EXPECT_THAT(plan_network(s.graph, {.wide = {survey.large.begin(), survey.large.end()}}).halves,
              ElementsAre(first, third));

  for (const Step& step : plan_survey(plan).steps) {
    if (const auto* kernel = std::get_if<GeneratedKernel>(&step.work)) {
      EXPECT_FALSE(compile_kernels({&kernel->source, 1}, 90).at(0).code.empty());
    }
  }
}

TEST(Learning, PlansAnewOnlyForWhatIsNewAndNeverForAnInputThatIsNotFinite) {
  const test::Warnings warnings;
  Overflows overflows;
  overflows.learn({.has_non_finite = true});
  EXPECT_EQ(overflows.revision(), 0);
  for (int clone = 0; clone < 2; ++clone) overflows.learn({.large = {{"conv", 1}}});
  EXPECT_EQ(overflows.revision(), 1);
  EXPECT_THAT(warnings.all(), ElementsAre(HasSubstr("'conv'")));
  PlanOptions options;
  overflows.apply_to(options);
  EXPECT_TRUE(options.allows_half);
  EXPECT_TRUE(options.wide.contains({"conv", 1}));

  overflows.learn({});
  overflows.apply_to(options);
  EXPECT_FALSE(options.allows_half);
}

std::vector<Tensor> outputs_of(const Graph& graph) {
  return allocate(graph.types(graph.outputs()));
}

class Mending : public test::GpuTest, public testing::WithParamInterface<test::Sample> {
 protected:
  const test::Warnings warnings_;
};

TEST_P(Mending, AnswersTheFirstCallAndTheNextRightly) {
  const Sketch s = GetParam().sketch();
  const std::vector<Tensor> expected = reference::run(s.graph, s.inputs);
  const auto backend = make_backend({.device = "cuda"});
  const auto program = backend->compile(s.graph);
  for (int call = 0; call < 2; ++call) {
    const std::vector<Tensor> outputs = outputs_of(s.graph);
    program->run(s.inputs, outputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_LT(test::relative_error(outputs[i], expected[i]), call == 0 ? 1e-5 : 2e-3) << call;
    }
  }
  EXPECT_THAT(warnings_.all(), ElementsAre(HasSubstr("too large for FP16")));
}

INSTANTIATE_TEST_SUITE_P(Overflows, Mending, testing::ValuesIn(kOverflows),
                         testing::PrintToStringParamName());

/// Three parts at once, of which only the second may be large.
class MendingABatch : public test::GpuTest {
 protected:
  static constexpr int kOutputs = 18;  ///< More than one launch can spoil.

  MendingABatch() {
    const ValueId result = layer(s_, large(s_), 0.01F, {Unary::kRelu});
    for (int i = 0; i < kOutputs; ++i) s_.show(result);
  }

  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    backend_ = make_backend({.device = "cuda"});
    program_ = backend_->compile_batch(s_.graph, 3);
  }

  static Tensor part(const Tensor& batch, int index) {
    return Tensor::borrow(DType::kF32, kMap, &batch.values<float>()[index * element_count(kMap)]);
  }

  static Tensor batch_with(float bound_of_second) {
    Tensor batch = test::random_tensor({3, 6, 8, kChannels}, 1, -0.01F, 0.01F);
    for (float& x : part(batch, 1).values<float>()) x *= 100 * bound_of_second;
    return batch;
  }

  /// The first output, to which the others must be equal.
  Tensor call(const Tensor& batch, bool enqueues) const {
    std::vector<Tensor> outputs = allocate(std::vector(kOutputs, type_of(batch)));
    if (enqueues) {
      const Stream stream;
      const Tensor input = test::to_device(batch);
      for (Tensor& output : outputs) output = test::to_device(output);
      program_->enqueue({&input, 1}, outputs, stream.handle());
      for (Tensor& output : outputs) output = test::to_host(output, stream);
    } else {
      program_->run({&batch, 1}, outputs);
    }
    for (const Tensor& output : outputs) EXPECT_TRUE(test::all_close(output, outputs[0], 0, 0));
    return outputs[0];
  }

  void expect_right(const Tensor& batch, const Tensor& output, std::initializer_list<int> parts) {
    for (const int index : parts) {
      const Tensor expected = reference::run(s_.graph, std::array{part(batch, index)})[0];
      EXPECT_LT(test::relative_error(part(output, index), expected), 2e-3) << index;
    }
  }

  const test::Warnings warnings_;
  Sketch s_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Program> program_;
};

TEST_F(MendingABatch, AnswersALaterRunRightly) {
  for (const float bound : {0.01F, 1.F, 1.F, 0.01F}) {
    expect_right(batch_with(bound), call(batch_with(bound), false), {0, 1, 2});
  }
  EXPECT_EQ(warnings_.all().size(), 1);
}

TEST_F(MendingABatch, AnswersAFirstEnqueueRightly) {
  for (int i = 0; i < 3; ++i) expect_right(batch_with(1), call(batch_with(1), true), {0, 1, 2});
  EXPECT_EQ(warnings_.all().size(), 1);
}

TEST_F(MendingABatch, SpoilsWhatALaterEnqueueGotWrongAndAnswersItsRepeatRightly) {
  expect_right(batch_with(0.01F), call(batch_with(0.01F), true), {0, 1, 2});
  const Tensor batch = batch_with(1);
  const Tensor marked = call(batch, true);
  expect_right(batch, marked, {0, 2});
  EXPECT_TRUE(
      std::ranges::all_of(part(marked, 1).values<float>(), [](float x) { return std::isnan(x); }));
  for (int i = 0; i < 3; ++i) expect_right(batch, call(batch, true), {0, 1, 2});
  EXPECT_THAT(warnings_.all(),
              ElementsAre(HasSubstr("an earlier enqueue()"), HasSubstr("too large")));
}

TEST_F(MendingABatch, StaysInFp16AfterAnInputThatIsNotANumber) {
  const Tensor sound = batch_with(0.01F);
  const Tensor before = call(sound, false);
  const Tensor batch = sound.clone();
  part(batch, 1).values<float>()[0] = std::nanf("");
  const Tensor output = call(batch, false);
  expect_right(batch, output, {0, 2});
  EXPECT_TRUE(std::isfinite(part(output, 1).values<float>().back()));
  EXPECT_TRUE(test::all_close(call(sound, false), before, 0, 0));
  EXPECT_THAT(warnings_.all(), IsEmpty());
}

}  // namespace
}  // namespace besra::cuda
