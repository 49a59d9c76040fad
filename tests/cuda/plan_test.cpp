// What needs no GPU: planning, and compiling every kernel.
#include <random>
#include <set>

#include "backends/cuda/conv/launchers/family.hpp"
#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/pipeline/decoder.hpp"
#include "backends/cuda/pipeline/pipeline.hpp"
#include "backends/cuda/pipeline/preprocess.hpp"
#include "backends/cuda/plan/network_plan.hpp"
#include "backends/cuda/plan/schedule.hpp"
#include "cuda/samples.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

using test::Sketch;
using testing::ElementsAre;

std::vector<KernelSource> generated_kernels(const NetworkPlan& plan) {
  std::vector<KernelSource> sources;
  for (const Step& step : plan.steps) {
    if (const auto* kernel = std::get_if<GeneratedKernel>(&step.work))
      sources.push_back(kernel->source);
  }
  return sources;
}

std::vector<std::string> kernel_names(const NetworkPlan& plan) {
  std::vector<std::string> names;
  for (const KernelSource& source : generated_kernels(plan)) names.push_back(source.entry);
  return names;
}

std::vector<DType> conv_inputs(const NetworkPlan& plan) {
  std::vector<DType> dtypes;
  for (const Step& step : plan.steps) {
    if (const auto* conv = std::get_if<ConvStep>(&step.work))
      dtypes.push_back(conv->problem.input.dtype);
  }
  return dtypes;
}

void expect_compiled(const std::vector<KernelSource>& sources, int capability) {
  ASSERT_FALSE(sources.empty());
  for (const Cubin& cubin : compile_kernels(sources, capability)) {
    EXPECT_THAT(cubin.code, testing::StartsWith("\177ELF"));
  }
}

class Compiling : public testing::TestWithParam<test::Sample> {};

TEST_P(Compiling, GivesCodeForEveryKernel) {
  const NetworkPlan plan = plan_network(GetParam().sketch().graph, {});
  std::vector<KernelSource> sources = generated_kernels(plan);
  if (sources.empty()) {  // The convolutions have taken over all the moves.
    const ConvProblem& last = std::get<ConvStep>(plan.steps.back().work).problem;
    sources.push_back(
        conv_kernel(last, conv::all_candidates(last, card_named("t4")).at(0).tactic).kernel);
  }
  expect_compiled(sources, 90);
  // Only the products have code of their own for Turing.
  if (GetParam().has_products) expect_compiled(sources, 75);
}

INSTANTIATE_TEST_SUITE_P(Samples, Compiling, testing::ValuesIn(test::samples()),
                         testing::PrintToStringParamName());

TEST(CompilingThePipeline, GivesCodeForEveryKernel) {
  std::vector<KernelSource> sources{deliver_kernel(), report_kernel()};
  for (const char* name :
       {"find", "decode_boxes", "suppress", "matrix_overlaps", "matrix_decay", "calibrate",
        "map_keypoints", "find_peaks", "measure_masks", "place_masks", "write_results",
        "draw_masks", "list_sightings", "order_sightings", "join_sightings", "rank_objects"}) {
    sources.push_back(pipeline_kernel(name));
  }
  using enum Interpolation;
  for (const Interpolation interpolation :
       {kBilinear, kBicubic, kNearest, kAntialias, kAntialiasBicubic, kAlignCorners, kAsymmetric,
        kNearestExact, kGaussian, kGaussianScipy}) {
    const bool is_grey = interpolation == kBicubic;
    const Place place{.dtype = is_grey ? DType::kF32 : DType::kF16, .row_stride = is_grey ? 1 : 4};
    sources.push_back(
        preprocess_launch({.interpolation = interpolation, .channels = is_grey ? 1 : 3}, {64, 64},
                          place, 1, 0, 0)
            .kernel);
  }
  expect_compiled(sources, 75);
}

TEST(Planning, JoinsPoolsAndMakesSplitsAndConcatsFree) {
  // The kernels that are left turn the input, pool, and upsample.
  EXPECT_THAT(
      kernel_names(plan_network(test::sample_named("detector").graph, {})),
      testing::UnorderedElementsAre("elements_kernel", "pool_chain_kernel", "elements_kernel"));
}

