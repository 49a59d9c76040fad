#include "cuda/chains.hpp"

#include <gmock/gmock.h>

#include <random>

#include "backends/cuda/chain/trial.hpp"
#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/run/network.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using cuda::ConvTactic;
using cuda::PlannedChain;

/// The likeliest first.
std::vector<ConvTactic> chain_tactics(const PlannedChain& chain, ConvTactic::Family family,
                                      const cuda::DeviceInfo& device) {
  std::vector<cuda::conv::Candidate> all = cuda::chain::all_candidates(chain.problem, device);
  std::ranges::stable_sort(all, {}, &cuda::conv::Candidate::cycles);
  std::vector<ConvTactic> tactics;
  for (const cuda::conv::Candidate& candidate : all) {
    if (candidate.tactic.family == family) tactics.push_back(candidate.tactic);
  }
  return tactics;
}

std::vector<ConvTactic> sample_of(std::vector<ConvTactic> tactics) {
  const char* setting = std::getenv("BESRA_CONV_SAMPLES");
  const std::size_t count = 1 + (setting != nullptr ? std::stoul(setting) : 1);
  if (tactics.size() <= count) return tactics;
  std::shuffle(tactics.begin() + 1, tactics.end(), std::minstd_rand(tactics.size()));
  tactics.resize(count);
  return tactics;
}

/// A sketch on the GPU, with other inputs for each image, and with one chain forced.
class ForcedChain {
 public:
  ForcedChain(const ChainSketch& sketch, int images) : sketch_(sketch) {
    gpu_.device = cuda::Device::current().shared_from_this();
    plan = cuda::plan_network(sketch.graph, gpu_.plan_options(images));
    chains = cuda::list_chains(plan, gpu_.device->info());
    unsigned seed = 1000;
    for (int image = 0; image < images; ++image) {
      std::vector<Tensor>& own = inputs_.emplace_back();
      for (const Tensor& input : sketch.inputs) own.push_back(random_tensor(input.shape(), ++seed));
      expected_.push_back(reference::run(sketch.graph, own));
    }
  }

  void check(const PlannedChain& forced, const ConvTactic& tactic, double tolerance) {
    cuda::conv::TrialBench bench(gpu_.kernels);
    EXPECT_TRUE(cuda::chain::Trial(forced.problem, tactic).run(bench)) << "the trial failed";
    for (const PlannedChain& chain : chains) gpu_.choices.keep(chain.problem, {});
    gpu_.choices.keep(forced.problem, {tactic});
    cuda::LoadedNetwork network(gpu_, plan, cuda::Tuning::kGuess, stream_);
    ASSERT_LT(network.launch_plan().launches.size(), plan.steps.size());

    EXPECT_THAT(run(network, inputs_), testing::IsEmpty());
    for (int image = 0; image < plan.images; ++image) {
      for (int output = 0; output < std::ssize(expected_[image]); ++output) {
        EXPECT_LT(
            relative_error(network.download(output, image, stream_), expected_[image][output]),
            tolerance)
            << "image " << image << ", output " << output;
      }
    }
    if (sketch_.is_quantized) return;
    std::vector<std::vector<Tensor>> spoilt = inputs_;
    spoilt.back()[0] = random_tensor(spoilt.back()[0].shape(), 1);
    spoilt.back()[0].values<float>()[0] = 1e6;
    EXPECT_THAT(run(network, spoilt), testing::ElementsAre(plan.images - 1));
  }

  cuda::NetworkPlan plan;
  std::vector<PlannedChain> chains;

 private:
  /// Returns the images whose alarms were raised.
  std::vector<int> run(cuda::LoadedNetwork& network, std::span<const std::vector<Tensor>> inputs) {
    for (int image = 0; image < plan.images; ++image) {
      for (std::size_t i = 0; i < inputs[image].size(); ++i) {
        stream_.upload(network.address(network.graph().inputs()[i], image),
                       cuda::bytes_in(inputs[image][i]));
      }
    }
    cuda::LaunchOrder order;
    network.add_to(order);
    order.add_in_turn(network.alarms().report_launches(network.alarms().to_host()));
    const cuda::LaunchGraph graph(gpu_.kernels, order.launches, order.after);
    graph.run(stream_);
    stream_.synchronize();
    return network.alarms().take();
  }

