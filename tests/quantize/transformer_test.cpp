// Linear layers: which are quantised, how well, and what they fuse into.
#include "besra/detector.hpp"
#include "besra/engine.hpp"
#include "besra/log.hpp"
#include "core/text.hpp"
#include "formats/open.hpp"
#include "lower/lower.hpp"
#include "network/builder.hpp"
#include "passes/passes.hpp"
#include "passes/quantization.hpp"
#include "quantize/insert.hpp"
#include "quantize/noise.hpp"
#include "quantize/tie.hpp"
#include "quantize/zero_points.hpp"
#include "reference/reference.hpp"
#include "support/files.hpp"
#include "support/seeded_detr.hpp"
#include "support/tensors.hpp"

namespace besra::quantize {
namespace {

using test::random_tensor;
using test::relative_error;
using testing::ElementsAre;
using testing::HasSubstr;
using Ints = std::vector<int64_t>;

constexpr int64_t kTokens = 48;
constexpr int64_t kWidth = 64;

struct Design {
  bool quick_gelu = false;
  float outlier = 1;  ///< The layer norms' scale for one channel.
};

/// A ViT's block, a last layer norm and a box head.
class Vit : NetworkBuilder {
 public:
  explicit Vit(const Design& design) : design_(design) {}

  Network build() && {
    std::string x = add("Relu", {input({"x", DType::kF32, {1, kTokens, kWidth}})});
    const std::string normed = normalize(x);
    const auto heads = [&](const char* name, const Ints& order) {
      const std::string rows = linear(normed, name, kWidth, kWidth);
      return add("Transpose", {add("Reshape", {rows, ints({1, kTokens, 2, -1})})},
                 {{"perm", order}});
    };
    const std::string scores = add("MatMul", {heads("q", {0, 2, 1, 3}), heads("k", {0, 2, 3, 1})});
    const std::string shares = add("Softmax", {add("Mul", {scores, scalar(0.125F)})});
    std::string y = add("MatMul", {shares, heads("v", {0, 2, 1, 3})});
    y = add("Transpose", {y}, {{"perm", Ints{0, 2, 1, 3}}});
    y = linear(add("Reshape", {y, ints({1, kTokens, kWidth})}), "out", kWidth, kWidth);
    x = add("Add", {x, y});
    y = gelu(linear(normalize(x), "fc1", kWidth, 2 * kWidth));
    x = add("Add", {x, linear(y, "fc2", 2 * kWidth, kWidth)});
    y = add("Relu", {linear(normalize(x), "box1", kWidth, kWidth)});
    output(linear(y, "box2", kWidth, 4), {"boxes"});
    return std::move(*this).finish();
  }

 private:
  std::string linear(const std::string& x, const std::string& name, int64_t from, int64_t to) {
    set_scope(name);
    const float bound = std::sqrt(3.0F / static_cast<float>(from));
    const Tensor matrix = random_tensor({from, to}, ++seed_, -bound, bound);
    // Trained weights are small where their input is large.
    if (name != "out" && name != "fc2" && name != "box2") {
      for (float& value : matrix.values<float>().first(to)) value /= design_.outlier;
    }
    const std::string product = add("MatMul", {x, weight(matrix)});
    return add("Add", {product, weight(random_tensor({to}, ++seed_, -0.1F, 0.1F))});
  }

  std::string normalize(const std::string& x) {
    const Tensor scales = random_tensor({kWidth}, ++seed_, 0.8F, 1.2F);
    scales.values<float>()[0] = design_.outlier;
    return add("LayerNormalization",
               {x, weight(scales), weight(random_tensor({kWidth}, ++seed_, -0.1F, 0.1F))});
  }

  std::string gelu(const std::string& x) {
    if (design_.quick_gelu) {
      return add("Mul", {x, add("Sigmoid", {add("Mul", {x, scalar(1.702F)})})});
    }
    const std::string erf = add("Erf", {add("Div", {x, scalar(1.4142135F)})});
    return add("Mul", {add("Mul", {x, add("Add", {erf, scalar(1)})}), scalar(0.5F)});
  }

