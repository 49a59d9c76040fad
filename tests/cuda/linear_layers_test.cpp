// What transformers ask of convolutions: extreme filters, layer norms and patch embeddings.
#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/plan/network_plan.hpp"
#include "backends/registry/registry.hpp"
#include "cuda/samples.hpp"
#include "cuda/warnings.hpp"
#include "reference/reference.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

using op::Unary;
using test::Sketch;

constexpr int64_t kTokens = 150;

/// Its sums are about `gain` times as large as its input, and its bias is up to `bias`.
ValueId linear(Sketch& s, ValueId x, int64_t filters, float gain = 1, float bias = 1,
               Unary activation = {}, ValueId residual = kNoValue) {
  const int64_t depth = s.graph.shape(x).back();
  const float bound = gain * std::sqrt(3.0F / static_cast<float>(depth));
  const Shape rows{1, 1, s.graph.type(x).size() / depth, depth};
  std::vector operands{s.graph.shape(x) == rows ? x : s.add(op::Reshape{rows}, {x}),
                       s.constant({filters, depth, 1, 1}, -bound, bound),
                       s.constant({filters}, -bias, bias)};
  op::Conv conv{.activation = activation};
  if (residual != kNoValue) {
    conv.residual = op::Conv::kBeforeActivation;
    operands.push_back(residual);
  }
  return s.add(conv, operands);
}

/// The first layer reads the network's input, which is FP32.
ValueId tokens(Sketch& s, int64_t width, float gain = 1) {
  return linear(s, s.input({1, kTokens, 32}), width, gain);
}

std::span<float> last_bias(const Sketch& s) {
  return s.graph.constant(s.graph.nodes().back().inputs[2]).values<float>();
}

ValueId bare_norm(Sketch& s, ValueId x, float epsilon = 1e-5F) {
  const int64_t width = s.graph.shape(x).back();
  return s.add(op::LayerNorm{epsilon}, {s.add(op::Reshape{{1, kTokens, width}}, {x}),
                                        s.constant({width}, 1, 1), s.constant({width}, 0, 0)});
}

ValueId affine_norm(Sketch& s, ValueId x) {
  const int64_t width = s.graph.shape(x).back();
  return s.add(op::LayerNorm{}, {x, s.constant({width}), s.constant({width})});
}

void embed_patches(Sketch& s, int size) {
  const ValueId image =
      s.add(op::Transpose{{0, 2, 3, 1}}, {s.input({1, 3, 5 * size + 3, 4 * size})});
  s.show(s.add(op::Conv{{{size, size}, {size, size}}},
               {image, s.constant({64, 3, size, size}, -0.1F, 0.1F), s.constant({64})}));
}

/// A pre-norm block. Its batch makes enough pixels to join the layers, and some turns are partial.
void mlp(Sketch& s, int64_t width, int64_t hidden, float gain, Unary activation) {
  const ValueId x = tokens(s, width);
  const ValueId wide = linear(s, bare_norm(s, x), hidden, 1, 1, activation);
  s.show(linear(s, linear(s, wide, width, gain, gain, {}, x), 32));
}

struct Case {
  std::string name;
  void (*draw)(Sketch&);
  /// Each step on a Hopper GPU: a generated kernel's name, or what is special in a convolution.
  std::vector<std::string> steps;
  double tolerance = 2e-3;
  int images = 1;
};
std::ostream& operator<<(std::ostream& stream, const Case& tested) { return stream << tested.name; }

