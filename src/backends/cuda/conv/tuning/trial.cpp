#include "backends/cuda/conv/tuning/trial.hpp"

#include <cmath>
#include <random>
#include <utility>

#include "backends/cuda/conv/launchers/plain.hpp"
#include "backends/cuda/tuning/timing_lock.hpp"

namespace besra::cuda::conv {
namespace {

/// A chain is long enough to hide the cost of starting it, and short enough to be cheap.
constexpr double kChainMicroseconds = 400;
/// Where live runs wait for it.
constexpr double kGatedChainMicroseconds = 100;
constexpr int kShortestChain = 2;
constexpr int kLongestChain = 32;
constexpr int kRepeats = 3;
constexpr int kMostFilterConstants = 4;

Tensor random_tensor(Shape shape, float bound, int seed) {
  Tensor tensor(DType::kF32, std::move(shape));
  std::minstd_rand engine(tensor.size() + seed);
  const float scale = 2 * bound / static_cast<float>(std::minstd_rand::max());
  for (float& value : tensor.values<float>()) value = static_cast<float>(engine()) * scale - bound;
  return tensor;
}

Shape weight_shape(const ConvProblem& problem) {
  return {problem.filters, problem.input_shape[3] / problem.conv.groups,
          problem.conv.window.size[0], problem.conv.window.size[1]};
}

int64_t depth_of(const ConvProblem& problem) { return extent_between(weight_shape(problem), 1, 4); }

/// Where the parts of a trial lie in a workspace.
struct Places {
  Places(const ConvProblem& problem, std::size_t weight_bytes, Address start) : end(start) {
    differs = take(sizeof(int));
    operands.alarms = take(problem.images * static_cast<int64_t>(sizeof(int)));
    operands.input = take(problem.input_shape, problem.input);
    operands.output = take(problem.output_shape(), problem.output);
    if (problem.conv.residual != op::Conv::kNoResidual) {
      operands.residual = take(problem.residual_shape(), problem.residual);
    }
    plain_weights = take(4 * problem.filters * (depth_of(problem) + kMostFilterConstants));
    operands.weights = take(static_cast<int64_t>(weight_bytes));
  }

  Address take(int64_t bytes) { return std::exchange(end, end + round_up(bytes, 256)); }
  /// Off the alignment if the operand is.
  Address take(const Shape& shape, const ConvOperand& operand) {
    const auto element = static_cast<int64_t>(size_of(operand.dtype));
    return take((shape[0] * operand.image_size(shape) + 1) * element) +
           (operand.aligned ? 0 : element);
  }

  Address end;
  Address differs = 0;
  Address plain_weights = 0;
  ConvAddresses operands;
};

}  // namespace

TrialWeights::TrialWeights(const ConvProblem& problem, int seed)
    : bias(random_tensor({problem.filters}, 1, seed)), integers(problem.conv.integers) {
  const float bound = 3 / std::sqrt(static_cast<float>(depth_of(problem)));
  const auto scales_around = [&](float middle, int period) {
    std::vector<float> scales(problem.filters);
    for (int filter = 0; filter < problem.filters; ++filter) {
      scales[filter] = middle * (0.75F + 0.5F * static_cast<float>(filter % period) /
                                             static_cast<float>(period));
    }
    return scales;
  };
  if (problem.residual.dtype == DType::kI8) integers.residual.scales = scales_around(0.008F, 13);
  if (problem.output.dtype == DType::kI8) integers.output.scales = scales_around(0.02F, 17);
  if (problem.input.dtype == DType::kI8) {
    weights = random_tensor(weight_shape(problem), 127, seed).to(DType::kI8);
    integers.sum_scales = scales_around(bound / 127 / 128, 11);
  } else if (problem.has_integer_weights) {
    weights = random_tensor(weight_shape(problem), 127, seed).to(DType::kI8).to(DType::kF32);
    const std::vector<float> steps = scales_around(bound / 127, 11);
    const int64_t depth = depth_of(problem);
    int64_t index = 0;
    for (float& weight : weights.values<float>()) weight *= steps[index++ / depth];
  } else {
    weights = random_tensor(weight_shape(problem), bound, seed);
  }
  plain = pack(problem, {ConvTactic::kPlain});
}

std::size_t TrialBench::bytes_for(const ConvProblem& problem, std::size_t weight_bytes) {
  return Places(problem, weight_bytes, 0).end;
}

std::optional<double> TrialBench::run(const ConvProblem& problem, const ConvTactic& tactic,
                                      std::span<const std::byte> weights,
                                      std::span<const std::byte> plain_weights) {
  const TimingLock lock;
  const Places places(problem, weights.size(), clear_workspace(bytes_for(problem, weights.size())));
  ConvAddresses at = places.operands;
  stream_.upload(at.weights, weights);
  stream_.upload(places.plain_weights, plain_weights);
  kernels_.launch(randomize_launch(problem.input_shape, problem.input, at.input, 1), stream_);
  if (at.residual != 0) {
    kernels_.launch(randomize_launch(problem.residual_shape(), problem.residual, at.residual, 2),
                    stream_);
  }
  const double microseconds = time(conv_launch(problem, tactic, at));
  at.weights = places.plain_weights;
  return passes(verify_launch(problem, at, places.differs), places.differs)
             ? std::optional(microseconds)
             : std::nullopt;
}

Address TrialBench::clear_workspace(std::size_t bytes) {
  if (bytes > workspace_.size()) {
    workspace_ = {};
    workspace_ = DeviceMemory(bytes);
  }
  stream_.fill(workspace_.address(), 0xff, bytes);
  return workspace_.address();
}

double TrialBench::time(const Launch& launch) {
  const double microseconds = time(launch, kShortestChain);
  const double chain = gate_ != nullptr ? kGatedChainMicroseconds : kChainMicroseconds;
  const int launches = std::min(kLongestChain, static_cast<int>(chain / microseconds));
  return launches > kShortestChain ? time(launch, launches) : microseconds;
}

bool TrialBench::passes(const Launch& check, Address differs) {
  int flag = 0;
  stream_.fill(differs, 0, sizeof(flag));
  kernels_.launch(check, stream_);
  stream_.download(std::as_writable_bytes(std::span(&flag, 1)), differs);
  stream_.synchronize();
  return flag == 0;
}

double TrialBench::time(const Launch& launch, int launches) {
  const LaunchGraph chain(kernels_, std::vector(launches, launch));
  // The first run warms up, and keeps the device busy while the others are queued.
  const std::array<Event, kRepeats + 1> ends{Event(), Event(), Event(), Event()};
  const auto enqueue = [&] {
    for (const Event& end : ends) {
      chain.run(stream_);
      end.record(stream_);
    }
  };
  if (gate_ != nullptr) {
    stream_.synchronize();  // Live runs need not wait for the operands to be filled.
    gate_->run_trial(stream_, enqueue);
  } else {
    enqueue();
  }
  float best = INFINITY;
  for (int run = 1; run <= kRepeats; ++run) {
    best = std::min(best, ends[run].milliseconds_since(ends[run - 1]));
  }
  return 1000.0 * best / launches;
}

}  // namespace besra::cuda::conv
