#include "backends/cuda/conv/launchers/gather.hpp"

#include <numeric>
#include <random>

#include "backends/cuda/conv/tuning/trial.hpp"
#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/driver/compiler.hpp"
#include "cuda/device_tensor.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

constexpr int64_t kImages = 3;

struct GatherCase {
  std::string name;
  int64_t channels, filters;
  op::Window window;
  DType input = DType::kF16;
  DType output = DType::kF16;

  ConvProblem problem(int64_t height, int64_t width) const {
    ConvProblem problem{.conv = {window, 1, {op::Unary::kRelu}},
                        .input_shape = {kImages, height, width, channels},
                        .filters = filters,
                        .input = {input, round_up(channels, 16)},
                        .output = {output, filters},
                        .images = kImages};
    problem.conv.integers = conv::TrialWeights(problem).integers;
    return problem;
  }
};

std::vector<GatherCase> gather_cases() {
  const op::Window three{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const op::Window uneven{{2, 5}, {1, 1}, {3, 1}, {1, 4}, {2, 0}};
  return {{"wide", 64, 256, three},
          {"to_floats", 80, 36, three, DType::kF16, DType::kF32},
          {"uneven", 51, 51, uneven},
          {"pointwise", 24, 300, {}, DType::kF16, DType::kF32},
          {"integers", 128, 136, three, DType::kI8, DType::kI8},
          {"integers_to_floats", 20, 8, three, DType::kI8, DType::kF32}};
}

/// One layer's operands on the device, and what the plain kernel makes of them.
struct GatherOperands {
  GatherOperands(const ConvProblem& given, const DeviceInfo& device, Kernels& kernels,
                 const Stream& stream, int seed)
      : problem(given) {
    const conv::TrialWeights weights(problem, seed);
    Shape padded = problem.input_shape;
    padded[3] = problem.input.pixel_stride;
    const float bound = problem.input.dtype == DType::kI8 ? 127 : 1;
    input = test::random_tensor(padded, seed, -bound, bound);
    // The padding of a pixel must not count.
    for (int64_t i = 0; bound == 1 && i < input.size(); ++i) {
      if (i % padded[3] >= problem.input_shape[3]) input.values<float>()[i] = NAN;
    }
    input = test::to_device(input.to(problem.input.dtype));
    output = test::to_device(Tensor(problem.output.dtype, problem.output_shape()));
    packed = uploaded(pack_gather_weights(problem, device, weights.weights, weights.bias));
    const Tensor plain = uploaded(weights.plain);
    const Tensor alarms = test::to_device(Tensor(DType::kI32, {kImages}));
    kernels.launch(conv_launch(problem, {ConvTactic::kPlain},
                               {at(input), at(output), 0, at(plain), at(alarms)}),
                   stream);
    dense = test::to_host(output, stream).to(DType::kF32);
    pixels.resize(extent_between(padded, 0, 3));
    std::iota(pixels.begin(), pixels.end(), 0);
    std::shuffle(pixels.begin(), pixels.end(), std::mt19937(seed));
  }

  static Address at(const Tensor& tensor) { return reinterpret_cast<Address>(tensor.data()); }
  static Tensor uploaded(std::vector<std::byte> bytes) {
    return test::to_device(Tensor::borrow(DType::kU8, {std::ssize(bytes)}, bytes.data()));
  }

  /// Lists the first `count` of the pixels. The output becomes zeros.
  GatheredLayer list(int count, const Stream& stream) {
    std::vector<int> numbers(pixels.begin(), pixels.begin() + count);
    expected = Tensor(DType::kF32, dense.shape());
    std::ranges::fill(expected.values<float>(), 0.0F);
    for (const int pixel : numbers) {
      std::ranges::copy(dense.values<float>().subspan(pixel * problem.filters, problem.filters),
                        &expected.values<float>()[pixel * problem.filters]);
    }
    numbers.push_back(count);
    listed = test::to_device(make_vector(numbers));
    stream.fill(at(output), 0, output.byte_size());
    return {as_pointer<char>(at(input)),
            as_pointer<char>(at(output)),
            as_pointer<char>(at(packed)),
            as_pointer<unsigned>(at(listed)),
            as_pointer<unsigned>(at(listed)) + count,
            static_cast<unsigned>(problem.input_shape[1]),
            static_cast<unsigned>(problem.input_shape[2])};
  }

  ConvProblem problem;
  Tensor input, output, packed, listed;
  Tensor dense, expected;
  std::vector<int> pixels;
};

class Gather : public test::GpuTest, public testing::WithParamInterface<GatherCase> {};

TEST_P(Gather, ComputesTheListedPixelsAndNoOthers) {
  const Stream stream;
  Kernels kernels;
  for (const bool allows_wgmma : {true, false}) {
    DeviceInfo device = Device::current().info();
    if (allows_wgmma && !device.has_wgmma) continue;
    device.has_wgmma = allows_wgmma;
    // With so few blocks, the counts below lead to every shape of tile, and to several in a block.
    device.multiprocessors = 4;
    std::array layers{GatherOperands(GetParam().problem(9, 19), device, kernels, stream, 1),
                      GatherOperands(GetParam().problem(5, 2), device, kernels, stream, 2)};
    const Tensor alarms = test::to_device(make_vector(std::vector<int>(kImages)));
    for (const auto& [first, second] :
         {std::pair{0, 0}, {1, 0}, {0, 7}, {64, 30}, {100, 29}, {380, 30}, {513, 1}}) {
      const std::array listed{layers[0].list(first, stream), layers[1].list(second, stream)};
      kernels.launch(gather_launch(layers[0].problem, device, listed, GatherOperands::at(alarms)),
                     stream);
      for (const GatherOperands& layer : layers) {
        // An integer that lies half-way may round the other way.
        ASSERT_TRUE(test::all_close(test::to_host(layer.output, stream).to(DType::kF32),
                                    layer.expected, GetParam().output == DType::kI8 ? 1 : 1e-3,
                                    1e-3))
            << first << " and " << second << " pixels, wgmma " << allows_wgmma;
      }
    }
    EXPECT_EQ(std::ranges::count(test::to_host(alarms, stream).values<int>(), 0), kImages);
  }
}

INSTANTIATE_TEST_SUITE_P(, Gather, testing::ValuesIn(gather_cases()),
                         [](const auto& info) { return info.param.name; });

using GatherAlarms = test::GpuTest;

TEST_F(GatherAlarms, AreRaisedForTheImageWhoseListedWindowHasAnInfinity) {
  const Stream stream;
  Kernels kernels;
  const DeviceInfo& device = Device::current().info();
  GatherOperands layer(gather_cases()[1].problem(9, 19), device, kernels, stream, 1);
  const std::uint16_t infinity = 0x7c00;
  for (const int pixel : {5, 9 * 19 + 20}) {
    stream.upload(GatherOperands::at(layer.input) + 2 * pixel * layer.problem.input.pixel_stride,
                  std::as_bytes(std::span(&infinity, 1)));
  }
  layer.pixels = {7, 9 * 19, 2 * 9 * 19};
  const Tensor alarms = test::to_device(make_vector(std::vector<int>(kImages)));
  kernels.launch(gather_launch(layer.problem, device, std::array{layer.list(3, stream)},
                               GatherOperands::at(alarms)),
                 stream);
  EXPECT_TRUE(test::all_close(test::to_host(alarms, stream), make_vector(std::vector{0, 1, 0}), 0));
}

TEST(GatherKernel, FitsTheOldestCardAndCompilesForIt) {
  const DeviceInfo card = card_named("t4");
  for (const int index : {0, 4}) {
    const Launch launch = gather_launch(gather_cases()[index].problem(9, 19), card,
                                        std::array<GatheredLayer, 2>{}, 0);
    EXPECT_LE(launch.shared_bytes, card.shared_bytes_per_block);
    EXPECT_FALSE(compile_kernel(launch.kernel, card.capability).code.empty());
  }
}

}  // namespace
}  // namespace besra::cuda
