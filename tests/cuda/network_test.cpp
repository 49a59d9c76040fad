#include "backends/cuda/driver/kernels.hpp"
#include "backends/cuda/plan/network_plan.hpp"
#include "backends/registry/registry.hpp"
#include "cuda/device_tensor.hpp"
#include "cuda/samples.hpp"
#include "cuda/warnings.hpp"
#include "reference/reference.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

using test::Sketch;

std::unique_ptr<Backend> gpu_backend(Precision precision = Precision::kAuto) {
  return make_backend({.device = "cuda", .precision = precision});
}

Tensor stacked(std::vector<Tensor> parts) {
  for (Tensor& part : parts) part = part.reshaped({1, part.size()});
  return reference::evaluate(op::Concat{0}, parts).front();
}

/// Runs a batch of the sketch's inputs, each rotated by its place in the batch.
void expect_reference(const Sketch& sketch, Precision precision, int parts, bool rounds) {
  std::vector<std::vector<Tensor>> inputs(sketch.inputs.size());
  std::vector<std::vector<Tensor>> expected(sketch.graph.outputs().size());
  for (int part = 0; part < parts; ++part) {
    std::vector<Tensor> own;
    for (const Tensor& input : sketch.inputs) {
      auto* bytes = static_cast<std::byte*>(own.emplace_back(input.clone()).data());
      std::rotate(bytes, bytes + part % input.size() * size_of(input.dtype()),
                  bytes + input.byte_size());
      inputs[own.size() - 1].push_back(own.back());
    }
    const std::vector<Tensor> results = reference::run(sketch.graph, own);
    for (std::size_t i = 0; i < results.size(); ++i) expected[i].push_back(results[i]);
  }
  std::vector<Tensor> batch;
  std::vector<Tensor> outputs;
  std::ranges::transform(inputs, std::back_inserter(batch), stacked);
  outputs.reserve(expected.size());
  for (const auto& all : expected)
    outputs.emplace_back(all[0].dtype(), Shape{parts, all[0].size()});
  const test::Warnings warnings;
  gpu_backend(precision)->compile_batch(sketch.graph, parts)->run(batch, outputs);
  EXPECT_THAT(warnings.all(), testing::IsEmpty());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (rounds) {
      EXPECT_LT(test::relative_error(outputs[i], stacked(expected[i])), 2e-3) << "output " << i;
    } else {
      EXPECT_TRUE(test::all_close(outputs[i], stacked(expected[i]), 2e-5, 2e-5)) << "output " << i;
    }
  }
}

class Primitives : public test::GpuTest, public testing::WithParamInterface<test::Sample> {};

TEST_P(Primitives, MatchTheReferenceInFp32) {
  expect_reference(GetParam().sketch(), Precision::kFp32, 1, false);
}

TEST_P(Primitives, MatchTheReferenceInAnFp16Batch) {
  expect_reference(GetParam().sketch(), Precision::kFp16, 3, GetParam().has_products);
}

INSTANTIATE_TEST_SUITE_P(Samples, Primitives, testing::ValuesIn(test::samples()),
                         testing::PrintToStringParamName());

using Networks = test::GpuTest;

TEST_F(Networks, StoreALargeHeadsScoresBesideItsDecodedBoxes) {
  Sketch s;
  const ValueId map = s.conv(s.input({1, 40, 48, 8}), 16);
  std::vector<ValueId> sides;
  std::vector<ValueId> logits;
  for (const ValueId level : {map, s.conv(map, 16, 3, 2)}) {
    const int64_t pixels = s.graph.type(level).size() / 16;
    sides.push_back(s.add(op::Reshape{{1, pixels, 4, 16}}, {s.conv(level, 64)}));
    const ValueId sums = s.add(op::Conv{}, {level, s.constant({21, 16, 1, 1}), s.constant({21})});
    logits.push_back(s.add(op::Reshape{{1, pixels, 21}}, {sums}));
  }
  const ValueId bins = s.add(op::Softmax{3}, {s.add(op::Concat{1}, sides)});
  const ValueId boxes =
      s.add(op::Reshape{{1, 2400, 4}}, {s.add(op::Reduce{op::Reduce::kMax, {3}}, {bins})});
  const ValueId scores = s.add(op::Unary{op::Unary::kSigmoid}, {s.add(op::Concat{1}, logits)});
  s.show(op::Transpose{{0, 2, 1}}, {s.add(op::Concat{2}, {boxes, scores})});

  const NetworkPlan plan = plan_network(s.graph, {.images = 3});
  const auto is_planar = [](const Place& at) { return at.part && at.part->band_stride == 2400; };
  EXPECT_EQ(std::ranges::count_if(plan.layout.places, is_planar), 2);
  expect_reference(s, Precision::kFp16, 3, true);
}

// The squares of these values are past FP16's largest number.
TEST_F(Networks, NormaliseLargeValuesInFp16) {
  using op::Binary;
  Sketch s;
  const ValueId x =
      s.conv(s.add(op::Unary{op::Unary::kRelu}, {s.input({1, 2, 9, 64}, 100, 500)}), 64);
  const ValueId centred =
      s.add(Binary{Binary::kSub}, {x, s.add(op::Reduce{op::Reduce::kMean, {3}}, {x})});
  const ValueId squares = s.add(Binary{Binary::kMul}, {centred, centred});
  const ValueId spread =
      s.add(op::Unary{op::Unary::kSqrt}, {s.add(op::Reduce{op::Reduce::kMean, {3}}, {squares})});
  s.show(s.conv(s.add(Binary{Binary::kDiv}, {centred, spread}), 32));
  s.show(s.conv(s.add(op::LayerNorm{}, {x, s.constant({64}), s.constant({64})}), 32));
  expect_reference(s, Precision::kAuto, 1, true);
}

