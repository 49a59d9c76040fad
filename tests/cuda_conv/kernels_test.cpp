// Each family of kernels against the reference, on a GPU.

#include <random>

#include "backends/cuda/conv/launchers/family.hpp"
#include "backends/cuda/conv/launchers/mma.hpp"
#include "backends/cuda/conv/launchers/rounding.hpp"
#include "backends/cuda/conv/launchers/wgmma.hpp"
#include "backends/cuda/conv/tuning/trial.hpp"
#include "cuda_conv/problems.hpp"
#include "reference/reference.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda::test {
namespace {

using besra::test::all_close;
using besra::test::random_tensor;

/// An image on the device, with all bits set between its pixels and on both sides: a NaN, or -1.
class DeviceImage {
 public:
  DeviceImage(const Shape& shape, const ConvOperand& operand, op::Coding coding)
      : shape_(shape),
        operand_(operand),
        scales_(std::move(coding.scales)),
        zero_(static_cast<float>(coding.zero)),
        margin_(operand.aligned ? 64 : 65),
        size_(2 * margin_ + shape[0] * operand.image_size(shape)),
        memory_(size_ * size_of(operand.dtype)) {}

  Address address() const { return memory_.address() + margin_ * size_of(operand_.dtype); }

  /// The whole buffer if the image held `values`, before any rounding.
  Tensor laid_out(const Tensor& values) const {
    std::vector<float> all(size_, is_int8() ? -1 : NAN);
    const std::span<const float> from = values.values<const float>();
    for (int64_t index = 0; index < values.size(); ++index) {
      all[place_of(index)] =
          is_int8() ? std::clamp(from[index] / scale_at(index) + zero_, -128.0F, 127.0F)
                    : from[index];
    }
    return make_vector(all);
  }

  /// Returns the values that it then holds.
  Tensor randomize(const Stream& stream, unsigned seed) const {
    Tensor values =
        random_tensor(shape_, seed).to(is_int8() ? DType::kF32 : operand_.dtype).to(DType::kF32);
    if (is_int8()) {
      int64_t index = 0;
      for (float& value : values.values<float>())
        value = (std::floor(value * 128) - zero_) * scale_at(index++);
    }
    put(values, stream);
    return values;
  }

  /// Makes one channel of an FP16 image minus infinity, as an overflow would, in all its pixels.
  void overflow(const Tensor& values, int64_t channel, const Stream& stream) const {
    Tensor spoiled = values.clone();
    for (int64_t i = channel; i < spoiled.size(); i += shape_[3])
      spoiled.values<float>()[i] = -INFINITY;
    put(spoiled, stream);
  }

  void put(const Tensor& values, const Stream& stream) const {
    const Tensor whole = laid_out(values);
    if (is_int8()) {
      for (float& value : whole.values<float>()) value = std::round(value);
    }
    const Tensor stored = whole.to(operand_.dtype);
    stream.upload(memory_.address(), {static_cast<std::byte*>(stored.data()), memory_.size()});
  }

  /// Whether the image is FP16, and some element of it is not finite.
  bool shows_overflow(const Stream& stream) const {
    if (operand_.dtype != DType::kF16) return false;
    const auto non_finite = [](const Tensor& whole) {
      const Tensor floats = whole.to(DType::kF32);
      return std::ranges::count_if(floats.values<float>(),
                                   [](float x) { return !std::isfinite(x); });
    };
    return non_finite(download(stream)) > size_ - element_count(shape_);
  }

  void clear(const Stream& stream) const { stream.fill(memory_.address(), 0xff, memory_.size()); }

  /// Allows for rounding to the image's type, and a little more for the sums and the activation.
  testing::AssertionResult holds(const Tensor& whole, const Stream& stream) const {
    const Tensor stored = download(stream);
    if (is_int8()) return all_close(stored.to(DType::kF32), whole, 0.51, 0);
    const double tolerance = operand_.dtype == DType::kF16 ? 1e-3 : 5e-5;
    return all_close(stored.to(DType::kF32), whole, tolerance, tolerance);
  }

 private:
  Tensor download(const Stream& stream) const {
    Tensor stored(operand_.dtype, {size_});
    stream.download({static_cast<std::byte*>(stored.data()), memory_.size()}, memory_.address());
    stream.synchronize();
    return stored;
  }

  int64_t place_of(int64_t index) const {
    const auto [channel, x] = std::pair(index % shape_[3], index / shape_[3] % shape_[2]);
    const int64_t row = index / shape_[3] / shape_[2];
    const ConvOperand& at = operand_;
    return margin_ + row / shape_[1] * at.image_size(shape_) +
           row % shape_[1] * (at.row_stride != 0 ? at.row_stride : shape_[2] * at.pixel_stride) +
           x * at.pixel_stride +
           (at.band_stride != 0 ? channel / at.band * at.band_stride + channel % at.band : channel);
  }

  bool is_int8() const { return operand_.dtype == DType::kI8; }

  float scale_at(int64_t index) const { return scales_.empty() ? 1 : scales_[index % shape_[3]]; }

