#include "backends/cuda/driver/cards.hpp"
#include "cuda/chains.hpp"
#include "support/gpu.hpp"

namespace besra::cuda {
namespace {

using test::ChainCase;
using test::ChainSketch;

constexpr op::Unary kSwish{op::Unary::kSilu};
constexpr double kIntegerTolerance = 2e-2;

/// A YOLO's C2f block with one bottleneck.
void c2f_block(ChainSketch& s, ValueId x, int64_t width, int64_t hidden) {
  const ValueId both = s.layer(x, {.filters = 2 * width, .activation = kSwish});
  const ValueId half = s.channels(both, width, width);
  const ValueId inner = s.layer(s.layer(half, {hidden, 3, 1, 1, kSwish}),
                                {width, 3, 1, 1, kSwish, half, op::Conv::kAfterActivation});
  s.end(s.layer(s.add(op::Concat{3}, {both, inner}), {.filters = 2 * width, .activation = kSwish}));
}

void inverted_residual(ChainSketch& s, int64_t width, int size, int stride) {
  const ValueId x = s.map(17, 14, width);
  const int groups = static_cast<int>(4 * width);
  const ValueId wide = s.layer(s.layer(x, {groups}), {groups, size, stride, groups});
  s.end(
      s.layer(wide, {.filters = width, .activation = {}, .residual = stride == 1 ? x : kNoValue}));
}

void projected_bottleneck(ChainSketch& s) {
  const ValueId x = s.map(15, 18, 32);
  const ValueId shortcut = s.layer(x, {.filters = 64, .stride = 2, .activation = {}});
  s.end(s.layer(s.layer(s.layer(x, {16}), {16, 3, 2}), {.filters = 64, .residual = shortcut}));
}

/// The maps between the layers are read from outside too.
void stored_run(ChainSketch& s) {
  ValueId x = s.map(21, 13, 48);
  for (const int stride : {1, 2, 1}) s.end(x = s.layer(x, {48, 3, stride}));
}

const std::vector<ChainCase> kTileCases{
    {"c2f", [](ChainSketch& s) { c2f_block(s, s.map(19, 22, 32), 16, 16); }, 4},
    {"parts_of_a_c2f", [](ChainSketch& s) { c2f_block(s, s.map(11, 9, 24), 16, 8); }, 3},
    {"wide_c2f", [](ChainSketch& s) { c2f_block(s, s.map(10, 10, 64), 64, 64); }, 4, 1},
    {"many_tiles", [](ChainSketch& s) { c2f_block(s, s.map(150, 130, 8), 8, 8); }, 4, 6},
    {"inverted_residual", [](ChainSketch& s) { inverted_residual(s, 24, 3, 1); }, 3},
    {"strided_inverted_residual", [](ChainSketch& s) { inverted_residual(s, 16, 5, 2); }, 2},
    {"projected_bottleneck", projected_bottleneck, 4},
    {"stored_run", stored_run, 3},
    {"head_with_odd_filters",
     [](ChainSketch& s) {
       const ValueId inner = s.layer(s.layer(s.map(9, 20, 40), {20, 5}), {80, 3, 1, 1, kSwish});
       s.show(s.layer(inner, {.filters = 85, .activation = {}}));
     },
     3},
    {"upsampled_residual",
     [](ChainSketch& s) {
       const ValueId small = s.add(op::Upsample{{2, 3}}, {s.map(7, 6, 32)});
       s.end(s.layer(s.layer(s.map(14, 18, 16), {.filters = 32, .residual = small}), {16, 3}));
     }},
    {"planes",
     [](ChainSketch& s) {
       s.show(op::Transpose{{0, 3, 1, 2}}, {s.layer(s.layer(s.map(9, 20, 32), {32, 3}), {45})});
     }},
    {"int8_c2f",
     [](ChainSketch& s) { s.is_quantized = true, c2f_block(s, s.map(13, 18, 48), 32, 16); }, 4, 3,
     kIntegerTolerance},
    {"int8_inverted_residual",
     [](ChainSketch& s) { s.is_quantized = true, inverted_residual(s, 16, 3, 1); }, 3, 3,
     kIntegerTolerance},
    {"int8_projected_bottleneck",
     [](ChainSketch& s) { s.is_quantized = true, projected_bottleneck(s); }, 4, 3,
     kIntegerTolerance},
};

class Tiles : public testing::TestWithParam<ChainCase> {};

TEST_P(Tiles, Compile) {
  for (const char* card : {"t4", "h100"}) {
    test::expect_chain_compiles(GetParam(), ConvTactic::kTiles, card_named(card));
  }
}

class TilesOnAGpu : public test::GpuTest, public testing::WithParamInterface<ChainCase> {};

TEST_P(TilesOnAGpu, MatchTheReference) {
  test::expect_chain_agrees(GetParam(), ConvTactic::kTiles);
}

INSTANTIATE_TEST_SUITE_P(Cases, Tiles, testing::ValuesIn(kTileCases),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cases, TilesOnAGpu, testing::ValuesIn(kTileCases),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace besra::cuda