  Design design_;
  unsigned seed_ = 0;
};

/// A network with every target quantised, after a calibration on its one input.
struct Calibrated {
  Calibrated(const Network& network, Tensor input, bool smooths = true)
      : x(std::move(input)),
        exact(lower(network, {&x.shape(), 1}).graph),
        targets(find_targets(network, exact)) {
    Measured measured;
    for (const auto& [name, stored] : targets.stored) {
      Graph part = exact;
      part.set_outputs({stored.value});
      measured.emplace(name, stored.channels).first->second.find_peaks(run(part).values<float>());
    }
    if (smooths) smooth_linear_inputs(targets, measured);
    NegativeRanges lows;
    for (const auto& [name, finder] : measured) {
      table.scales[name] = finder.scales(CalibrationMethod::kMinMax);
      lows[name] = finder.negative_ranges();
    }
    choose_zero_points(targets, lows, table);
    rounded = quantized(network);
  }

  Graph quantized(const Network& network) const {
    Chosen all;
    for (const Target& layer : targets.layers) all.push_back(&layer);
    return optimize(lower(with_quantization(network, targets, all, table), {&x.shape(), 1}).graph);
  }
  Tensor run(const Graph& graph) const { return reference::run(graph, {&x, 1})[0]; }
  double error() const { return relative_error(run(rounded), run(exact)); }

