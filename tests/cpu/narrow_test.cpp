// The INT8 and BF16 convolutions, on each kernel that this processor has, against the reference.
#include <bit>

#include "trial.hpp"

namespace besra::test {
namespace {

using cpu::DotKernel;

/// Does in plain loops what a kernel with AMX's sizes does, so that every machine tests the code
/// around those.
template <DotKernel::Operand kOperand, int kVectors>
void multiply_plainly(const cpu::DotProduct& p) {
  constexpr bool kIsBf16 = kOperand == DotKernel::kBf16;
  using Sum = std::conditional_t<kIsBf16, float, std::int32_t>;
  using A = std::conditional_t<kOperand == DotKernel::kU8, std::uint8_t, std::int8_t>;
  const auto widen = [](const std::byte* at) {
    return std::bit_cast<float>(static_cast<unsigned>(at[0]) << 16 | static_cast<unsigned>(at[1])
                                                                         << 24);
  };
  for (int64_t row = 0; row < round_up(p.rows, 32); ++row) {
    Sum* sums = reinterpret_cast<Sum*>(p.sums + row * p.sums_row_bytes);
    std::fill_n(sums, 16 * kVectors, 0);
    const std::byte* b = p.b;
    for (int64_t word = 0; word < p.segments * p.words; ++word) {
      const std::byte* a =
          p.a + row * p.row_bytes + p.segment_offsets[word / p.words] + word % p.words * 4;
      for (int i = 0; i < 16 * kVectors; ++i, b += 4) {
        if constexpr (kIsBf16) {
          sums[i] += widen(a) * widen(b) + widen(a + 2) * widen(b + 2);
        } else {
          for (int k = 0; k < 4; ++k)
            sums[i] += static_cast<A>(a[k]) * static_cast<std::int8_t>(b[k]);
        }
      }
    }
  }
}

template <DotKernel::Operand kOperand>
DotKernel plain_kernel(std::string_view name) {
  return {name, kOperand, 32,
          16,   2,        {nullptr, &multiply_plainly<kOperand, 1>, &multiply_plainly<kOperand, 2>},
          16};
}

class KernelTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    std::vector kernels{plain_kernel<DotKernel::kU8>("plain-u8"),
                        plain_kernel<DotKernel::kI8>("plain-i8"),
                        plain_kernel<DotKernel::kBf16>("plain-bf16")};
    for (const Isa isa : supported_isas()) {
      std::ranges::copy(cpu::integer_kernels(isa), std::back_inserter(kernels));
      std::ranges::copy(cpu::bf16_kernels(isa), std::back_inserter(kernels));
    }
    const auto found = std::ranges::find(kernels, GetParam(), &DotKernel::name);
    if (found == kernels.end()) GTEST_SKIP() << "this processor lacks " << GetParam();
    kernel_ = *found;
  }

  Trial make_trial(unsigned seed) const {
    Trial trial(seed);
    trial.adjust = [kernel = kernel_, seed](cpu::Machine& machine) {
      (kernel.operand == DotKernel::kBf16 ? machine.bf16 : machine.integers) = kernel;
      if (seed % 2 == 1) machine.l2_bytes = 16 << 10;  // Cuts small layers into many tasks.
    };
    return trial;
  }

  /// The plain kernels are slow.
  unsigned rounds() const { return kernel_.name.starts_with("plain") ? 24 : 80; }
  DType dtype() const { return kernel_.operand == DotKernel::kI8 ? DType::kI8 : DType::kU8; }

  DotKernel kernel_;
};

struct Problem {
  op::Conv conv;
  Shape input;
  Shape weights;
};

