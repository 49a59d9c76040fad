// Tables, ranges, rounding, and the passes that back ends fuse with.
#include <random>

#include "lower/lower.hpp"
#include "network/builder.hpp"
#include "passes/passes.hpp"
#include "passes/quantization.hpp"
#include "quantize/insert.hpp"
#include "quantize/ranges.hpp"
#include "quantize/zero_points.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra::quantize {
namespace {

using test::all_close;
using test::random_tensor;
using testing::ElementsAre;
using testing::FloatNear;

TEST(Table, ReadsTensorRtsCache) {
  for (const char* text : {"TRT-8601-EntropyCalibration2\nimages: 3c010a14\n(Unnamed Layer* 4) "
                           "[a:b]_output: 4000890a\nz: 0\n",
                           "\r\ntrt-8XXX-MinMaxCalibration \r\n\r\n images:3C010A14 \r\n(Unnamed "
                           "Layer* 4) [a:b]_output: 4000890a\r\nz: 0"}) {
    const Table table = parse_table(text);
    EXPECT_EQ(table.scales.size(), 3);
    EXPECT_THAT(table.scales.at("images"), ElementsAre(FloatNear(0.00787594F, 1e-8F)));
    EXPECT_THAT(table.scales.at("(Unnamed Layer* 4) [a:b]_output"),
                ElementsAre(FloatNear(2.008364F, 1e-6F)));
    EXPECT_FALSE(table.is_own());
  }
}

TEST(Table, KeepsChannelsAndFloatLayersInTensorRtsFormat) {
  const Table table{{{"conv#1", {0.5F, 2}}, {"sum", {0.25F}}}, {"head"}, {{"conv#1", {-0.5F, 0}}}};
  const std::string text = format_table(table, CalibrationMethod::kMinMax);
  EXPECT_EQ(text,
            "TRT-8601-MinMaxCalibration\nhead#float: 3f800000\nconv#1: 40000000\n"
            "conv#1#0: 3f000000\nconv#1#1: 40000000\nsum: 3e800000\n"
            "conv#1#drift0: bf000000\nconv#1#drift1: 00000000\n");
  EXPECT_EQ(parse_table(text).drifts, table.drifts);
  EXPECT_EQ(parse_table(text).scales, table.scales);
  EXPECT_EQ(parse_table(text).float_layers, table.float_layers);
}

TEST(Table, KeepsAZeroPointAndGivesTensorRtTheSameRange) {
  const Table table{.scales = {{"a", {1, 0.5F}}}, .zeros = {{"a", -127}}};
  const std::string text = format_table(table, CalibrationMethod::kMinMax);
  EXPECT_THAT(text, testing::HasSubstr("\na: 40000000\na#zero: c2fe0000\n"));
  EXPECT_EQ(parse_table(text).zeros, table.zeros);
  EXPECT_EQ(parse_table(text).scales, table.scales);
}

TEST(Table, NamesTheLineThatIsWrong) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "is empty"},
           {"a: 3c010a14", "line 1: a calibration table starts with TRT"},
           {"TRT-1-X\n\na 3c", "line 3: needs 'NAME: SCALE'"},
           {"TRT-1-X\na: 0.5", "line 2: a scale is up to 8 hexadecimal digits"},
           {"TRT-1-X\na: 13c010a14", "line 2: a scale is up to 8 hexadecimal digits"},
           {"TRT-1-X\na: 7fc00000", "line 2: the scale of 'a' is nan"},
           {"TRT-1-X\na: bf800000", "line 2: the scale of 'a' is -1"},
           {"TRT-1-X\na#zero: 43000000", "line 2: the zero point of 'a' is 128"},
           {"TRT-1-X\na: 1\na: 2", "line 3: 'a' is there twice"},
           {"TRT-1-X\na: 1\na#1: 2", "line 3: channel 0 of 'a' is missing"}}) {
    const std::string& given = text;
    EXPECT_THAT([&] { parse_table(given); }, test::fails_with(message));
  }
}