const std::vector<Case> kCases{
    {"layer_scale",
     [](Sketch& s) {
       const ValueId x = tokens(s, 64);
       s.show(linear(s, linear(s, x, 128), 64, 1e-6F, 1e-6F, {}, x));
     },
     {"f32", "f16", "f16 scaled"}},
    {"tiny_filters",
     [](Sketch& s) { s.show(linear(s, tokens(s, 64), 64, 1e-9F, 1e-9F)); },
     {"f32", "f16 scaled"}},
    {"huge_filters",
     [](Sketch& s) { s.show(linear(s, tokens(s, 64), 64, 1e9F)); },
     {"f32", "f16 scaled"}},
    {"tiny_then_huge",
     [](Sketch& s) {
       const ValueId faint = linear(s, tokens(s, 64), 64, 1e-7F, 1e-7F, {Unary::kRelu});
       s.show(linear(s, linear(s, faint, 64, 1, 1e-7F), 64, 1e7F));
     },
     {"f32", "f16", "f16", "f16"}},
    {"huge_then_tiny",
     [](Sketch& s) { s.show(linear(s, linear(s, tokens(s, 64), 64, 1e7F), 64, 1e-7F)); },
     {"f32", "f16", "f16"}},
    {"faint_map_that_cannot_be_scaled",
     [](Sketch& s) {
       const ValueId faint = linear(s, tokens(s, 64), 64, 1e-7F, 1e-7F, {Unary::kSilu});
       s.show(linear(s, faint, 64, 1e7F));
     },
     {"f32", "f16 scaled", "f32"}},
    {"faint_map_that_is_normalized",
     [](Sketch& s) {
       s.show(linear(s, bare_norm(s, linear(s, tokens(s, 64), 64, 1e-7F, 1e-7F), 1e-20F), 64));
     },
     {"f32", "f16 scaled", "layer_norm_lines_kernel", "f16"}},
    {"huge_filters_on_a_faint_input",
     [](Sketch& s) {
       const ValueId x = s.input({1, kTokens, 32}, -1e-7F, 1e-7F);
       s.show(linear(s, s.add(Unary{Unary::kAbs}, {x}), 64, 1e7F));
     },
     {"elements_kernel", "f32"}},
    {"pre_norm",
     [](Sketch& s) {
       const ValueId x = tokens(s, 96);
       const ValueId hidden = linear(s, bare_norm(s, x), 384, 1, 1, {Unary::kGelu});
       s.show(linear(s, hidden, 96, 1, 1, {}, x));
     },
     {"f32", "f16 normalized", "f16"}},
    {"mlp_with_resident_weights",
     [](Sketch& s) { mlp(s, 96, 384, 1, {Unary::kGelu}); },
     {"f32", "mlp", "f16"},
     2e-3,
     401},
    {"mlp_with_streamed_weights",
     [](Sketch& s) { mlp(s, 192, 768, 1, {Unary::kGeluTanh}); },
     {"f32", "mlp", "f16"},
     2e-3,
     351},
    {"mlp_with_a_layer_scale",
     [](Sketch& s) { mlp(s, 128, 512, 1e-6F, {Unary::kGelu}); },
     {"f32", "mlp", "f16"},
     2e-3,
     331},
    {"mlp_with_tiny_filters_and_no_norm",
     [](Sketch& s) {
       s.show(linear(s, linear(s, tokens(s, 64), 128, 1, 1, {Unary::kSilu}), 36, 1e-7F, 1e-7F));
     },
     {"f32", "mlp"},
     2e-3,
     331},
    {"norm_with_two_readers",
     [](Sketch& s) {
       const ValueId x = bare_norm(s, tokens(s, 64));
       s.show(linear(s, x, 64));
       s.show(linear(s, x, 128));
     },
     {"f32", "f16 normalized", "f16 normalized"}},
    // Storing such rows in FP16 costs 2e-3 by itself.
    {"norm_of_rows_with_a_large_mean",
     [](Sketch& s) {
       const ValueId x = tokens(s, 768);
       for (float& bias : last_bias(s)) bias += 10;
       s.show(linear(s, bare_norm(s, x), 64));
     },
     {"f32", "f16 normalized"},
     4e-3},
    {"norm_of_rows_with_outliers",
     [](Sketch& s) {
       const ValueId x = tokens(s, 384);
       last_bias(s)[7] = 3000;
       last_bias(s)[200] = -900;
       s.show(linear(s, bare_norm(s, x), 64));
     },
     {"f32", "f16 normalized"}},
    {"norm_of_constant_rows",
     [](Sketch& s) {
       const ValueId x = tokens(s, 384, 0);
       std::ranges::fill(last_bias(s), 3.3F);
       s.show(linear(s, bare_norm(s, x, 1e-12F), 64));
     },
     {"f32", "f16 normalized"}},
    {"norm_of_an_input_with_a_huge_mean",
     [](Sketch& s) {
       const ValueId x = s.add(Unary{Unary::kAbs}, {s.input({1, kTokens, 64}, 999, 1001)});
       s.show(linear(s, bare_norm(s, x), 64));
     },
     {"layer_norm_lines_kernel", "f16"}},
    {"post_norm_with_positions",
     [](Sketch& s) {
       const ValueId x = affine_norm(s, tokens(s, 256));
       const ValueId placed =
           s.add(op::Binary{op::Binary::kAdd}, {x, s.constant({1, 1, kTokens, 256})});
       s.show(linear(s, linear(s, placed, 64), 256, 1, 1, {}, x));
     },
     {"f32", "layer_norm_lines_kernel", "f16", "f16"}},
    {"activated_norm",
     [](Sketch& s) {
       s.show(linear(s, s.add(Unary{Unary::kSilu}, {affine_norm(s, tokens(s, 128))}), 64));
     },
     {"f32", "layer_norm_lines_kernel", "f16"}},
    {"activated_and_quantized_norm",
     [](Sketch& s) {
       const ValueId x = s.add(Unary{Unary::kSilu}, {affine_norm(s, s.input({3, 50, 64}))});
       const ValueId placed = s.add(op::Binary{op::Binary::kAdd}, {x, s.constant({1, 50, 64})});
       s.show(op::Quantize{},
              {s.add(op::Reshape{{kTokens, 64}}, {placed}), s.constant({1, 64}, 0.01F, 0.02F),
               s.graph.add_constant(make_tensor<std::uint8_t>({1, 1}, {100}))});
     },
     {"layer_norm_lines_kernel"}},
    {"quantization_of_ties_and_extremes",
     [](Sketch& s) {
       const ValueId x = s.input({600});
       const std::span<float> values = s.inputs.back().values<float>();
       for (int i = 0; i < 600; ++i) values[i] = 3.5F * static_cast<float>(i - 300);
       std::ranges::copy(std::array{INFINITY, -INFINITY, NAN, 3e38F, -1e-30F}, values.begin());
       s.show(op::Quantize{},
              {x, s.constant({1}, 7, 7), s.graph.add_constant(make_tensor<std::int8_t>({1}, {3}))});
     },
     {"elements_kernel"},
     1e-9},
    {"quantized_norm",
     [](Sketch& s) {
       const ValueId x = s.add(op::Reshape{{kTokens, 96}}, {affine_norm(s, s.input({3, 50, 96}))});
       s.show(op::Quantize{}, {x, s.constant({1, 96}, 0.01F, 0.02F),
                               s.graph.add_constant(make_tensor<std::int8_t>({1, 1}, {-5}))});
     },
     {"layer_norm_lines_kernel"}},
    {"norm_of_rows_too_long_for_registers",
     [](Sketch& s) { s.show(affine_norm(s, s.input({2, 9001}))); },
     {"layer_norm_lines_kernel"}},
    {"patches_of_14", [](Sketch& s) { embed_patches(s, 14); }, {"elements_kernel", "f16"}},
    {"patches_of_32", [](Sketch& s) { embed_patches(s, 32); }, {"elements_kernel", "f16"}},
};