Problem random_problem(Trial& trial) {
  op::Conv conv{.activation = {trial.pick(0, 1) == 0 ? op::Unary::kIdentity : op::Unary::kRelu},
                .residual = static_cast<op::Conv::Residual>(trial.pick(0, 2))};
  op::Window& window = conv.window;
  Shape input{trial.pick({1, 1, 2}), 0, 0, 0};
  const bool is_pointwise = trial.pick(0, 3) == 0;
  for (const int axis : {0, 1}) {
    if (!is_pointwise) {
      window.size[axis] = trial.pick({1, 2, 3, 3});
      window.stride[axis] = trial.pick({1, 1, 2, 3});
      window.dilation[axis] = trial.pick({1, 1, 1, 2});
      window.pad_before[axis] = trial.pick(0, 2);
      window.pad_after[axis] = trial.pick(0, 2);
    }
    input[axis + 1] = (window.size[axis] - 1) * window.dilation[axis] + trial.pick(1, 9);
  }
  int64_t channels = trial.pick({8, 9, 16, 27, 64, 256});
  int64_t filters = channels == 256 ? 20 : trial.pick({1, 7, 16, 33, 48, 80});
  conv.groups = channels > 27 ? 1 : trial.pick({1, 1, 3, trial.pick(8, 70)});
  if (conv.groups > 3) channels = filters = 1;
  input[3] = channels * conv.groups;
  return {conv, input, {filters * conv.groups, channels, window.size[0], window.size[1]}};
}

Shape output_of(const Problem& problem) {
  const op::Window& window = problem.conv.window;
  return {problem.input[0], window.positions(0, problem.input[1]),
          window.positions(1, problem.input[2]), problem.weights[0]};
}

Tensor random_bytes(Trial& trial, const Shape& shape, DType dtype) {
  return dtype == DType::kU8 ? trial.values(shape, 0, 256).to(dtype)
                             : trial.values(shape, -129, 128).to(dtype);
}

/// Powers of two keep all the arithmetic exact, so results must be equal, ties included.
std::vector<float> powers_of_two(Trial& trial, int64_t count, int exponent) {
  std::vector<float> scales(count);
  for (float& scale : scales) scale = std::ldexp(1.0F, exponent + trial.pick(0, 1));
  return scales;
}

op::Coding random_coding(Trial& trial, DType dtype, int64_t channels, int exponent) {
  return {dtype, trial.pick(-40, 40) + (dtype == DType::kU8 ? 128 : 0),
          powers_of_two(trial, channels, exponent)};
}

ValueId converted(Trial& trial, const Op& op, ValueId x, const op::Coding& coding) {
  const Shape shape{1, 1, 1, std::ssize(coding.scales)};
  return trial.graph.add(
      op, {x, trial.constant(make_tensor(shape, coding.scales)),
           trial.constant(make_tensor<int>({1, 1, 1, 1}, {coding.zero}).to(coding.dtype))});
}

bool ran(const Trial& trial, std::string_view word) {
  return std::ranges::any_of(trial.kernels,
                             [&](const std::string& name) { return name.find(word) != name.npos; });
}

using IntegerKernel = KernelTest;

TEST_P(IntegerKernel, EqualsTheReferenceOnRandomLayers) {
  for (unsigned seed = 0; seed < rounds(); ++seed) {
    Trial trial = make_trial(seed);
    Problem problem = random_problem(trial);
    const int64_t filters = problem.weights[0];
    op::Integers& integers = problem.conv.integers;
    integers.input_zero = random_coding(trial, dtype(), 0, 0).zero;
    integers.sum_scales = powers_of_two(trial, filters, -12);
    if (trial.pick(0, 3) > 0) integers.output = random_coding(trial, dtype(), filters, -2);

    // The input is the middle of a wider one.
    Shape wide = problem.input;
    wide[3] += trial.pick({0, 5});
    const ValueId x = trial.graph.add(
        op::Slice{{0, 0, 0, (wide[3] - problem.input[3]) / 2}, Shape(4, 1), problem.input},
        {trial.input(random_bytes(trial, wide, dtype()))});
    const auto whole_numbers = [&](const Shape& shape) {
      return random_bytes(trial, shape, DType::kI8).to(DType::kF32);
    };
    std::vector inputs{
        x, trial.constant(random_bytes(trial, problem.weights, DType::kI8)),
        trial.constant(trial.values({filters}, -9, 9).to(DType::kI8).to(DType::kF32))};
    if (problem.conv.residual != op::Conv::kNoResidual) {
      const bool is_coded = trial.pick(0, 1) == 0;
      if (is_coded) integers.residual = random_coding(trial, dtype(), filters, -4);
      inputs.push_back(trial.input(is_coded ? random_bytes(trial, output_of(problem), dtype())
                                            : whole_numbers(output_of(problem))));
    }
    // So is the output.
    const ValueId y = trial.graph.add(problem.conv, inputs);
    const ValueId neighbour =
        trial.input(whole_numbers(output_of(problem)).to(integers.output.dtype));
    const ValueId joined = trial.graph.add(op::Concat{3}, {neighbour, y, neighbour});
    ASSERT_TRUE(trial.agrees({joined}, 0, 0)) << "seed " << seed;
    ASSERT_TRUE(ran(trial, problem.weights[1] == 1 ? "int8 depthwise" : GetParam()));
  }
}