TEST(Ranges, OnlyMinMaxFollowsAnOutlier) {
  std::minstd_rand random(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(3000000);
  for (float& value : values) value = normal(random);
  values[7] = -40;
  RangeFinder finder(1);
  finder.find_peaks(values);
  finder.count(values);
  const auto range = [&](CalibrationMethod method) { return 127 * finder.scales(method)[0]; };
  EXPECT_FLOAT_EQ(range(CalibrationMethod::kMinMax), 40);
  EXPECT_NEAR(range(CalibrationMethod::kPercentile), 5, 0.4);
  EXPECT_NEAR(range(CalibrationMethod::kEntropy), 4.5, 1.5);
}

TEST(Ranges, AQuietChannelGetsFinerStepsAndRoomToSpare) {
  RangeFinder finder(3);
  finder.find_peaks(std::vector<float>{-127, 1, 0});
  const std::vector<float> scales = finder.scales(CalibrationMethod::kMinMax);
  EXPECT_FLOAT_EQ(scales[0], 1);
  EXPECT_LT(scales[1], 0.1);
  EXPECT_GT(127 * scales[1], 2);
  EXPECT_GT(scales[2], 0);
  finder.find_peaks(std::vector<float>{0, NAN, 0});
  EXPECT_THROW(finder.scales(CalibrationMethod::kMinMax), Error);
}

TEST(ZeroPoints, AreSharedByWhatOneLayerReadsAndStayZeroUnderPadding) {
  Targets targets;
  targets.layers = {{.channels = {{"relu"}}},
                    {.channels = {{"silu"}, {"beside"}}},
                    {.channels = {{"linear"}}},
                    {.channels = {{"padded"}}, .is_padded = true},
                    {.channels = {{"padded"}, {"joined"}}}};
  const NegativeRanges negative_ranges{{"relu", {0}},     {"silu", {5}},   {"beside", {0}},
                                       {"linear", {100}}, {"padded", {0}}, {"joined", {0}}};
  Table table;
  for (const auto& [name, lows] : negative_ranges) table.scales[name] = {1};
  choose_zero_points(targets, negative_ranges, table);
  EXPECT_EQ(table.zeros,
            (std::map<std::string, int>{{"relu", -127}, {"silu", -112}, {"beside", -112}}));
  for (const auto& [name, lows] : negative_ranges) {
    const auto zero = static_cast<float>(table.zero_of(name));
    EXPECT_FLOAT_EQ((127 - zero) * table.scales[name][0], 127) << name;
    EXPECT_GE((128 + zero) * table.scales[name][0], lows[0]) << name;
  }
}

TEST(Drifts, AreTheMeanErrorsOfRoundingWithoutClipping) {
  DriftFinder finder({2, 1}, 0);
  finder.add(std::vector<float>{-0.5F, 0.25F, -0.5F, 1.75F});
  finder.add(std::vector<float>{1.5F, 1000});
  EXPECT_THAT(finder.drifts(), ElementsAre(0.5F, 0));
}

TEST(Drifts, ComeOffTheBiasesOfTheirOwnGroup) {
  NetworkBuilder b;
  const std::string x = b.add("Relu", {b.input({"x", DType::kF32, {1, 16, 3, 3}})});
  const std::string ones = b.weight(make_tensor<float>({2, 8, 3, 3}, std::vector<float>(144, 1)));
  b.output(b.add("Conv", {x, ones}, {{"group", int64_t{2}}}), {"y"});
  const Network network = std::move(b).finish();
  std::vector<float> numbers(144, 0.25F);
  std::fill(numbers.begin() + 72, numbers.end(), 0.875F);
  const Tensor input = make_tensor<float>({1, 16, 3, 3}, numbers);
  const Targets targets = find_targets(network, lower(network, {&input.shape(), 1}).graph);
  ASSERT_EQ(targets.layers.size(), 1);

  const auto sums = [&](const Table& table) {
    const Target* conv = targets.layers.data();
    const Network quantised = with_quantization(network, targets, {conv}, table);
    return to_vector<float>(
        reference::run(lower(quantised, {&input.shape(), 1}).graph, {&input, 1})[0]);
  };
  Table table{{{x, std::vector<float>(16, 1)}}};
  EXPECT_THAT(sums(table), ElementsAre(0, FloatNear(72, 1e-3F)));
  table.drifts[x].assign(8, -0.25F);
  table.drifts[x].resize(16, 0.125F);
  EXPECT_THAT(sums(table), ElementsAre(FloatNear(18, 1e-3F), FloatNear(63, 1e-3F)));
}

TEST(Means, TakeTheWeightsErrorsOffTheBiases) {
  NetworkBuilder b;
  const std::string x = b.add("Relu", {b.input({"x", DType::kF32, {1, 8, 2, 1}})});
  b.output(b.add("Conv", {x, b.weight(random_tensor({4, 8, 1, 1}, 1))}), {"y"});
  const Network network = std::move(b).finish();
  const std::vector<float> means{90, 3, 50, 0, 7, 120, 1, 33};
  std::vector<float> numbers;
  for (const float mean : means) numbers.insert(numbers.end(), 2, mean);
  const Tensor input = make_tensor<float>({1, 8, 2, 1}, numbers);
  const Graph exact = lower(network, {&input.shape(), 1}).graph;
  const Targets targets = find_targets(network, exact);

  const auto error = [&](const Table& table) {
    const Network quantised = with_quantization(network, targets, {&targets.layers.at(0)}, table);
    return test::relative_error(
        reference::run(lower(quantised, {&input.shape(), 1}).graph, {&input, 1})[0],
        reference::run(exact, {&input, 1})[0]);
  };
  Table table{{{x, std::vector<float>(8, 1)}}};
  EXPECT_GT(error(table), 1e-3);
  table.means[x] = means;
  EXPECT_LT(error(parse_table(format_table(table, CalibrationMethod::kMinMax))), 1e-6);
}

TEST(Weights, RoundingErrorsCancel) {
  const std::vector<float> steps = to_vector<float>(random_tensor({900}, 3, -127, 127));
  const std::vector<std::int8_t> rounded = round_filter(steps, 9);
  double excess = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    EXPECT_LT(std::abs(rounded[i] - steps[i]), 1);
    excess += rounded[i] - steps[i];
  }
  EXPECT_LE(std::abs(excess), 0.501);
}

