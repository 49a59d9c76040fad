// Each family of kernels against the reference, on a GPU.

#include <random>

#include "backends/cuda/conv/family.hpp"
#include "backends/cuda/driver/kernels.hpp"
#include "cuda_conv/problems.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra::cuda::test {
namespace {

using besra::test::all_close;
using besra::test::random_tensor;

/// An image on the device, with NaNs between its pixels and on both sides.
class DeviceImage {
 public:
  DeviceImage(const Shape& shape, const ConvOperand& operand)
      : shape_(shape),
        operand_(operand),
        margin_(operand.aligned ? 64 : 65),
        size_(2 * margin_ + extent_between(shape, 0, 3) * operand.pixel_stride),
        memory_(size_ * size_of(operand.dtype)) {}

  Address address() const { return memory_.address() + margin_ * size_of(operand_.dtype); }

  /// The whole buffer, in FP32, if the image held `values`.
  Tensor laid_out(const Tensor& values) const {
    std::vector<float> all(size_, NAN);
    const std::span<const float> from = values.values<const float>();
    for (int64_t index = 0; index < values.size(); ++index) {
      all[margin_ + index / shape_[3] * operand_.pixel_stride + index % shape_[3]] = from[index];
    }
    return make_vector(all);
  }

  /// Returns the values as they are stored.
  Tensor randomize(const Stream& stream, unsigned seed) const {
    Tensor values = random_tensor(shape_, seed).to(operand_.dtype).to(DType::kF32);
    const Tensor stored = laid_out(values).to(operand_.dtype);
    stream.upload(memory_.address(), {static_cast<std::byte*>(stored.data()), memory_.size()});
    return values;
  }

  void clear(const Stream& stream) const { stream.fill(memory_.address(), 0xff, memory_.size()); }

  Tensor download(const Stream& stream) const {
    const Tensor stored(operand_.dtype, {size_});
    stream.download({static_cast<std::byte*>(stored.data()), memory_.size()}, memory_.address());
    stream.synchronize();
    return stored.to(DType::kF32);
  }

 private:
  Shape shape_;
  ConvOperand operand_;
  int64_t margin_, size_;
  DeviceMemory memory_;
};

/// The likeliest few, and a seeded sample of each family: $BESRA_CONV_SAMPLES of them, twice over.
/// On a device of two multiprocessors even a small layer gives each block many tiles.
std::vector<ConvTactic> tactics_to_test(const ConvProblem& problem) {
  const char* setting = std::getenv("BESRA_CONV_SAMPLES");
  const int samples = setting == nullptr ? 2 : std::stoi(setting);
  DeviceInfo device = Device::current().info();
  std::vector<ConvTactic> tactics = conv_candidates(problem, device);
  tactics.erase(tactics.begin() + std::min<int64_t>(samples, std::ssize(tactics) - 1),
                tactics.end() - 1);
  std::mt19937 engine(element_count(problem.input_shape) + samples);
  for (const int multiprocessors : {device.multiprocessors, 2}) {
    device.multiprocessors = multiprocessors;
    std::vector<conv::Candidate> candidates = conv::all_candidates(problem, device);
    std::ranges::shuffle(candidates, engine);
    std::map<ConvTactic::Family, int> taken;
    for (const conv::Candidate& candidate : candidates) {
      if (taken[candidate.tactic.family]++ < samples) tactics.push_back(candidate.tactic);
    }
  }
  return tactics;
}

class ConvKernels : public GpuTest, public testing::WithParamInterface<NamedProblem> {};

TEST_P(ConvKernels, MatchTheReferenceAndWriteNothingElse) {
  const ConvProblem& problem = GetParam().problem;
  const Stream stream;
  const DeviceImage input(problem.input_shape, problem.input);
  const DeviceImage residual(problem.output_shape(), problem.residual);
  const DeviceImage output(problem.output_shape(), problem.output);
  const Shape weight_shape{problem.filters, problem.input_shape[3] / problem.conv.groups,
                           problem.conv.window.size[0], problem.conv.window.size[1]};
  const float bound = 4 / std::sqrt(static_cast<float>(extent_between(weight_shape, 1, 4)));
  const Tensor weights = random_tensor(weight_shape, 1, -bound, bound);
  const Tensor bias = random_tensor({problem.filters}, 2);
  std::vector operands{input.randomize(stream, 3), weights.to(problem.input.dtype).to(DType::kF32),
                       bias};
  if (problem.conv.residual != op::Conv::kNoResidual) {
    operands.push_back(residual.randomize(stream, 4));
  }
  const Tensor expected = output.laid_out(reference::evaluate(problem.conv, operands).front());
  // Rounding to FP16 alone moves a value by up to 2^-11 of itself.
  const double tolerance = problem.output.dtype == DType::kF16 ? 1e-3 : 5e-5;

  const std::vector<ConvTactic> tactics = tactics_to_test(problem);
  std::vector<Launch> launches;
  launches.reserve(tactics.size());
  for (const ConvTactic& tactic : tactics) launches.push_back(conv_kernel(problem, tactic));
  Kernels kernels;
  kernels.prepare(launches);
  for (const ConvTactic& tactic : tactics) {
    SCOPED_TRACE(to_string(tactic));
    const std::vector<std::byte> packed = pack_conv_weights(problem, tactic, weights, bias);
    const DeviceMemory constants(packed.size());
    stream.upload(constants.address(), packed);
    const ConvAddresses addresses{input.address(), output.address(), residual.address(),
                                  constants.address()};
    for (const ConvOrder order : {ConvOrder::kForwards, ConvOrder::kBackwards}) {
      output.clear(stream);
      kernels.launch(conv_launch(problem, tactic, addresses, order), stream);
      Tensor actual;
      ASSERT_NO_THROW(actual = output.download(stream));
      EXPECT_TRUE(all_close(actual, expected, tolerance, tolerance));
    }
  }
  RecordProperty("tactics", static_cast<int>(tactics.size()));
}

INSTANTIATE_TEST_SUITE_P(Sweep, ConvKernels, testing::ValuesIn(sweep()),
                         [](const auto& tested) { return tested.param.name; });

}  // namespace
}  // namespace besra::cuda::test