TEST(Planning, MergesSiblingConvolutionsWithoutCopies) {
  const NetworkPlan plan = plan_network(test::sample_named("siblings").graph, {});
  std::vector<int64_t> filters;
  for (const Step& step : plan.steps) {
    if (const auto* conv = std::get_if<ConvStep>(&step.work))
      filters.push_back(conv->problem.filters);
  }
  std::erase(filters, 16);
  EXPECT_THAT(filters, testing::UnorderedElementsAre(16 + 48, 16 + 32, 16 + 16));
  EXPECT_THAT(kernel_names(plan), testing::IsEmpty());
}

TEST(Planning, LeavesUpsamplingAndJoiningToTheConvolutions) {
  for (const char* name : {"pyramid", "joined_levels"}) {
    EXPECT_THAT(kernel_names(plan_network(test::sample_named(name).graph, {})), testing::IsEmpty())
        << name;
  }
}

TEST(Planning, LeavesZerosAfterAReluToThePool) {
  const NetworkPlan plan = plan_network(test::sample_named("pools").graph, {});
  const auto pads = [](const Node& node) { return node.as<op::Pad>() != nullptr; };
  EXPECT_EQ(std::ranges::count_if(plan.graph.nodes(), pads), 1);
}

TEST(Planning, GivesAttentionHalvesInFp16Only) {
  for (const bool allows_half : {true, false}) {
    const NetworkPlan plan =
        plan_network(test::sample_named("attention").graph, {.allows_half = allows_half});
    std::vector<bool> has_halves;
    for (const Step& step : plan.steps) {
      if (const auto* attention = std::get_if<AttentionStep>(&step.work))
        has_halves.push_back(attention->problem.has_halves());
    }
    EXPECT_THAT(has_halves, ElementsAre(allows_half, allows_half));
  }
}

TEST(Planning, KeepsLargeValuesInFp32) {
  Sketch s;
  const ValueId small = s.conv(s.add(op::Unary{op::Unary::kRelu}, {s.input({1, 4, 4, 16})}), 16);
  const ValueId large =
      s.add(op::Binary{op::Binary::kMul}, {small, s.constant({1, 1, 1, 16}, 1e5, 2e5)});
  s.show(s.conv(large, 16));
  EXPECT_THAT(conv_inputs(plan_network(s.graph, {})), ElementsAre(DType::kF16, DType::kF32));
  EXPECT_THAT(conv_inputs(plan_network(s.graph, {.allows_half = false})),
              ElementsAre(DType::kF32, DType::kF32));
}

TEST(Planning, KeepsWhatChoosesBoxesInFp32AndTheMapsInFp16) {
  Sketch s;
  const ValueId map = s.conv(s.add(op::Unary{op::Unary::kRelu}, {s.input({1, 4, 4, 16})}), 16);
  const ValueId deltas = s.conv(map, 128);
  const ValueId logits = s.conv(map, 32);
  const ValueId boxes =
      s.add(op::Reshape{{1, 512, 4}}, {s.add(op::Unary{op::Unary::kExp}, {deltas})});
  const ValueId kept =
      s.add(op::Nms{0, 0.5F, 9}, {boxes, s.add(op::Reshape{{1, 1, 512}}, {logits})});
  const ValueId chosen = s.add(op::Reshape{{9, 4}}, {s.add(op::Gather{1}, {boxes, kept})});
  const ValueId cut = s.add(op::RoiAlign{{2, 2}, 2, false, {1}}, {chosen, s.whole({9}, 0, 0), map});
  const ValueId counted = s.add(op::Counted{}, {cut, s.add(op::Reshape{{}}, {kept + 1})});
  s.show(s.conv(counted, 32));

  const NetworkPlan plan = plan_network(s.graph, {});
  EXPECT_THAT(conv_inputs(plan), testing::Each(DType::kF16));
  EXPECT_EQ(plan.layout.places[deltas].dtype, DType::kF32);
  EXPECT_EQ(plan.layout.places[logits].dtype, DType::kF32);
  EXPECT_FALSE(plan.layout.places[cut].is_stored);
}

TEST(Planning, ANarrowLayerWithALargeBiasReadsFp32) {
  for (const auto& [channels, bias, dtype] :
       {std::tuple{16, 50.0F, DType::kF32}, {16, 5.0F, DType::kF16}, {64, 50.0F, DType::kF16}}) {
    Sketch s;
    const ValueId x = s.add(op::Unary{op::Unary::kRelu}, {s.input({1, 4, 4, channels})});
    s.show(s.conv(x, 32));
    s.graph.constant(s.graph.nodes().back().inputs[2]).values<float>()[3] = -bias;
    EXPECT_THAT(conv_inputs(plan_network(s.graph, {})), ElementsAre(dtype));
  }
}

