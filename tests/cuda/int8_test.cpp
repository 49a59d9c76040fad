#include "backends/cuda/plan/network_plan.hpp"
#include "backends/registry/registry.hpp"
#include "cuda/samples.hpp"
#include "reference/reference.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

/// Layers with 8 bits between them.
class QuantizedSketch : public test::Sketch {
 public:
  explicit QuantizedSketch(int zero, bool is_neck = false) : zero_(zero) {
    is_neck ? draw_neck() : draw_backbone();
  }

 private:
  /// A bottleneck, a pool chain, a strided pool and an upsampling.
  void draw_backbone() {
    const ValueId first = rounded(integer_conv(rounded(input({1, 10, 12, 16}, -3, 3)), 64, 3));
    const ValueId half = channels(first, 32, 32);
    const ValueId second = rounded(integer_conv(half, 32, 3, half));
    const op::Pool wide{op::Pool::kMax, {{5, 5}, {1, 1}, {1, 1}, {2, 2}, {2, 2}}};
    const ValueId pooled = add(wide, {second});
    const ValueId joined = add(op::Concat{3}, {first, second, pooled, add(wide, {pooled})});
    const ValueId third = rounded(integer_conv(joined, 32, 1));
    const ValueId small = add(op::Pool{op::Pool::kMax, {{2, 2}, {2, 2}}}, {third});
    show(integer_conv(add(op::Upsample{}, {small}), 24, 1));
  }

  /// Two siblings that read an upsampled map and a fine one. Each has a scale of its own.
  void draw_neck() {
    const ValueId coarse = rounded(integer_conv(rounded(input({1, 4, 5, 16}, -3, 3)), 32, 1));
    const ValueId fine = rounded(integer_conv(rounded(input({1, 8, 10, 16}, -3, 3)), 48, 1));
    const ValueId joined = add(op::Concat{3}, {add(op::Upsample{}, {coarse}), fine});
    const ValueId first = rounded(integer_conv(joined, 16, 1), 0.04F);
    const ValueId second = rounded(integer_conv(joined, 32, 1), 0.07F);
    show(integer_conv(first, 32, 1, second));
  }

  ValueId rounded(ValueId x, float step = 0.05F) {
    const ValueId scale = graph.add_constant(make_tensor<float>({1, 1, 1, 1}, {step}));
    const ValueId zero = graph.add_constant(
        make_tensor<std::int8_t>({1, 1, 1, 1}, {static_cast<std::int8_t>(zero_)}));
    return add(op::Dequantize{}, {add(op::Quantize{}, {x, scale, zero}), scale, zero});
  }

  /// Its weights are multiples of a step.
  ValueId integer_conv(ValueId x, int64_t filters, int size, ValueId residual = kNoValue) {
    const ValueId result = conv(x, filters, size, 1, residual);
    const auto weights = graph.constant(graph.producer(result)->inputs[1]).values<float>();
    const float step = std::ranges::max(weights) / 100;
    for (float& weight : weights) weight = std::round(weight / step) * step;
    return result;
  }

  int zero_;
};

std::vector<DType> conv_inputs(const NetworkPlan& plan) {
  std::vector<DType> types;
  for (const Step& step : plan.steps) {
    const auto* conv = std::get_if<ConvStep>(&step.work);
    if (conv != nullptr) types.push_back(conv->problem.input.dtype);
  }
  return types;
}

TEST(PlanningInt8, MultipliesIntegersUnlessPaddingMeetsAZeroPoint) {
  const std::vector halves(4, DType::kF16);
  const Graph symmetric = QuantizedSketch(0).graph;
  EXPECT_EQ(conv_inputs(plan_network(symmetric, {})), std::vector(4, DType::kI8));
  EXPECT_EQ(conv_inputs(plan_network(symmetric, {.allows_integers = false})), halves);
  EXPECT_EQ(conv_inputs(plan_network(QuantizedSketch(-100).graph, {})),
            std::vector({DType::kF16, DType::kF16, DType::kI8, DType::kI8}));
}

using Int8 = test::GpuTest;

TEST_F(Int8, MergesSiblingsAndConvolvesBeforeUpsampling) {
  const QuantizedSketch sketch(-60, true);
  const NetworkPlan plan = plan_network(sketch.graph, {});
  EXPECT_EQ(conv_inputs(plan), std::vector(5, DType::kI8));
  EXPECT_EQ(std::ranges::count(plan.layout.places, std::array{2, 2}, &Place::upsampling), 1);
  const Tensor expected = reference::run(sketch.graph, sketch.inputs).front();
  const std::vector outputs{Tensor(DType::kF32, expected.shape())};
  make_backend({.device = "cuda"})->compile(sketch.graph)->run(sketch.inputs, outputs);
  // The partial sums are FP16, so a few values round the other way.
  EXPECT_LT(test::relative_error(outputs[0], expected), 1e-2);
}

TEST_F(Int8, MatchesTheReference) {
  // A value that lies half-way may round the other way, and in FP16 many do.
  for (const auto& [zero, tolerance] : {std::pair{0, 2e-3}, {-100, 2e-2}}) {
    const QuantizedSketch sketch(zero);
    const Tensor expected = reference::run(sketch.graph, sketch.inputs).front();
    const std::vector outputs{Tensor(DType::kF32, expected.shape())};
    make_backend({.device = "cuda"})->compile(sketch.graph)->run(sketch.inputs, outputs);
    EXPECT_LT(test::relative_error(outputs[0], expected), tolerance) << "zero point " << zero;
  }
}

}  // namespace
}  // namespace besra::cuda