TEST_P(IntegerKernel, DoesNotSaturateOnExtremeValues) {
  for (const int x : {0, 255}) {
    for (const int weight : {-128, 127}) {
      Trial trial = make_trial(0);
      const int shift = dtype() == DType::kI8 ? 128 : 0;
      const op::Conv conv{
          .window = same(3),
          .integers = {.input_zero = -shift, .sum_scales = std::vector<float>(16, 1)}};
      const auto filled = [](const Shape& shape, int value, DType type) {
        return make_tensor(shape, std::vector<int>(element_count(shape), value)).to(type);
      };
      const ValueId y =
          trial.graph.add(conv, {trial.input(filled({1, 4, 4, 48}, x - shift, dtype())),
                                 trial.constant(filled({16, 48, 3, 3}, weight, DType::kI8)),
                                 trial.constant(Tensor(DType::kF32, {16}))});
      EXPECT_TRUE(trial.agrees({y}, 0, 0));
    }
  }
}

TEST_P(IntegerKernel, RunsAQuantisedBlockWithoutLeavingIntegers) {
  for (const DType stored : {DType::kI8, DType::kU8}) {
    Trial trial = make_trial(1);
    Graph& graph = trial.graph;
    const auto rounded = [&](ValueId x, int exponent) {
      op::Coding coding = random_coding(trial, stored, graph.shape(x)[3], exponent);
      coding.zero = stored == DType::kU8 ? 131 : 3;
      return converted(trial, op::Dequantize{}, converted(trial, op::Quantize{}, x, coding),
                       coding);
    };
    const auto convolve = [&](ValueId x, const op::Conv& conv, std::vector<ValueId> more = {}) {
      const Shape shape{16, graph.shape(x)[3], conv.window.size[0], conv.window.size[1]};
      const Tensor weights = trial.values(shape, -4, 4).to(DType::kI8).to(DType::kF32);
      const Tensor bias = make_vector(std::vector(16, 0.25F));  // Keeps the sums off ties.
      more.insert(more.begin(), {x, trial.constant(weights), trial.constant(bias)});
      return graph.add(conv, more);
    };
    const ValueId picture =
        trial.input(trial.values({1, 12, 10, 3}, 0, 9).to(DType::kU8).to(DType::kF32));
    const ValueId stem = rounded(convolve(picture, {.window = same(3, 2)}), 0);
    const ValueId half = graph.add(op::Slice{{0, 0, 0, 8}, Shape(4, 1), {1, 6, 5, 8}}, {stem});
    const ValueId sum = rounded(
        convolve(half, {same(3), 1, {op::Unary::kRelu}, op::Conv::kAfterActivation}, {stem}), 3);
    const ValueId pooled = graph.add(op::Pool{op::Pool::kMax, same(3)}, {sum});
    const ValueId joined = graph.add(op::Concat{3}, {stem, sum, pooled});
    EXPECT_TRUE(trial.agrees({convolve(graph.add(op::Upsample{}, {joined}), {})}, 1e-2, 1e-6));
    EXPECT_TRUE(ran(trial, "max pool int8"));
    EXPECT_FALSE(ran(trial, "quantize")) << fmt::format("{}", trial.kernels);
  }
}