/// Runs `statement` of x, y and scratch for each element on the GPU, and doubles on the CPU.
class Doubler final : public CustomOperator {
 public:
  Doubler(Kernels& kernels, const std::string& statement)
      : kernels_(kernels),
        source_{"twice",
                "extern \"C\" __global__ void twice(float* x, float* y, float* scratch) { const "
                "int i = blockIdx.x; " +
                    statement + " }"} {
    kernels.prepare(std::span(&source_, 1));
  }

  const std::string& name() const override { return source_.entry; }
  std::vector<TensorType> infer(std::span<const TensorType> inputs) const override {
    return {inputs[0]};
  }
  std::size_t workspace_bytes(std::span<const TensorType> inputs) const override {
    return inputs[0].byte_size();
  }
  std::unique_ptr<CustomOperator> clone() const override {
    return std::make_unique<Doubler>(*this);
  }
  std::vector<std::byte> save() const override { return {}; }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void*) override {
    std::ranges::transform(inputs[0].values<float>(), outputs[0].values<float>().begin(),
                           [](float x) { return 2 * x; });
  }
  void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* workspace,
               void* stream) override {
    kernels_.launch({.kernel = source_,
                     .grid = {inputs[0].size()},
                     .arguments = Arguments::of(inputs[0].data(), outputs[0].data(), workspace)},
                    Stream(static_cast<CUstream>(stream)));
  }

 private:
  Kernels& kernels_;
  KernelSource source_;
};

Sketch around(std::shared_ptr<const CustomOperator> custom) {
  Sketch s;
  const ValueId x = s.channels(s.conv(s.input({1, 4, 4, 16}), 32), 8, 12);
  s.show(s.conv(s.add(op::Custom{std::move(custom)}, {x}), 16));
  return s;
}

TEST_F(Networks, RunCustomOperatorsInsideTheGraph) {
  Kernels kernels;
  expect_reference(
      around(std::make_shared<Doubler>(kernels, "scratch[i] = x[i]; y[i] = scratch[i] + x[i];")),
      Precision::kAuto, 2, true);
}

template <class Action>
ErrorCode code_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  return {};
}

using NetworksDeathTest = test::GpuTest;

// In a process of its own, because CUDA cannot be used again after a fault.
TEST_F(NetworksDeathTest, ReportALostDevice) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fault = [] {
    Kernels kernels;
    const Sketch s = around(std::make_shared<Doubler>(kernels, "__trap();"));
    const auto backend = gpu_backend();
    const auto program = backend->compile(s.graph);
    const auto run = [&] { program->run(s.inputs, allocate(s.graph.types(s.graph.outputs()))); };
    const ErrorCode first = code_of(run);
    return first == ErrorCode::kDeviceLost && code_of(run) == first;
  };
  EXPECT_EXIT(std::exit(fault() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST_F(Networks, ReportALackOfMemoryAndGoOn) {
  Sketch s;
  s.show(op::Expand{{1 << 30}}, {s.input({1})});
  EXPECT_EQ(code_of([&] { gpu_backend()->compile_batch(s.graph, 1024); }), ErrorCode::kOutOfMemory);
  expect_reference(test::sample_named("types"), Precision::kAuto, 1, false);
}

TEST_F(Networks, RefuseAGpuThatIsNotThere) {
  EXPECT_EQ(code_of([] { make_backend({.device = "cuda:999"}); }), ErrorCode::kDeviceUnavailable);
}

TEST_F(Networks, RunOnTheCallersBuffersAndStreams) {
  const Sketch s = test::sample_named("detector");
  const auto backend = gpu_backend();
  const auto program = backend->compile(s.graph);
  std::vector<Tensor> expected = allocate(s.graph.types(s.graph.outputs()));
  for (const unsigned seed : {1, 2}) {
    const Tensor input = test::random_tensor(s.inputs[0].shape(), seed);
    program->run({&input, 1}, expected);
    const Stream stream;
    const std::array inputs{test::to_device(input)};
    const std::array outputs{test::to_device(Tensor(DType::kF32, expected[0].shape())),
                             test::to_device(Tensor(DType::kF32, expected[1].shape()))};
    program->enqueue(inputs, outputs, stream.handle());
    for (const int i : {0, 1}) {
      EXPECT_TRUE(test::all_close(test::to_host(outputs[i], stream), expected[i], 0, 0));
    }
    EXPECT_THAT([&] { program->enqueue({&input, 1}, outputs, stream.handle()); },
                test::fails_with("input 0 is not in memory that GPU 0 can reach"));
  }
}

TEST_F(Networks, ProfileEveryStep) {
  const Sketch s = test::sample_named("detector");
  const std::vector<Tensor> outputs = allocate(s.graph.types(s.graph.outputs()));
  double flops = 0;
  for (const StepTime& step : gpu_backend()->compile(s.graph)->profile(s.inputs, outputs)) {
    EXPECT_GT(step.milliseconds, 0) << step.kernel;
    flops += step.flops;
  }
  EXPECT_EQ(flops, count_flops(s.graph));
}

}  // namespace
}  // namespace besra::cuda