  const ChainSketch& sketch_;
  cuda::Gpu gpu_;
  cuda::Stream stream_;
  std::vector<std::vector<Tensor>> inputs_, expected_;
};

}  // namespace

ValueId ChainSketch::map(int64_t height, int64_t width, int64_t channels) {
  return rounded(add(op::Unary{op::Unary::kNeg}, {input({1, height, width, channels})}));
}

ValueId ChainSketch::layer(ValueId x, const LayerShape& shape) {
  const int size = shape.size;
  const int64_t depth = graph.shape(x).back() / shape.groups;
  const float bound = 2.2F / std::sqrt(static_cast<float>(depth * size * size));
  std::vector operands{x, constant({shape.filters, depth, size, size}, -bound, bound),
                       constant({shape.filters}, -0.5F, 0.5F)};
  if (is_quantized) {
    const float step = bound / 100;
    for (float& weight : graph.constant(operands[1]).values<float>()) {
      weight = std::round(weight / step) * step;
    }
  }
  const std::array pads{size / 2, size / 2};
  op::Conv conv{{{size, size}, {shape.stride, shape.stride}, {1, 1}, pads, pads},
                shape.groups,
                shape.activation};
  if (shape.residual != kNoValue) {
    conv.residual = shape.adds;
    operands.push_back(shape.residual);
  }
  return rounded(add(conv, operands));
}

void ChainSketch::end(ValueId x) {
  const ValueId copy = add(op::Unary{op::Unary::kNeg}, {x});
  show(add(op::Conv{}, {copy, constant({32, graph.shape(x).back(), 1, 1}), constant({32})}));
}

ValueId ChainSketch::rounded(ValueId x) {
  if (!is_quantized) return x;
  const ValueId scale = graph.add_constant(make_tensor<float>({1, 1, 1, 1}, {0.03F}));
  const ValueId zero = graph.add_constant(make_tensor<std::int8_t>({1, 1, 1, 1}, {0}));
  return add(op::Dequantize{}, {add(op::Quantize{}, {x, scale, zero}), scale, zero});
}

void expect_chain_compiles(const ChainCase& tested, ConvTactic::Family family,
                           const cuda::DeviceInfo& device) {
  ChainSketch sketch;
  tested.draw(sketch);
  const cuda::NetworkPlan plan =
      cuda::plan_network(sketch.graph, {.device = device, .images = tested.images});
  int compiled = 0;
  for (const PlannedChain& chain : cuda::list_chains(plan, device)) {
    if (chain.problem.size() != tested.layers) continue;
    SCOPED_TRACE(to_string(chain.problem));
    const std::vector<ConvTactic> tactics = chain_tactics(chain, family, device);
    for (const ConvTactic& tactic : tactics) {
      const cuda::Launch launch = cuda::chain_kernel(chain.problem, tactic);
      EXPECT_LE(launch.shared_bytes, device.shared_bytes_per_block) << to_string(tactic);
      EXPECT_LE(launch.block.count(), 1024) << to_string(tactic);
      EXPECT_LE(launch.cluster.count(), device.largest_cluster) << to_string(tactic);
    }
    if (tactics.empty() || compiled++ > 0) continue;
    const cuda::Cubin cubin = cuda::compile_kernel(
        cuda::chain_kernel(chain.problem, tactics[0]).kernel, device.capability);
    EXPECT_THAT(cubin.log, testing::Not(testing::HasSubstr("Performance Loss")));
    EXPECT_THAT(cubin.log, testing::Not(testing::HasSubstr("warning")));
  }
  EXPECT_GT(compiled, 0);
}

void expect_chain_agrees(const ChainCase& tested, ConvTactic::Family family) {
  ChainSketch sketch;
  tested.draw(sketch);
  ForcedChain forced(sketch, tested.images);
  int checked = 0;
  for (const PlannedChain& chain : forced.chains) {
    if (chain.problem.size() != tested.layers) continue;
    for (const ConvTactic& tactic :
         sample_of(chain_tactics(chain, family, cuda::Device::current().info()))) {
      SCOPED_TRACE(fmt::format("{}: {}", to_string(chain.problem), to_string(tactic)));
      forced.check(chain, tactic, tested.tolerance);
      ++checked;
    }
  }
  if (checked == 0) GTEST_SKIP() << "the family has no kernel for this GPU";
}

}  // namespace besra::test
