#include "backends/cuda/driver/cards.hpp"
#include "cuda/chains.hpp"
#include "support/gpu.hpp"

namespace besra::cuda {
namespace {

using test::ChainCase;
using test::ChainSketch;

constexpr op::Unary kSilu{op::Unary::kSilu};
constexpr double kInt8Tolerance = 1e-2;

/// The end of one ResNet bottleneck, and the start of the next.
void bottleneck(ChainSketch& s, int64_t width) {
  const ValueId narrow = s.layer(s.map(13, 18, width), {width, 3});
  const ValueId wide =
      s.layer(narrow, {.filters = 4 * width, .residual = s.map(13, 18, 4 * width)});
  s.end(s.layer(wide, {width}));
  s.end(wide);
}

void projection(ChainSketch& s, int stride) {
  const ValueId x = s.map(15, 17, 48);
  const ValueId shortcut = s.layer(x, {.filters = 192, .stride = stride, .activation = {}});
  const ValueId narrow = s.layer(s.map(15, 17, 32), {32, 3, stride});
  s.end(s.layer(s.layer(narrow, {.filters = 192, .residual = shortcut}), {64}));
}

/// The end of a YOLO's C2f block, or with `is_first`, of its C3.
void concatenation(ChainSketch& s, int64_t width, bool is_first) {
  const ValueId both = s.layer(s.map(11, 12, 32), {2 * width, 3});
  const ValueId inner =
      s.layer(s.map(11, 12, width),
              {width, 3, 1, 1, kSilu, s.channels(both, width, width), op::Conv::kAfterActivation});
  const ValueId all =
      s.add(op::Concat{3}, is_first ? std::vector{inner, both} : std::vector{both, inner});
  s.end(s.layer(all, {.filters = 2 * width, .activation = kSilu}));
}

const std::vector<ChainCase> kTailCases{
    {"bottleneck", [](ChainSketch& s) { bottleneck(s, 64); }, 3},
    {"streamed_bottleneck", [](ChainSketch& s) { bottleneck(s, 128); }, 3, 2},
    {"pairs_of_a_narrow_bottleneck", [](ChainSketch& s) { bottleneck(s, 24); }, 2},
    {"many_tiles",
     [](ChainSketch& s) { s.end(s.layer(s.layer(s.map(90, 100, 16), {16, 3}), {128})); }, 2, 8},
    {"projection", [](ChainSketch& s) { projection(s, 1); }, 4},
    {"strided_projection", [](ChainSketch& s) { projection(s, 2); }, 4},
    {"concatenated_last", [](ChainSketch& s) { concatenation(s, 40, false); }},
    {"concatenated_first", [](ChainSketch& s) { concatenation(s, 32, true); }},
    {"head_with_odd_filters",
     [](ChainSketch& s) {
       const ValueId inner = s.layer(s.map(9, 20, 80), {80, 3, 2, 1, kSilu});
       s.show(s.layer(inner, {.filters = 85, .activation = {}}));
     }},
    {"last_with_a_residual",
     [](ChainSketch& s) {
       const ValueId x = s.map(7, 21, 72);
       s.end(s.layer(s.layer(s.layer(x, {50}), {150}), {.filters = 72, .residual = x}));
     },
     3},
    {"upsampled_residuals",
     [](ChainSketch& s) {
       const ValueId first = s.add(op::Upsample{}, {s.map(5, 9, 32)});
       const ValueId second = s.add(op::Upsample{{1, 3}}, {s.map(10, 6, 64)});
       const ValueId inner = s.layer(s.map(10, 18, 16), {.filters = 32, .residual = first});
       s.end(s.layer(inner, {.filters = 64, .residual = second}));
     }},
    {"planes",
     [](ChainSketch& s) {
       s.show(op::Transpose{{0, 3, 1, 2}}, {s.layer(s.layer(s.map(9, 20, 32), {32, 3}), {45})});
     }},
    {"int8_bottleneck", [](ChainSketch& s) { s.is_quantized = true, bottleneck(s, 64); }, 3, 3,
     kInt8Tolerance},
    {"int8_streamed_bottleneck", [](ChainSketch& s) { s.is_quantized = true, bottleneck(s, 256); },
     3, 1, kInt8Tolerance},
    {"int8_strided_projection", [](ChainSketch& s) { s.is_quantized = true, projection(s, 2); }, 4,
     3, kInt8Tolerance},
    {"int8_concatenation",
     [](ChainSketch& s) { s.is_quantized = true, concatenation(s, 48, false); }, 2, 3,
     kInt8Tolerance},
};

class Tails : public testing::TestWithParam<ChainCase> {};

TEST_P(Tails, Compile) {
  test::expect_chain_compiles(GetParam(), ConvTactic::kTail, card_named("h100"));
}

class TailsOnAGpu : public test::GpuTest, public testing::WithParamInterface<ChainCase> {};

TEST_P(TailsOnAGpu, MatchTheReference) { test::expect_chain_agrees(GetParam(), ConvTactic::kTail); }

INSTANTIATE_TEST_SUITE_P(Cases, Tails, testing::ValuesIn(kTailCases),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cases, TailsOnAGpu, testing::ValuesIn(kTailCases),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace besra::cuda