TEST(Planning, KeepsWeightsExactThatWereIntegers) {
  Sketch s;
  s.show(s.conv(s.add(op::Unary{op::Unary::kRelu}, {s.input({1, 4, 4, 16})}), 32));
  const auto is_whole = [&](bool allows_half) {
    return std::ranges::any_of(plan_network(s.graph, {.allows_half = allows_half}).steps,
                               [](const Step& step) {
                                 const auto* conv = std::get_if<ConvStep>(&step.work);
                                 return conv != nullptr && conv->problem.has_integer_weights;
                               });
  };
  EXPECT_FALSE(is_whole(true));
  for (float& weight : s.graph.constant(s.graph.nodes().back().inputs[1]).values<float>()) {
    weight = std::rint(weight * 50) * 0.013F;
  }
  EXPECT_TRUE(is_whole(true));
  EXPECT_FALSE(is_whole(false));
}

TEST(Planning, WidensABatchWithTheSameKernels) {
  const Graph graph = test::sample_named("detector").graph;
  const NetworkPlan one = plan_network(graph, {});
  const NetworkPlan five = plan_network(graph, {.images = 5});
  EXPECT_TRUE(generated_kernels(one) == generated_kernels(five));
  EXPECT_EQ(std::get<ConvStep>(five.steps[1].work).problem.input_shape, (Shape{5, 24, 20, 3}));
}

TEST(Planning, RoundsBatchesUpWithinTheRange) {
  const auto rooms = [](const BatchRange& range) {
    std::vector<int> result;
    for (int images = 1; images <= range.max; ++images) result.push_back(batch_room(range, images));
    return result;
  };
  EXPECT_THAT(rooms({1, 1, 5}), ElementsAre(1, 2, 4, 4, 5));
  EXPECT_THAT(rooms({3, 6, 10}), ElementsAre(3, 3, 3, 4, 6, 6, 8, 8, 10, 10));
}

TEST(Scheduling, RunsBranchesSideBySideAndReusesAChainsMemory) {
  const auto step = [](int from, int to, int64_t column = 0, int64_t columns = 8) {
    return std::vector<Touch>{{from, false, 8, 0, 8}, {to, true, 8, column, columns}};
  };
  const std::vector steps{step(0, 1), step(1, 2, 0, 4), step(1, 2, 4, 4), step(2, 3), step(3, 4)};
  const Schedule schedule = make_schedule(steps);
  EXPECT_EQ(schedule.after, (std::vector<std::vector<int>>{{}, {0}, {0}, {2, 1}, {3}}));
  EXPECT_EQ(plan_arena(steps, schedule.after, std::vector<BufferRequest>(5, {256})).bytes, 512);
}

TEST(Scheduling, NeverSharesMemoryBetweenStepsThatMayRunTogether) {
  constexpr int kSteps = 30;
  std::minstd_rand random(7);
  for (int trial = 0; trial < 50; ++trial) {
    // Step i writes buffer i.
    std::vector<std::vector<Touch>> steps(kSteps);
    for (int i = 0; i < kSteps; ++i) {
      for (int reads = i == 0 ? 0 : 2; reads > 0; --reads) {
        steps[i].push_back({std::max(0, i - 1 - static_cast<int>(random() % 3))});
      }
      steps[i].push_back({i, true});
    }
    const Schedule schedule = make_schedule(steps);
    std::vector<std::vector<Touch>> ordered(kSteps);
    std::ranges::transform(schedule.order, ordered.begin(), [&](int step) { return steps[step]; });
    const MemoryPlan memory =
        plan_arena(ordered, schedule.after, std::vector<BufferRequest>(kSteps, {256}));
    std::vector<std::set<int>> before(kSteps);
    for (int place = 0; place < kSteps; ++place) {
      for (const int earlier : schedule.after[place]) {
        const int step = schedule.order[earlier];
        before[schedule.order[place]].insert(step);
        before[schedule.order[place]].insert(before[step].begin(), before[step].end());
      }
    }
    for (int user = 0; user < kSteps; ++user) {
      for (const Touch& touch : steps[user]) {
        ASSERT_TRUE(touch.writes || before[user].contains(touch.buffer));
        for (int other = 0; other < kSteps; ++other) {
          if (other == touch.buffer || memory.offsets[other] != memory.offsets[touch.buffer])
            continue;
          ASSERT_TRUE(before[other].contains(user) || before[touch.buffer].contains(other));
        }
      }
    }
  }
}

}  // namespace
}  // namespace besra::cuda