using Bf16Kernel = KernelTest;

/// Rounded to the nearest BF16, with ties going to even.
Tensor as_bf16(const Tensor& tensor) {
  std::vector<float> values = to_vector<float>(tensor);
  for (float& value : values) {
    int exponent = 0;
    const float fraction = std::frexp(value, &exponent);
    value = std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
  }
  return make_tensor(tensor.shape(), values);
}

TEST_P(Bf16Kernel, EqualsTheReferenceOnNumbersThatItHolds) {
  for (unsigned seed = 0; seed < rounds(); ++seed) {
    Trial trial = make_trial(seed);
    const Problem problem = random_problem(trial);
    std::vector inputs{trial.input(as_bf16(trial.values(problem.input))),
                       trial.constant(as_bf16(trial.values(problem.weights, -0.1F, 0.1F))),
                       trial.constant(trial.values({problem.weights[0]}))};
    if (problem.conv.residual != op::Conv::kNoResidual)
      inputs.push_back(trial.strided_input(output_of(problem)));
    ASSERT_TRUE(trial.agrees({trial.embed(trial.graph.add(problem.conv, inputs))}))
        << "seed " << seed;
    ASSERT_EQ(ran(trial, GetParam()), problem.weights[1] > 1);
  }
}

TEST_P(Bf16Kernel, RoundsItsInputToTheNearest) {
  Trial trial = make_trial(0);
  const Tensor x = trial.values({1, 9, 9, 8}, -100, 100);
  const Tensor identity(DType::kF32, {8, 8, 1, 1});
  for (int i = 0; i < 8; ++i) identity.values<float>()[9 * i] = 1;
  Graph& graph = trial.graph;
  graph.set_outputs({graph.add(op::Conv{}, {trial.input(x), trial.constant(identity),
                                            trial.constant(Tensor(DType::kF32, {8}))})});
  for (const Isa isa : supported_isas()) {
    cpu::Machine machine(isa);
    trial.adjust(machine);
    ThreadPool pool(1);
    cpu::WeightCache weights;
    const Tensor y(DType::kF32, x.shape());
    cpu::compile(graph, machine, pool, weights)->run({&x, 1}, {&y, 1});
    EXPECT_TRUE(all_close(y, as_bf16(x), 0, 0));
  }
}

TEST_P(Bf16Kernel, AttendsWithinItsRounding) {
  for (unsigned seed = 0; seed < rounds() / 2; ++seed) {
    Trial trial = make_trial(seed);
    // Values are at most 1, and they and their weights are each rounded by up to 2^-8.
    ASSERT_TRUE(trial.agrees({trial.any_attention()}, 0x1p-7, 0)) << "seed " << seed;
    ASSERT_TRUE(ran(trial, GetParam()));
  }
}

std::string test_name(const testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(, IntegerKernel,
                         testing::Values("plain-u8", "plain-i8", "avx2", "avx-vnni", "avx512",
                                         "avx512-vnni", "amx", "neon-dot"),
                         test_name);
INSTANTIATE_TEST_SUITE_P(, Bf16Kernel, testing::Values("plain-bf16", "avx512-bf16", "amx-bf16"),
                         test_name);

TEST(ChannelCoding, EqualsTheReference) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    Trial trial(seed);
    const int channels = trial.pick(2, 70);
    op::Coding coding = random_coding(trial, seed % 2 == 0 ? DType::kI8 : DType::kU8, 0, 0);
    coding.scales = to_vector<float>(trial.values({channels}, 0.003F, 0.02F));
    const ValueId q =
        converted(trial, op::Quantize{}, trial.strided_input({2, 5, 7, channels}), coding);
    ASSERT_TRUE(
        trial.agrees({q, trial.embed(converted(trial, op::Dequantize{}, q, coding))}, 0, 0));
  }
}

}  // namespace
}  // namespace besra::test