  Tensor x;
  Graph exact;
  Targets targets;
  Table table;
  Graph rounded;
};

Calibrated calibrated_vit(const Design& design, bool smooths = true) {
  return {Vit(design).build(), random_tensor({1, kTokens, kWidth}, 77), smooths};
}

/// The nodes that are more than views.
std::vector<std::string> steps_of(const Graph& graph) {
  std::vector<std::string> steps;
  for (const Node& node : graph.nodes()) {
    if (node.as<op::Reshape>() != nullptr || node.as<op::Slice>() != nullptr) continue;
    std::string& step = steps.emplace_back(name_of(node.op));
    const auto* conv = node.as<op::Conv>();
    if (conv == nullptr) continue;
    step = fmt::format("{} to {} {}", name_of(graph.type(node.inputs[0]).dtype),
                       graph.shape(node.output()).back(), name_of(graph.type(node.output()).dtype));
    if (conv->activation != op::Unary{}) step += fmt::format(" {}", name_of(conv->activation));
    if (node.inputs.size() > 3)
      step += fmt::format(" + {}", name_of(graph.type(node.inputs[3]).dtype));
  }
  return steps;
}

Graph with_integer_kernels(const Graph& graph) {
  return fuse_quantization(graph, {DType::kI8, [](const op::Conv&, auto) { return true; }});
}

TEST(LinearLayers, AreTargetsButForTheHead) {
  std::vector<std::string> names;
  const Calibrated vit = calibrated_vit({});
  names.reserve(vit.targets.layers.size());
  for (const Target& layer : vit.targets.layers)
    names.push_back(layer.name.substr(0, layer.name.find('@')));
  EXPECT_THAT(names, testing::UnorderedElementsAre("q", "k", "v", "out", "fc1", "fc2"));
  EXPECT_EQ(vit.targets.stored.size(), 4);
  EXPECT_LT(vit.table.zero_of(vit.targets.layers.back().channels[0].stored), -64);  // After GELU.
  EXPECT_GT(vit.error(), 0);
  EXPECT_LT(vit.error(), 0.03);
}

TEST(LinearLayers, FuseIntoIntegerProductsAroundAFloatAttention) {
  for (const bool quick_gelu : {false, true}) {
    const Calibrated vit = calibrated_vit({.quick_gelu = quick_gelu});
    const Graph fused = with_integer_kernels(vit.rounded);
    EXPECT_THAT(
        steps_of(fused),
        ElementsAre("Relu", "LayerNorm", "Quantize", "i8 to 192 f32", "Attention", "Quantize",
                    "i8 to 64 f32 + f32", "LayerNorm", "Quantize",
                    quick_gelu ? "i8 to 128 i8 Silu" : "i8 to 128 i8 Gelu", "i8 to 64 f32 + f32",
                    "LayerNorm", "f32 to 64 f32 Relu", "f32 to 4 f32"));
    EXPECT_LT(relative_error(vit.run(fused), vit.run(vit.exact)), 0.03);
    EXPECT_LT(relative_error(vit.run(fused), vit.run(vit.rounded)), 0.003);
  }
}

TEST(LinearLayers, BearAnOutlierChannel) {
  const double plain = calibrated_vit({}).error();
  EXPECT_LT(calibrated_vit({.outlier = 100}).error(), 1.3 * plain);
  EXPECT_GT(calibrated_vit({.outlier = 100}, false).error(), 2 * plain);
}

TEST(LinearLayers, KeepAGemmsMeaningAndAResidualsPrecision) {
  NetworkBuilder b;
  const std::string x = b.add("Relu", {b.input({"x", DType::kF32, {6, 16}})});
  const std::string product =
      b.add("Gemm", {x, b.weight(random_tensor({16, 16}, 1)), b.weight(random_tensor({16}, 2))},
            {{"transB", int64_t{1}}, {"alpha", 0.01F}, {"beta", 2.0F}});
  b.output(
      b.add("LayerNormalization", {b.add("Add", {x, product}), b.weight(random_tensor({16}, 3))}),
      {"y"});
  const Network network = std::move(b).finish();
  Calibrated gemm(network, random_tensor({6, 16}, 4));
  ASSERT_EQ(gemm.targets.layers.size(), 1);
  // The product is small, so a rounded residual would show.
  EXPECT_LT(gemm.error(), 1e-4);
  EXPECT_THAT(steps_of(with_integer_kernels(gemm.rounded)),
              ElementsAre("Relu", "Quantize", "i8 to 16 f32 + f32", "LayerNorm"));

  // Steps so coarse that 0.25 rounds to 0, and a drift that says so.
  gemm.x = make_tensor<float>({6, 16}, std::vector<float>(96, 0.25F));
  gemm.table = {.scales = {{x, std::vector<float>(16, 1)}},
                .drifts = {{x, std::vector<float>(16, -0.25F)}}};
  gemm.rounded = gemm.quantized(network);
  EXPECT_LT(gemm.error(), 1e-5);
}

TEST(LinearLayers, ThatPlaceSamplesStayInFloat) {
  NetworkBuilder b;
  const std::string x = b.add("Relu", {b.input({"x", DType::kF32, {1, 16, 16}})});
  const auto project = [&](const char* name, const Ints& shape) {
    b.set_scope(name);
    const std::string rows = b.add("MatMul", {x, b.weight(random_tensor({16, 16}, 1))});
    return b.add("Reshape", {rows, b.ints(shape)});
  };
  const std::string values = project("values", {1, 16, 4, 4});
  b.output(b.add("GridSample", {values, project("offsets", {1, 16, 8, 2})}), {"y"});
  const Network network = std::move(b).finish();
  const Shape shape{1, 16, 16};
  const Targets targets = find_targets(network, lower(network, {&shape, 1}).graph);
  ASSERT_EQ(targets.layers.size(), 1);
  EXPECT_THAT(targets.layers[0].name, testing::StartsWith("values"));
}

// ONNX Runtime's quantiser has one scale for a value and one for a matrix, and rounds sums too.
TEST(LinearLayers, OfOtherToolsTakeTheSameKernels) {
  NetworkBuilder b;
  const auto rounded = [&](const std::string& x) {
    const std::string zero = b.weight(make_scalar<std::uint8_t>(120));
    const std::string q = b.add("QuantizeLinear", {x, b.scalar(0.05F), zero});
    return b.add("DequantizeLinear", {q, b.scalar(0.05F), zero});
  };
  const auto linear = [&](const std::string& x, unsigned seed) {
    const std::string matrix = b.weight(random_tensor({16, 16}, seed, -100, 100).to(DType::kI8));
    return rounded(b.add("MatMul", {x, b.add("DequantizeLinear", {matrix, b.scalar(0.0041237F)})}));
  };
  const std::string x = b.input({"x", DType::kF32, {2, 5, 16}});
  const std::string turned = b.add("Transpose", {rounded(x)}, {{"perm", Ints{1, 0, 2}}});
  b.output(linear(linear(rounded(turned), 1), 2), {"y"});
  const Tensor input = random_tensor({2, 5, 16}, 3);
  const Graph graph = lower(std::move(b).finish(), {&input.shape(), 1}).graph;
  const Graph fused = with_integer_kernels(optimize(graph));
  EXPECT_THAT(steps_of(fused),
              ElementsAre("Quantize", "Transpose", "i8 to 16 i8", "i8 to 16 i8", "Dequantize"));
  EXPECT_LT(
      relative_error(reference::run(fused, {&input, 1})[0], reference::run(graph, {&input, 1})[0]),
      1e-5);
}

class Int8Detr : public testing::Test {
 protected:
  Int8Detr() {
    set_log_callback([this](LogLevel, std::string_view message) { log_ += message; });
    test::write_seeded_detr(model_, test::kTinyDetr, 1);
  }
  ~Int8Detr() override { set_log_callback({}); }