/// A block with each step that stays in integers, and a head that joins boxes in pixels with
/// scores.
Network small_detector() {
  NetworkBuilder b;
  unsigned seed = 0;
  const auto conv = [&](const std::string& x, int64_t in, int64_t out, int64_t size,
                        int64_t groups = 1) {
    const int64_t fan_in = in / groups * size * size;
    const float bound = 2 / std::sqrt(static_cast<float>(fan_in));
    const Tensor weights = random_tensor({out, in / groups, size, size}, ++seed, -bound, bound);
    return b.add("Conv", {x, b.weight(weights), b.weight(random_tensor({out}, ++seed))},
                 {{"pads", std::vector<int64_t>(4, size / 2)}, {"group", groups}});
  };
  const auto silu = [&](const std::string& x) { return b.add("Mul", {x, b.add("Sigmoid", {x})}); };
  const auto part = [&](const std::string& x, int64_t first, int64_t end) {
    return b.add("Slice", {x, b.ints({first}), b.ints({end}), b.ints({1})});
  };
  const std::string stem = silu(conv(b.input({"x", DType::kF32, {1, 3, 8, 8}}), 3, 16, 3));
  const std::string half = part(stem, 8, 16);
  const std::string sum = b.add("Add", {half, silu(conv(half, 8, 8, 3, 8))});
  const std::string pooled =
      b.add("MaxPool", {sum}, {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 1)}});
  const std::string mixed =
      conv(b.add("Concat", {stem, sum, pooled}, {{"axis", int64_t{1}}}), 32, 16, 1, 2);
  const std::string normed = b.add("Mul", {mixed, b.weight(random_tensor({1, 16, 1, 1}, 99))});
  const std::string head = b.add("Sigmoid", {conv(silu(normed), 16, 6, 1)});
  b.output(b.add("Concat", {b.add("Mul", {part(head, 0, 4), b.scalar(640)}), part(head, 4, 6)},
                 {{"axis", int64_t{1}}}),
           {"y"});
  return std::move(b).finish();
}

class Quantised : public testing::Test {
 protected:
  Quantised() {
    const Network network = small_detector();
    const Graph graph = lower(network, {&x_.shape(), 1}).graph;
    const Targets targets = find_targets(network, graph);
    Table table;
    for (const auto& [name, stored] : targets.stored) {
      table.scales[name] = to_vector<float>(random_tensor({stored.channels}, 5, 0.03F, 0.04F));
    }
    std::vector<const Target*> all;
    all.reserve(targets.layers.size());
    for (const Target& conv : targets.layers) all.push_back(&conv);
    exact_ = run(graph);
    graph_ =
        optimize(lower(with_quantization(network, targets, all, table), {&x_.shape(), 1}).graph);
  }

  Tensor run(const Graph& graph) const { return reference::run(graph, {&x_, 1})[0]; }

  static std::vector<std::string> convolutions(const Graph& graph) {
    std::vector<std::string> forms;
    for (const Node& node : graph.nodes()) {
      if (node.as<op::Quantize>() || node.as<op::Dequantize>())
        forms.emplace_back(name_of(node.op));
      if (node.as<op::Conv>() == nullptr) continue;
      forms.push_back(fmt::format("{} to {}", name_of(graph.type(node.inputs[0]).dtype),
                                  name_of(graph.type(node.output()).dtype)));
    }
    return forms;
  }

  const Tensor x_ = random_tensor({1, 3, 8, 8}, 42);
  Tensor exact_;
  Graph graph_;
};

TEST_F(Quantised, ScoresDoNotShareAScaleWithBoxes) {
  const std::vector<float> expected = to_vector<float>(exact_);
  const std::vector<float> actual = to_vector<float>(run(graph_));
  EXPECT_NE(actual, expected);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], i < std::size_t{4} * 64 ? 0.02 * 640 : 0.02) << i;
  }
}

