#include "cuda_conv/problems.hpp"

#include <random>

#include "backends/cuda/tuning/explorer.hpp"

namespace besra::cuda::test {
namespace {

using op::Unary;

/// Builds a problem from a dense FP16 one with a square window that keeps the image's size.
struct Geometry {
  Geometry(Shape input, int64_t filters, int size, int stride = 1) {
    const int pad = size / 2;
    problem.conv.window = {{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
    problem.input.pixel_stride = input[3];
    problem.output.pixel_stride = problem.residual.pixel_stride = problem.filters = filters;
    problem.input_shape = std::move(input);
  }
  Geometry& window(const op::Window& window) { return set(problem.conv.window, window); }
  Geometry& groups(int count) { return set(problem.conv.groups, count); }
  Geometry& whole() { return set(problem.has_integer_weights, true); }
  Geometry& scaled() { return set(problem.has_scaled_filters, true); }
  Geometry& normalized() { return set(problem.norm_epsilon, std::optional(1e-3F)); }
  Geometry& then(const Unary& activation) { return set(problem.conv.activation, activation); }
  Geometry& from(const ConvOperand& input) { return set(problem.input, input); }
  Geometry& to(const ConvOperand& output) { return set(problem.output, output); }
  Geometry& adding(op::Conv::Residual when, const ConvOperand& residual) {
    problem.conv.residual = when;
    return set(problem.residual, residual);
  }
  Geometry& upsampled(int rows, int columns) {
    return set(problem.residual_upsampling, {rows, columns});
  }
  Geometry& zero_points(int input, int residual, int output) {
    return set(problem.conv.integers,
               {.input_zero = input, .residual = {.zero = residual}, .output = {.zero = output}});
  }
  NamedProblem named(std::string name) const { return {std::move(name), problem}; }

  template <class T>
  Geometry& set(T& field, const T& value) {
    field = value;
    return *this;
  }

  ConvProblem problem;
};

ConvOperand i8(int64_t stride, bool aligned = true) { return {DType::kI8, stride, aligned}; }
ConvOperand f16(int64_t stride, bool aligned = true) { return {DType::kF16, stride, aligned}; }
ConvOperand f32(int64_t stride, bool aligned = true) { return {DType::kF32, stride, aligned}; }

ConvOperand planes(int64_t stride, int64_t count) {
  return {DType::kF32, 1, true, stride * count, stride};
}

NamedProblem random_problem(unsigned seed) {
  std::mt19937 engine(seed);
  const auto from = [&](int low, int high) {
    return low + static_cast<int>(engine() % (high - low + 1));
  };
  const auto view = [&](int64_t channels) {
    const DType dtype = from(0, 2) == 0 ? DType::kI8 : DType::kF16;
    return ConvOperand{dtype, round_up(channels, 16) + int64_t{16} * from(0, 1)};
  };
  Geometry layer({from(1, 3), from(10, 24), from(10, 24), from(8, 100)}, 1, 1);
  ConvProblem& problem = layer.problem;
  problem.filters = from(1, 150);
  op::Window& window = problem.conv.window;
  for (const int axis : {0, 1}) {
    window.size[axis] = from(1, 4);
    window.stride[axis] = from(1, 2);
    window.dilation[axis] = from(1, 3);
    window.pad_before[axis] = from(0, 4);
    window.pad_after[axis] = from(0, 4);
  }
  problem.conv.residual = static_cast<op::Conv::Residual>(from(0, 2));
  problem.input = view(problem.input_shape[3]);
  problem.output = view(problem.filters);
  problem.residual = view(problem.filters);
  return layer.named(fmt::format("random_{}", seed));
}

std::vector<NamedProblem> with_random_ones(std::vector<NamedProblem> problems) {
  for (unsigned seed = 0; seed < 16; ++seed) problems.push_back(random_problem(seed));
  return problems;
}

}  // namespace

const std::vector<NamedProblem>& sweep() {
  constexpr auto kBefore = op::Conv::kBeforeActivation;
  constexpr auto kAfter = op::Conv::kAfterActivation;
  constexpr Unary kSilu{Unary::kSilu};
  constexpr Unary kRelu{Unary::kRelu};
  static const std::vector<NamedProblem> problems = with_random_ones({
      Geometry({2, 19, 21, 64}, 64, 3)
          .then(kSilu)
          .from(f16(128))
          .to(f16(192))
          .adding(kAfter, f16(128))
          .named("bottleneck"),
      Geometry({3, 13, 17, 96}, 128, 1).then(kRelu).adding(kBefore, f16(128)).named("pointwise"),
      Geometry({2, 23, 30, 32}, 48, 3, 2).then(kSilu).named("strided"),
      Geometry({2, 15, 14, 128}, 72, 1, 2).named("strided_pointwise"),
      Geometry({7, 5, 6, 48}, 64, 3).then(kRelu).named("stacked"),
      Geometry({6, 9, 7, 32}, 32, 3, 2).adding(kAfter, f16(32)).named("stacked_strided"),
      Geometry({1, 7, 7, 384}, 256, 3).then(kRelu).named("deep"),
      Geometry({1, 9, 11, 200}, 76, 3)
          .whole()
          .then(kSilu)
          .to(f16(80))
          .adding(kAfter, f16(80))
          .named("whole"),
      Geometry({2, 13, 17, 64}, 96, 1)
          .whole()
          .to(i8(96))
          .adding(kBefore, i8(96))
          .named("whole_to_int8"),
      Geometry({1, 23, 20, 3}, 16, 3, 2).whole().then(kSilu).from(f16(4)).named("whole_stem"),
      Geometry({1, 9, 8, 16}, 16, 3).whole().groups(16).named("whole_depthwise"),
      Geometry({2, 9, 13, 384}, 96, 1).scaled().adding(kBefore, f16(96)).named("scaled"),
      Geometry({1, 9, 11, 40}, 24, 3).scaled().groups(2).then(kRelu).named("scaled_groups"),
      Geometry({2, 1, 331, 384}, 768, 1).normalized().then({Unary::kGelu}).named("normalized"),
      Geometry({3, 7, 11, 104}, 200, 1)
          .normalized()
          .scaled()
          .from(f16(112))
          .to(f32(200))
          .adding(kAfter, f16(200))
          .named("normalized_tail"),
      Geometry({1, 1, 5, 32}, 4, 1).normalized().then(kRelu).named("normalized_narrow"),
      Geometry({1, 1, 700, 520}, 384, 1).then({Unary::kGeluTanh}).named("linear"),
      Geometry({1, 1, 600, 768}, 384, 1)
          .then({Unary::kGelu})
          .from(i8(768))
          .to(i8(384))
          .zero_points(-9, 0, -100)
          .named("int8_linear"),
      Geometry({1, 27, 33, 16}, 16, 3).then({Unary::kLeakyRelu, 0.1F}).named("narrow"),
      Geometry({2, 11, 9, 8}, 8, 3).then({Unary::kClip, 0, 1}).from(f16(24)).named("narrowest"),
      Geometry({1, 17, 18, 80}, 80, 3).then({Unary::kMish}).named("channel_tail"),
      Geometry({2, 10, 13, 72}, 255, 1).then({Unary::kSigmoid}).to(f32(255)).named("head"),
      Geometry({1, 13, 20, 128}, 36, 3).to(f16(36)).named("filter_tail"),
      Geometry({1, 12, 12, 51}, 51, 3)
          .from(f16(56))
          .adding(kAfter, f32(52))
          .named("odd_in_padding"),
      Geometry({1, 9, 14, 21}, 13, 3)
          .then({Unary::kGelu})
          .from(f16(23, false))
          .to(f16(15, false))
          .adding(kBefore, f16(13, false))
          .named("unaligned"),
      Geometry({3, 10, 18, 64}, 72, 1)
          .then(kSilu)
          .adding(kBefore, f16(80))
          .upsampled(2, 2)
          .named("upsampled_residual"),
      Geometry({2, 9, 14, 32}, 32, 3)
          .from(i8(32))
          .to({DType::kI8, 48, true, 6400})
          .adding(kAfter, i8(32))
          .upsampled(3, 2)
          .named("int8_upsampled_to_part"),
      Geometry({3, 11, 13, 48}, 45, 3).then({Unary::kSigmoid}).to(planes(143, 45)).named("planes"),
      Geometry({2, 9, 7, 80}, 80, 1).to(planes(100, 84)).named("planes_in_part"),
      Geometry({2, 5, 9, 32}, 96, 1)
          .to({DType::kF16, 48, true, 5 * 9 * 96, 9 * 48, 48, 9 * 96})
          .named("depth_to_space"),
      Geometry({2, 6, 8, 24}, 24, 3)
          .groups(24)
          .to({DType::kF16, 24, true, 2000})
          .adding(kBefore, f16(24))
          .upsampled(1, 4)
          .named("depthwise_to_part"),
      Geometry({2, 7, 6, 8}, 12, 3).groups(2).from(f32(8)).to(planes(42, 12)).named("fp32_planes"),
      Geometry({5, 1, 1, 512}, 100, 1).to(f32(100)).named("classifier"),
      Geometry({2, 37, 41, 3}, 16, 3, 2).then(kSilu).from(f16(4)).named("stem"),
      Geometry({1, 33, 30, 3}, 64, 7, 2).then(kRelu).from(f16(4)).named("wide_stem"),
      Geometry({1, 18, 19, 1}, 32, 3).then({Unary::kHardSwish}).from(f16(4)).named("grey_stem"),
      Geometry({1, 32, 48, 3}, 24, 1).window({{4, 4}, {4, 4}}).named("patches"),
      Geometry({2, 14, 16, 32}, 40, 1)
          .window({{3, 3}, {1, 1}, {2, 3}, {2, 3}, {2, 3}})
          .then({Unary::kGeluTanh})
          .named("dilated"),
      Geometry({2, 16, 19, 48}, 24, 1)
          .window({{2, 5}, {2, 1}, {1, 1}, {0, 3}, {1, 0}})
          .then({Unary::kHardSigmoid, 0.2F, 0.5F})
          .named("lopsided"),
      Geometry({1, 20, 22, 16}, 32, 1).window({{3, 3}, {3, 2}, {1, 2}}).named("unpadded"),
      Geometry({2, 6, 5, 16}, 16, 1)
          .window({{1, 1}, {1, 1}, {1, 1}, {1, 2}, {2, 1}})
          .named("framed"),
      Geometry({1, 11, 12, 64}, 96, 3).groups(4).adding(kAfter, f16(96)).named("grouped"),
      Geometry({1, 10, 9, 6}, 12, 3).groups(6).named("multiplier"),
      Geometry({2, 13, 15, 40}, 40, 3)
          .groups(40)
          .then(kSilu)
          .from(f16(64))
          .adding(kAfter, f16(48))
          .named("depthwise"),
      Geometry({1, 17, 14, 13}, 13, 5, 2).groups(13).from(f16(14)).named("depthwise_tail"),
      Geometry({1, 9, 10, 12}, 12, 7).groups(12).from(f32(12)).to(f32(12)).named("depthwise_fp32"),
      Geometry({2, 12, 11, 20}, 70, 3)
          .then(kSilu)
          .from(f32(24))
          .to(f32(72))
          .adding(kBefore, f32(70, false))
          .named("fp32"),
      Geometry({1, 15, 16, 3}, 10, 3, 2).from(f32(3)).named("fp32_to_fp16"),
      Geometry({2, 13, 17, 128}, 128, 3)
          .then(kSilu)
          .from(i8(256))
          .to(i8(144))
          .adding(kAfter, i8(128))
          .zero_points(0, -96, -112)
          .named("int8"),
      Geometry({3, 9, 14, 176}, 240, 1)
          .then(kRelu)
          .from(i8(176))
          .to(i8(240))
          .adding(kBefore, f16(240))
          .zero_points(-20, 0, -127)
          .named("int8_pointwise"),
      Geometry({1, 21, 18, 16}, 24, 3, 2).from(i8(16)).to(i8(32)).named("int8_narrow"),
      Geometry({1, 6, 7, 256}, 85, 3)
          .then({Unary::kSigmoid})
          .from(i8(256))
          .to(f32(85))
          .named("int8_head"),
      Geometry({1, 10, 11, 35}, 27, 3)
          .from(i8(36))
          .to(i8(27, false))
          .adding(kBefore, i8(29, false))
          .zero_points(0, 5, 3)
          .named("int8_odd"),
      Geometry({1, 9, 12, 36}, 36, 3)
          .groups(36)
          .then(kRelu)
          .from(i8(48))
          .to(i8(48))
          .named("int8_depthwise"),
      Geometry({1, 9, 8, 32}, 32, 3)
          .whole()
          .groups(32)
          .to(i8(32))
          .adding(kBefore, i8(32))
          .named("whole_depthwise_to_int8"),
      Geometry({1, 25, 28, 3}, 88, 3, 2).then(kSilu).from(f16(4)).to(i8(96)).named("int8_stem"),
  });
  return problems;
}

const ConvProblem& problem_named(std::string_view name) {
  return sweep()
      .at(std::ranges::find(sweep(), name, &NamedProblem::name) - sweep().begin())
      .problem;
}

std::vector<ConvTactic> likeliest_tactics(const ConvProblem& problem, const DeviceInfo& device) {
  conv::Explorer explorer(conv::all_candidates(problem, device), device);
  std::vector<ConvTactic> tactics;
  while (tactics.size() < 24 && explorer.has_more())
    tactics.push_back(explorer.tactic(explorer.start_next()));
  tactics.push_back({ConvTactic::kPlain});
  return tactics;
}

}  // namespace besra::cuda::test
