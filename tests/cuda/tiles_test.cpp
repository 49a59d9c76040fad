#include <set>

#include "backends/cuda/chain/tiles/search.hpp"
#include "backends/cuda/chain/trial.hpp"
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

/// Dilations, even and oblong windows, uneven padding, and a stride of 3.
void odd_windows(ChainSketch& s) {
  const auto layer = [&](ValueId x, const op::Window& window) {
    const Shape shape{16, s.graph.shape(x).back(), window.size[0], window.size[1]};
    return s.add(op::Conv{window, 1, {op::Unary::kRelu}},
                 {x, s.constant(shape, -0.2F, 0.2F), s.constant({16})});
  };
  const ValueId dilated = layer(s.map(23, 26, 24), {{3, 3}, {1, 1}, {2, 3}, {2, 3}, {2, 3}});
  const ValueId even = layer(dilated, {{2, 2}, {2, 1}, {1, 1}, {0, 0}, {1, 1}});
  s.end(layer(even, {{1, 5}, {1, 3}, {1, 1}, {0, 0}, {0, 0}}));
}

/// Views that end inside a unit of 16 bytes.
void ragged_views(ChainSketch& s) {
  const ValueId first = s.layer(s.channels(s.map(8, 11, 32), 0, 13), {32, 3});
  s.end(s.layer(s.channels(first, 8, 18), {24, 3}));
}

/// The last layer is a transposed convolution, which writes its pixels in place.
void depth_to_space(ChainSketch& s) {
  const ValueId wide = s.layer(s.layer(s.map(6, 9, 16), {24, 3}), {128});
  const ValueId rows = s.add(op::Reshape{{1, 6, 9, 2, 64}}, {wide});
  s.end(s.add(op::Reshape{{1, 12, 18, 32}}, {s.add(op::Transpose{{0, 1, 3, 2, 4}}, {rows})}));
}

const std::vector<ChainCase> kTileCases{
    {"parts_of_a_c2f", [](ChainSketch& s) { c2f_block(s, s.map(11, 9, 24), 16, 8); }, 3, 2},
    {"wide_c2f", [](ChainSketch& s) { c2f_block(s, s.map(10, 10, 64), 64, 64); }, 4, 1},
    {"inverted_residual", [](ChainSketch& s) { inverted_residual(s, 24, 3, 1); }, 3},
    {"strided_inverted_residual", [](ChainSketch& s) { inverted_residual(s, 16, 5, 2); }, 2},
    {"projected_bottleneck", projected_bottleneck, 4},
    {"stored_run", stored_run, 3},
    {"odd_windows", odd_windows, 3},
    {"ragged_views", ragged_views},
    {"depth_to_space", depth_to_space},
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
    {"half_depthwise_to_int8",
     [](ChainSketch& s) {
       const ValueId halves = s.map(12, 11, 32);
       s.is_quantized = true;
       s.end(s.layer(s.layer(halves, {32, 3, 1, 32}), {32}));
     },
     2, 3, kIntegerTolerance},
    {"int8_projected_bottleneck",
     [](ChainSketch& s) { s.is_quantized = true, projected_bottleneck(s); }, 4, 3,
     kIntegerTolerance},
};

ChainCase case_named(std::string_view name) {
  return *std::ranges::find(kTileCases, name, &ChainCase::name);
}

class Tiles : public testing::TestWithParam<ChainCase> {};

TEST_P(Tiles, Compile) {
  // The widest case has Hopper's clusters and wgmma, and Turing has the tightest limits.
  const char* card = GetParam().name == "wide_c2f" ? "h100" : "t4";
  test::expect_chain_compiles(GetParam(), ConvTactic::kTiles, card_named(card));
}

class TilesOnAGpu : public test::GpuTest, public testing::WithParamInterface<ChainCase> {};

TEST_P(TilesOnAGpu, MatchTheReference) {
  test::expect_chain_agrees(GetParam(), ConvTactic::kTiles);
}

/// Which of the kernel's paths a tactic takes.
std::set<std::string> paths_of(const chain::tiles::Form& form, const ConvTactic& parameters) {
  const chain::tiles::Tactic tactic = chain::tiles::from_parameters(form, parameters);
  const chain::tiles::Tiling& tiling = tactic.tiling;
  std::set<std::string> paths{
      fmt::format("persistent {} {}", tiling.workers < count_tiles(form, tiling),
                  tiling.holds_next_input),
      fmt::format("ranks {} {}", tiling.ranks > 1, is_cluster(form, tiling))};
  for (const chain::tiles::Mapping& layer : tactic.layers) {
    paths.insert(fmt::format("weights {}", layer.weight_place));
    if (layer.slices > 1) paths.insert("split-K");
  }
  return paths;
}

class TilePathsOnAGpu : public TilesOnAGpu {};

// On a whole GPU these small maps get tiny tiles. A smaller one has large tiles and persistent
// blocks.
TEST_P(TilePathsOnAGpu, PassTheTrial) {
  ChainSketch sketch;
  GetParam().draw(sketch);
  DeviceInfo device = Device::current().info();
  const NetworkPlan plan = plan_network(sketch.graph, {.images = GetParam().images});
  const std::vector<PlannedChain> chains = list_chains(plan, device);
  const auto found = std::ranges::find_if(chains, [](const PlannedChain& chain) {
    return chain.problem.size() == GetParam().layers && chain::tiles::form_of(chain.problem);
  });
  ASSERT_NE(found, chains.end());
  const chain::tiles::Form form = chain::tiles::form_of(found->problem).value();
  Kernels kernels;
  conv::TrialBench bench(kernels);
  std::set<std::string> taken;
  for (const int multiprocessors : {1, 24}) {
    device.multiprocessors = multiprocessors;
    for (const conv::Candidate& candidate : list_candidates(form, device)) {
      const std::size_t known = taken.size();
      taken.merge(paths_of(form, candidate.tactic));
      if (taken.size() == known) continue;
      EXPECT_TRUE(chain::Trial(found->problem, candidate.tactic).run(bench))
          << to_string(candidate.tactic);
    }
  }
  EXPECT_FALSE(taken.empty());
}

INSTANTIATE_TEST_SUITE_P(Cases, Tiles, testing::ValuesIn(kTileCases),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cases, TilesOnAGpu, testing::ValuesIn(kTileCases),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cases, TilePathsOnAGpu,
                         testing::Values(case_named("wide_c2f"), case_named("int8_c2f")),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace besra::cuda