  Shape shape_;
  ConvOperand operand_;
  std::vector<float> scales_;
  float zero_;
  int64_t margin_, size_;
  DeviceMemory memory_;
};

/// What the weights stand for in the kernels' arithmetic.
Tensor effective_weights(const ConvProblem& problem, const conv::TrialWeights& given) {
  if (conv::Geometry(problem).has_half_weights() && !problem.has_integer_weights) {
    // Scaling the filters by powers of two changes nothing but the subnormal weights' rounding.
    return conv::round_filters(problem.norm_epsilon ? conv::center_filters(given.weights)
                                                    : given.weights)
        .to(DType::kF16)
        .to(DType::kF32);
  }
  Tensor weights = given.weights.to(DType::kF32);
  if (problem.input.dtype == DType::kI8) {
    const std::span<float> values = weights.values<float>();
    for (int64_t index = 0; index < weights.size(); ++index) {
      values[index] *= given.integers.sum_scales[index * problem.filters / weights.size()];
    }
  }
  return weights;
}

/// The likeliest few, and a seeded sample of each family: $BESRA_CONV_SAMPLES of them, twice over.
/// On a device of two multiprocessors even a small layer gives each block many tiles.
std::vector<ConvTactic> tactics_to_test(const ConvProblem& problem) {
  const char* setting = std::getenv("BESRA_CONV_SAMPLES");
  const int samples = setting == nullptr ? 2 : std::stoi(setting);
  DeviceInfo device = Device::current().info();
  std::vector<ConvTactic> tactics = likeliest_tactics(problem, device);
  tactics.erase(tactics.begin() + std::min<int64_t>(samples, std::ssize(tactics) - 1),
                tactics.end() - 1);
  std::mt19937 engine(element_count(problem.input_shape) + samples);
  for (const int multiprocessors : {device.multiprocessors, 2}) {
    device.multiprocessors = multiprocessors;
    std::vector<conv::Candidate> candidates = conv::all_candidates(problem, device);
    if (device.has_wgmma) {  // It would not choose these itself.
      std::ranges::copy_if(conv::all_candidates(problem, under_limits(device, "mma")),
                           std::back_inserter(candidates), [](const conv::Candidate& candidate) {
                             return candidate.tactic.family == ConvTactic::kWide;
                           });
    }
    std::ranges::shuffle(candidates, engine);
    std::map<std::pair<ConvTactic::Family, bool>, int> taken;
    for (const conv::Candidate& candidate : candidates) {
      const bool multicasts = candidate.tactic.family == ConvTactic::kWgmma &&
                              conv::parameters_of<conv::Wgmma>(candidate.tactic).multicasts != 0;
      if (taken[{candidate.tactic.family, multicasts}]++ < samples)
        tactics.push_back(candidate.tactic);
    }
  }
  return tactics;
}

class ConvKernels : public besra::test::GpuTest,
                    public testing::WithParamInterface<NamedProblem> {};

TEST_P(ConvKernels, MatchTheReferenceWriteNothingElseAndLoseNoOverflow) {
  const ConvProblem& problem = GetParam().problem;
  const Stream stream;
  const conv::TrialWeights weights(problem);
  const DeviceImage input(problem.input_shape, problem.input,
                          {.zero = weights.integers.input_zero});
  const DeviceImage residual(problem.residual_shape(), problem.residual, weights.integers.residual);
  const DeviceImage output(problem.output_shape(), problem.output, weights.integers.output);
  std::vector operands{input.randomize(stream, 3), effective_weights(problem, weights),
                       weights.bias};
  if (problem.conv.residual != op::Conv::kNoResidual) {
    operands.push_back(residual.randomize(stream, 4));
  }
  op::Conv on_reals = problem.conv;
  on_reals.integers = {};
  std::vector seen = operands;
  if (seen.size() > 3) {
    seen[3] = reference::evaluate(op::Upsample{problem.residual_upsampling}, {&seen[3], 1}).front();
  }
  if (problem.norm_epsilon) {
    const int64_t channels = problem.input_shape[3];
    const std::array inputs{operands[0], make_vector(std::vector(channels, 1.0F)),
                            Tensor(DType::kF32, {channels})};
    seen[0] = reference::evaluate(op::LayerNorm{*problem.norm_epsilon}, inputs).front();
  }
  const Tensor expected = output.laid_out(reference::evaluate(on_reals, seen).front());

  const std::vector<ConvTactic> tactics = tactics_to_test(problem);
  std::vector<Launch> launches;
  launches.reserve(tactics.size());
  for (const ConvTactic& tactic : tactics) launches.push_back(conv_kernel(problem, tactic));
  Kernels kernels;
  kernels.prepare(launches);
  const DeviceMemory alarm(sizeof(int));
  const auto raises_alarm = [&](const Launch& launch) {
    int raised = 0;
    stream.fill(alarm.address(), 0, alarm.size());
    output.clear(stream);
    kernels.launch(launch, stream);
    stream.download(std::as_writable_bytes(std::span(&raised, 1)), alarm.address());
    stream.synchronize();
    return raised != 0;
  };
  for (const ConvTactic& tactic : tactics) {
    SCOPED_TRACE(to_string(tactic));
    const std::vector<std::byte> packed = weights.pack(problem, tactic);
    const DeviceMemory constants(packed.size());
    stream.upload(constants.address(), packed);
    const ConvAddresses addresses{input.address(), output.address(), residual.address(),
                                  constants.address(), alarm.address()};
    for (const ConvOrder order : {ConvOrder::kForwards, ConvOrder::kBackwards}) {
      EXPECT_FALSE(raises_alarm(conv_launch(problem, tactic, addresses, order)));
      EXPECT_TRUE(output.holds(expected, stream));
    }
    const auto expect_noticed = [&](const DeviceImage& image, const Tensor& values) {
      image.overflow(values, values.shape()[3] - 1, stream);
      EXPECT_TRUE(raises_alarm(conv_launch(problem, tactic, addresses)) ||
                  output.shows_overflow(stream));
      image.put(values, stream);
    };
    if (problem.input.dtype == DType::kF16) expect_noticed(input, operands[0]);
    if (operands.size() > 3 && problem.residual.dtype == DType::kF16)
      expect_noticed(residual, operands[3]);
  }
}

INSTANTIATE_TEST_SUITE_P(Sweep, ConvKernels, testing::ValuesIn(sweep()),
                         [](const auto& tested) { return tested.param.name; });

}  // namespace
}  // namespace besra::cuda::test