std::string describe(const Step& step) {
  if (std::holds_alternative<MlpStep>(step.work)) return "mlp";
  const auto* conv = std::get_if<ConvStep>(&step.work);
  if (conv == nullptr) return std::get<GeneratedKernel>(step.work).source.entry;
  const ConvProblem& problem = conv->problem;
  return fmt::format("{}{}{}{}{}", name_of(problem.input.dtype),
                     problem.input.pixel_stride % 8 == 0 ? "" : " unaligned",
                     problem.conv.window == op::Window{} ? "" : " windowed",
                     problem.has_scaled_filters ? " scaled" : "",
                     problem.norm_epsilon ? " normalized" : "");
}

class LinearLayers : public testing::TestWithParam<Case> {};

TEST_P(LinearLayers, ArePlannedAsFewFastStepsThatMeanTheSame) {
  Sketch s;
  GetParam().draw(s);
  const NetworkPlan plan =
      plan_network(s.graph, {.device = card_named("h100"), .images = GetParam().images});
  std::vector<std::string> steps;
  std::vector<KernelSource> sources;
  for (const Step& step : plan.steps) {
    steps.push_back(describe(step));
    if (const auto* kernel = std::get_if<GeneratedKernel>(&step.work))
      sources.push_back(kernel->source);
    if (const auto* joined = std::get_if<MlpStep>(&step.work)) {
      const Launch launch =
          mlp_launch(joined->problem, card_named("h100"), {}, ConvOrder::kForwards);
      const std::string log = compile_kernel(launch.kernel, 90).log;
      EXPECT_THAT(log, testing::HasSubstr(" 0 bytes spill stores"));
      EXPECT_THAT(log, testing::Not(testing::HasSubstr("Performance Loss")));
    }
  }
  EXPECT_EQ(steps, GetParam().steps);
  EXPECT_EQ(compile_kernels(sources, 75).size(), sources.size());
  EXPECT_LT(test::relative_error(reference::run(plan.graph, s.inputs).back(),
                                 reference::run(s.graph, s.inputs).back()),
            1e-6);
}

class LinearLayersOnAGpu : public test::GpuTest, public testing::WithParamInterface<Case> {};

TEST_P(LinearLayersOnAGpu, MatchTheReferenceWithoutOverflowing) {
  Sketch s;
  GetParam().draw(s);
  const auto batch_of = [](const Tensor& one) {
    const Tensor row = one.reshaped({1, one.size()});
    return reference::evaluate(op::Expand{{GetParam().images, one.size()}}, {&row, 1}).front();
  };
  std::vector<Tensor> expected = reference::run(s.graph, s.inputs);
  std::vector<Tensor> outputs;
  for (Tensor& input : s.inputs) input = batch_of(input);
  for (Tensor& one : expected) {
    one = batch_of(one);
    outputs.emplace_back(one.dtype(), one.shape());
  }
  const test::Warnings warnings;
  make_backend({.device = "cuda"})
      ->compile_batch(s.graph, GetParam().images)
      ->run(s.inputs, outputs);
  EXPECT_THAT(warnings.all(), testing::IsEmpty());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_LT(test::relative_error(outputs[i], expected[i]), GetParam().tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, LinearLayers, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cases, LinearLayersOnAGpu, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace besra::cuda