TEST_F(Quantised, FusesIntoIntegersFromTheStemToTheHead) {
  const auto all = [](const op::Conv&, auto) { return true; };
  const Graph as_unsigned = fuse_quantization(graph_, {DType::kU8, all});
  EXPECT_THAT(convolutions(as_unsigned),
              ElementsAre("f32 to u8", "u8 to u8", "u8 to u8", "u8 to f32"));
  EXPECT_TRUE(all_close(run(as_unsigned), run(graph_), 1e-3, 1e-4));
  EXPECT_TRUE(
      all_close(run(fuse_quantization(graph_, {DType::kI8, all})), run(graph_), 1e-3, 1e-4));
}

TEST_F(Quantised, WhatABackEndRefusesStaysInFloat) {
  const Graph fused = fuse_quantization(
      graph_, {DType::kI8, [](const op::Conv& conv, auto) { return conv.groups != 2; }});
  EXPECT_THAT(convolutions(fused), ElementsAre("f32 to i8", "i8 to i8", "Dequantize", "f32 to f32",
                                               "Quantize", "i8 to f32"));
  EXPECT_TRUE(all_close(run(fused), run(graph_), 1e-3, 1e-4));
}

/// A ResNet's block with a projection shortcut and its batch norm, and a global mean.
class SummedMaps : public Quantised {
 protected:
  SummedMaps() {
    NetworkBuilder b;
    unsigned seed = 0;
    const auto conv = [&](const std::string& x, int64_t in, int64_t out) {
      return b.add("Conv", {x, b.weight(random_tensor({out, in, 1, 1}, ++seed, -0.4F, 0.4F))});
    };
    const std::string stem = b.add("Relu", {conv(b.input({"x", DType::kF32, x_.shape()}), 3, 8)});
    const std::string branch = conv(b.add("Relu", {conv(stem, 8, 8)}), 8, 16);
    shortcut_ = b.add("Mul", {conv(stem, 8, 16), b.weight(random_tensor({1, 16, 1, 1}, 9))});
    last_ = b.add("Relu", {b.add("Add", {branch, shortcut_})});
    b.output(b.add("GlobalAveragePool", {last_}), {"y"});
    network_ = std::move(b).finish();
    graph_ = lower(network_, {&x_.shape(), 1}).graph;
    targets_ = find_targets(network_, graph_);
    for (const auto& [name, stored] : targets_.stored) {
      table_.scales[name].assign(stored.channels, 0.01F);
    }
  }

  Graph fused() const {
    Chosen all;
    for (const Target& conv : targets_.layers) all.push_back(&conv);
    const Network rounded = with_quantization(network_, targets_, all, table_);
    return fuse_quantization(optimize(lower(rounded, {&x_.shape(), 1}).graph),
                             {DType::kI8, [](const op::Conv&, auto) { return true; }});
  }

  std::string shortcut_, last_;
  Network network_;
  Targets targets_;
  Table table_;
};

TEST_F(SummedMaps, AreStoredInEightBits) {
  EXPECT_TRUE(targets_.stored.at(shortcut_).is_summed);
  EXPECT_TRUE(targets_.stored.at(last_).is_summed);
  EXPECT_THAT(convolutions(fused()),
              ElementsAre("f32 to i8", "i8 to i8", "i8 to i8", "i8 to i8", "Dequantize"));
  EXPECT_LT(test::relative_error(run(fused()), run(graph_)), 0.01);
}

TEST_F(SummedMaps, StayInFloatWithATableThatLacksThem) {
  table_.scales.erase(shortcut_);
  table_.scales.erase(last_);
  EXPECT_THAT(convolutions(fused()),
              testing::UnorderedElementsAre("f32 to i8", "i8 to i8", "i8 to f32", "i8 to f32"));
}

TEST(Fusion, LeavesWeightsThatAreNotEightBitAlone) {
  Graph graph;
  const ValueId x =
      graph.add(op::Dequantize{}, {graph.add_input("x", {DType::kI8, {1, 2, 2, 16}}),
                                   graph.add_constant(make_tensor<float>({1, 1, 1, 1}, {0.1F})),
                                   graph.add_constant(Tensor(DType::kI8, {1, 1, 1, 1}))});
  graph.set_outputs({graph.add(op::Conv{}, {x, graph.add_constant(random_tensor({4, 16, 1, 1}, 1)),
                                            graph.add_constant(random_tensor({4}, 2))})});
  const Graph fused =
      fuse_quantization(graph, {DType::kI8, [](const op::Conv&, auto) { return true; }});
  EXPECT_EQ(to_string(fused), to_string(graph));
}

}  // namespace
}  // namespace besra::quantize
