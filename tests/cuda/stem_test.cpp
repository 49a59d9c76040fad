#include "backends/cuda/driver/cards.hpp"
#include "cuda/chains.hpp"
#include "support/gpu.hpp"

namespace besra::cuda {
namespace {

using test::ChainCase;
using test::ChainSketch;

constexpr op::Unary kSwish{op::Unary::kSilu};
constexpr double kIntegerStemTolerance = 1e-2;
/// The input's rounding to FP16 tips some INT8 steps, and each layer spreads them, chain or none.
constexpr double kThreeIntegerMapsTolerance = 3e-2;

ValueId planes(ChainSketch& s, int64_t height, int64_t width, int64_t channels = 3) {
  return s.add(op::Transpose{{0, 2, 3, 1}}, {s.input({1, channels, height, width})});
}

op::Window square_window(int size, int stride, int before, int after) {
  return {{size, size}, {stride, stride}, {1, 1}, {before, before}, {after, after}};
}

ValueId max_pool(ChainSketch& s, ValueId x, const op::Window& window = square_window(3, 2, 1, 1)) {
  return s.add(op::Pool{op::Pool::kMax, window}, {x});
}

ValueId padded_layer(ChainSketch& s, ValueId x, int64_t filters, const op::Window& window,
                     op::Unary activation, float bound = 0.3F) {
  const Shape shape{filters, s.graph.shape(x).back(), window.size[0], window.size[1]};
  return s.add(op::Conv{window, 1, activation},
               {x, s.constant(shape, -bound, bound), s.constant({filters})});
}

/// Calibration gives a pool the scale of its input.
ValueId integer_pool(ChainSketch& s, ValueId x) {
  const ValueId scale = s.graph.add_constant(make_tensor<float>({1, 1, 1, 1}, {0.03F}));
  const ValueId zero = s.graph.add_constant(make_tensor<std::int8_t>({1, 1, 1, 1}, {0}));
  return s.add(op::Dequantize{},
               {s.add(op::Quantize{}, {max_pool(s, x), scale, zero}), scale, zero});
}

/// ChainSketch::end() would become a part of the pool's kernel.
void end_pool(ChainSketch& s, ValueId x) { s.end(s.layer(x, {16, 5})); }

void yolo_stem(ChainSketch& s, ValueId x, int64_t width) {
  const ValueId second =
      s.layer(s.layer(x, {width, 3, 2, 1, kSwish}), {2 * width, 3, 2, 1, kSwish});
  s.end(s.layer(second, {.filters = 2 * width, .activation = kSwish}));
}

/// Those that end in a pool that both families take.
const ChainCase kPooledStems[] = {
    {"resnet_from_pixels",
     [](ChainSketch& s) { end_pool(s, max_pool(s, s.layer(s.map(37, 133, 3), {64, 7, 2}))); }},
    {"int8_resnet",
     [](ChainSketch& s) {
       s.is_quantized = true;
       end_pool(s, integer_pool(s, s.layer(planes(s, 30, 66), {64, 7, 2})));
     },
     3, 3, kIntegerStemTolerance},
    {"uneven_padding",
     [](ChainSketch& s) {
       const ValueId first =
           padded_layer(s, planes(s, 28, 128, 4), 40, square_window(7, 2, 2, 3), {});
       end_pool(s, max_pool(s, first, square_window(3, 2, 0, 1)));
     },
     3},
    {"shufflenet_without_padding",
     [](ChainSketch& s) {
       const ValueId first = padded_layer(s, planes(s, 31, 67, 1), 24, square_window(3, 2, 0, 0),
                                          {op::Unary::kLeakyRelu, 0.1F});
       end_pool(s, max_pool(s, first, square_window(3, 2, 0, 0)));
     },
     3},
};

const ChainCase kOtherStems[] = {
    {"yolo", [](ChainSketch& s) { yolo_stem(s, planes(s, 52, 84), 16); }, 4},
    {"wide_yolo_from_pixels", [](ChainSketch& s) { yolo_stem(s, s.map(45, 70, 3), 32); }, 3},
    {"odd_filters",
     [](ChainSketch& s) { s.end(s.layer(s.layer(planes(s, 20, 26), {15, 3, 2}), {32, 3, 2})); }, 3},
    {"int8_wide_yolo",
     [](ChainSketch& s) { s.is_quantized = true, yolo_stem(s, planes(s, 33, 41), 40); }, 4, 2,
     kThreeIntegerMapsTolerance},
    {"yolov5_with_every_map_stored",
     [](ChainSketch& s) {
       const ValueId first =
           padded_layer(s, planes(s, 48, 88), 24, square_window(6, 2, 2, 2), kSwish);
       const ValueId second = s.layer(first, {40, 3, 2});
       s.end(s.layer(second, {20}));
       s.end(second);
       s.end(first);
     },
     4},
    {"darknet",
     [](ChainSketch& s) {
       const ValueId first =
           s.layer(planes(s, 26, 38), {16, 3, 1, 1, {op::Unary::kLeakyRelu, 0.1F}});
       end_pool(s, max_pool(s, first, square_window(2, 2, 0, 0)));
     },
     3},
    {"stored_and_pooled_in_place",
     [](ChainSketch& s) {
       const ValueId first = s.layer(planes(s, 40, 44), {32, 3, 2});
       end_pool(s, max_pool(s, first, square_window(2, 1, 0, 1)));
       s.end(first);
     },
     3},
    {"pool_and_1x1",
     [](ChainSketch& s) {
       const ValueId pooled = max_pool(s, s.layer(s.map(29, 42, 2), {48, 5, 2, 1, kSwish}));
       s.end(s.layer(pooled, {64}));
       end_pool(s, pooled);
     },
     3},
    {"unstrided_with_tiny_filters",
     [](ChainSketch& s) {
       const ValueId first = padded_layer(s, planes(s, 19, 23, 1), 8, square_window(5, 1, 2, 2),
                                          {op::Unary::kSigmoid}, 1e-6F);
       s.end(s.layer(first, {12, 3}));
     },
     3},
    {"patches",
     [](ChainSketch& s) {
       s.end(padded_layer(s, planes(s, 36, 52), 96, square_window(4, 4, 0, 0), {}));
     }},
};

class Stems : public testing::TestWithParam<ChainCase> {};
class PooledStems : public testing::TestWithParam<ChainCase> {};
class StemsOnAGpu : public test::GpuTest, public testing::WithParamInterface<ChainCase> {};
class PooledStemsOnAGpu : public test::GpuTest, public testing::WithParamInterface<ChainCase> {};

TEST_P(Stems, Compile) {
  for (const char* card : {"t4", "h100"}) {
    test::expect_chain_compiles(GetParam(), ConvTactic::kStem, card_named(card));
  }
}

TEST_P(PooledStems, Compile) {
  test::expect_chain_compiles(GetParam(), ConvTactic::kStemPool, card_named("h100"));
}

TEST_P(StemsOnAGpu, MatchTheReference) { test::expect_chain_agrees(GetParam(), ConvTactic::kStem); }

TEST_P(PooledStemsOnAGpu, MatchTheReference) {
  test::expect_chain_agrees(GetParam(), ConvTactic::kStemPool);
}

const auto kAlsoInTiles = std::span(kPooledStems).subspan(1, 2);
const testing::PrintToStringParamName kStemName;
INSTANTIATE_TEST_SUITE_P(Pooled, Stems, testing::ValuesIn(kAlsoInTiles.begin(), kAlsoInTiles.end()),
                         kStemName);
INSTANTIATE_TEST_SUITE_P(Other, Stems, testing::ValuesIn(kOtherStems), kStemName);
INSTANTIATE_TEST_SUITE_P(Pooled, StemsOnAGpu,
                         testing::ValuesIn(kAlsoInTiles.begin(), kAlsoInTiles.end()), kStemName);
INSTANTIATE_TEST_SUITE_P(Other, StemsOnAGpu, testing::ValuesIn(kOtherStems), kStemName);
INSTANTIATE_TEST_SUITE_P(Cases, PooledStems, testing::ValuesIn(kPooledStems), kStemName);
INSTANTIATE_TEST_SUITE_P(Cases, PooledStemsOnAGpu, testing::ValuesIn(kPooledStems), kStemName);

}  // namespace
}  // namespace besra::cuda