  void build(const Calibration& calibration) const {
    write_engine(engine_, model_,
                 {.precision = Precision::kInt8, .preprocess = {.size = Size{96, 64}}},
                 {.calibration = calibration});
  }

  /// The mean distance from each corner of the float model's boxes to the nearest box's, in pixels.
  float box_drift(const Options& options) const {
    const Image image = read_image(pictures_[0]);
    const Detections expected =
        Detector(model_, {.preprocess = {.size = Size{96, 64}}}).detect(image, {.score = 0});
    const Detections actual = Detector(engine_, options).detect(image, {.score = 0});
    EXPECT_EQ(expected.size(), 5);
    float sum = 0;
    for (const Detection& a : expected) {
      float nearest = INFINITY;
      for (const Detection& b : actual)
        nearest = std::min(nearest, std::hypot(a.box.x1 - b.box.x1, a.box.y2 - b.box.y2));
      sum += nearest;
    }
    return sum / 5;
  }

  test::TempFolder folder_;
  const fs::path model_ = folder_ / "detr";
  const fs::path engine_ = folder_ / "detr.besra";
  const fs::path table_ = folder_ / "detr.table";
  const std::vector<fs::path> pictures_{test::source_folder() / "tests/exports/301x187.png",
                                        test::source_folder() / "tests/exports/187x301.png"};
  std::string log_;
};

TEST_F(Int8Detr, KeepsItsBoxesAndItsTableServesAgain) {
  build({pictures_, table_});
  EXPECT_THAT(log_, testing::ContainsRegex("[1-9][0-9] of [0-9]+ linear layers"));
  const float drift = box_drift({});
  EXPECT_GT(drift, 0);
  EXPECT_LT(drift, 1.5);
  build({.table = table_});
  EXPECT_EQ(box_drift({}), drift);
}

TEST_F(Int8Detr, KeepsItsBoxesOnAGpu) {
  const Compatibility gpu = check_compatibility(model_, {.device = "cuda"});
  if (!gpu.runs) GTEST_SKIP() << gpu.reason;
  build({pictures_});
  EXPECT_LT(box_drift({.device = "cuda"}), 1.5);
}

TEST_F(Int8Detr, ATableForConvolutionsAloneLeavesLinearLayersInFloat) {
  build({pictures_, table_});
  Table table = parse_table(read_text(table_));
  table.float_layers.clear();
  table.tie->weights = tie_to(open_model(model_, {}).model.network, {}, {}, false).weights;
  folder_.write("detr.table", format_table(table, table.tie->method));
  log_.clear();
  build({.table = table_});
  EXPECT_THAT(log_, HasSubstr("linear layers stay in float"));
  EXPECT_THAT(log_, testing::Not(HasSubstr("among them")));
  EXPECT_LT(box_drift({}), 1.5);
}

TEST(Tie, CoversLinearLayersOnlyForATableThatHasThem) {
  const auto digest = [](float outlier, bool with_linear_layers) {
    return tie_to(Vit({.outlier = outlier}).build(), {}, {}, with_linear_layers).weights;
  };
  EXPECT_NE(digest(1, true), digest(2, true));
  EXPECT_EQ(digest(1, false), digest(2, false));
}

}  // namespace
}  // namespace besra::quantize
