// The attention kernels: compiled for each kind of GPU, and on one, held against the reference.

#include <numeric>
#include <random>

#include "backends/cuda/attention/trial.hpp"
#include "backends/cuda/driver/compiler.hpp"
#include "cuda_conv/problems.hpp"
#include "reference/reference.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda::test {
namespace {

using besra::test::random_tensor;

struct AttentionCase {
  std::string name;
  int heads;
  int queries;
  int keys;
  int depth;
  int columns;
  int windows = 1;
  Shape bias{};
  bool is_bias_constant = false;
  bool is_ordered = false;
  DType output = DType::kF16;

  /// For two images of a batch of two, with room between the rows.
  AttentionProblem problem() const {
    const auto rows = [&](int width, DType dtype) {
      return AttentionOperand{dtype, int64_t{heads} * width + 8};
    };
    AttentionProblem result{.attention = {heads, 1 / std::sqrt(static_cast<float>(depth)), windows},
                            .images = 2,
                            .batch = 2,
                            .queries = queries,
                            .keys = keys,
                            .depth = depth,
                            .columns = columns,
                            .query = rows(depth, DType::kF16),
                            .key = rows(depth, DType::kF16),
                            .value = rows(columns, DType::kF16),
                            .output = rows(columns, output)};
    if (!bias.empty()) result.bias = {bias, bias[4], 0, is_bias_constant && packs_bias(bias)};
    if (is_ordered) {
      std::vector<int>& order = result.attention.order;
      order.resize(int64_t{windows} * keys);
      std::iota(order.begin(), order.end(), 0);
      std::shuffle(order.begin(), order.end(), std::mt19937(1));
    }
    return result;
  }
};

std::ostream& operator<<(std::ostream& stream, const AttentionCase& one) {
  return stream << one.name;
}

const std::vector<AttentionCase>& attention_cases() {
  static const std::vector<AttentionCase> all{
      {"vit", 3, 577, 577, 64, 64},
      {"many_heads", 40, 130, 256, 32, 32},
      {"windows", 6, 101, 101, 64, 64, 4},
      {"shifted", 3, 49, 49, 32, 32, 6, {1, 6, 3, 49, 49}, true, true},
      {"masked_keys", 2, 100, 451, 32, 32, 1, {2, 1, 1, 1, 451}},
      {"relative", 2, 196, 196, 80, 80, 1, {1, 1, 2, 196, 196}, true},
      {"computed_bias", 2, 70, 333, 72, 24, 1, {2, 1, 2, 70, 333}, false, false, DType::kF32},
      {"yolo", 2, 400, 400, 32, 64},
      {"wide", 1, 65, 300, 128, 128},
      {"widest", 1, 33, 70, 256, 256},
      {"huge", 1, 9, 20, 600, 520},
      {"odd", 3, 17, 90, 13, 7},
      {"even", 3, 1, 1, 6, 10}};
  return all;
}

/// Of each family, the likeliest and some others, and then the plain one.
std::vector<ConvTactic> sample_tactics(const AttentionProblem& problem, const DeviceInfo& device,
                                       int others) {
  std::vector<ConvTactic> tactics;
  std::mt19937 engine(problem.keys);
  for (const ConvTactic::Family family : {ConvTactic::kWgmma, ConvTactic::kMma}) {
    std::vector<conv::Candidate> own = attention_candidates(problem, device);
    std::erase_if(own, [&](const conv::Candidate& one) { return one.tactic.family != family; });
    if (own.empty()) continue;
    std::ranges::sort(own, {}, &conv::Candidate::cycles);
    std::shuffle(own.begin() + 1, own.end(), engine);
    for (int i = 0; i <= others && i < std::ssize(own); ++i) tactics.push_back(own[i].tactic);
  }
  tactics.push_back({ConvTactic::kPlain});
  return tactics;
}

TEST(AttentionCandidates, FitEachDeviceAndTakeHeadsUpTo256) {
  for (const DeviceInfo& device : {kT4, kA10, kH100}) {
    for (const AttentionCase& one : attention_cases()) {
      SCOPED_TRACE(one.name + " on the " + device.name);
      const std::vector<conv::Candidate> candidates = attention_candidates(one.problem(), device);
      EXPECT_EQ(candidates.empty(), one.depth > 256);
      for (const conv::Candidate& candidate : candidates) {
        const Launch launch = attention_kernel(one.problem(), candidate.tactic);
        EXPECT_LE(launch.shared_bytes, device.shared_bytes_per_block);
        EXPECT_LE(launch.block.count(), 1024);
        EXPECT_TRUE(candidate.tactic.family != ConvTactic::kWgmma || device.has_wgmma);
      }
    }
  }
}

TEST(AttentionKernels, CompileWithoutSpillsOrLostOverlap) {
  for (const auto& [device, index] : {std::pair{kH100, 0}, {kA10, 3}, {kT4, 4}}) {
    const AttentionProblem problem = attention_cases()[index].problem();
    for (const ConvTactic& tactic : sample_tactics(problem, device, 0)) {
      SCOPED_TRACE(to_string(tactic) + " on the " + device.name);
      const std::string log =
          compile_kernel(attention_kernel(problem, tactic).kernel, device.capability).log;
      EXPECT_THAT(log, testing::HasSubstr(" 0 bytes spill stores"));
      EXPECT_THAT(log, testing::Not(testing::HasSubstr("warning")));
      EXPECT_THAT(log, testing::Not(testing::HasSubstr("Performance Loss")));
    }
  }
}

TEST(AttentionTables, HoldEqualMatricesOnce) {
  const AttentionProblem problem = attention_cases()[3].problem();
  const std::size_t distinct =
      pack_attention_tables(problem, random_tensor(problem.bias.shape, 1)).size();
  const std::size_t equal =
      pack_attention_tables(problem, Tensor(DType::kF32, problem.bias.shape)).size();
  EXPECT_EQ(distinct - equal, (6 * 3 - 1) * sizeof(float) * 64 * 56);
}

class AttentionOnAGpu : public besra::test::GpuTest,
                        public testing::WithParamInterface<AttentionCase> {
 protected:
  AttentionOnAGpu() {
    const AttentionCase& one = GetParam();
    const auto rows = [&](int count, int width, unsigned seed, float bound) {
      return random_tensor({4, int64_t{one.windows} * count, int64_t{one.heads} * width}, seed,
                           -bound, bound);
    };
    operands = {rows(one.queries, one.depth, 1, 3), rows(one.keys, one.depth, 2, 3),
                rows(one.keys, one.columns, 3, 1)};
    // Keys that stand out raise the softmax's level at any point of a row.
    const std::span<float> keys = operands[1].values<float>();
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      if (i / operands[1].shape()[2] % 97 == 50) keys[i] *= 4;
    }
    for (Tensor& operand : operands) operand = operand.to(DType::kF16).to(DType::kF32);
    if (one.bias.empty()) return;
    // Both kinds of mask: on the first keys of some rows, and on all the keys of others.
    bias = random_tensor(one.bias, 4, -2, 2);
    for (int64_t i = 0; i < bias.size(); ++i) {
      const int64_t row = i / one.bias[4];
      if (row % 5 == 3 || (row % 5 < 2 && i % one.bias[4] < one.keys * 2 / 3))
        bias.values<float>()[i] = row % 2 == 0 ? -INFINITY : std::numeric_limits<float>::lowest();
    }
  }

  Tensor expected() const {
    std::vector<Tensor> inputs = operands;
    if (bias) {
      const std::vector<Tensor> twice(bias.shape()[0] == 1 ? 1 : 2, bias);
      inputs.push_back(reference::evaluate(op::Concat{0}, twice).front());
    }
    return reference::evaluate(problem.attention, inputs).front();
  }

  /// With NaNs between the rows.
  static Tensor spread(const Tensor& rows) {
    return reference::evaluate(op::Pad{{0, 0, 0}, {0, 0, 8}, NAN}, {&rows, 1}).front();
  }

  Address upload(std::span<const std::byte> bytes) {
    const Address address = memory.emplace_back(bytes.size()).address();
    stream->upload(address, bytes);
    return address;
  }
  Address upload(const Tensor& tensor) {
    return upload({static_cast<const std::byte*>(tensor.data()), tensor.byte_size()});
  }

  /// Gives the rows with what lies between them, and sets `alarms`.
  Tensor run(const ConvTactic& tactic) {
    if (!stream) stream.emplace();
    memory.clear();
    const Shape& queries = operands[0].shape();
    Tensor output = spread(Tensor(DType::kF32, {4, queries[1], operands[2].shape()[2]}))
                        .to(problem.output.dtype);
    const AttentionAddresses at{.queries = upload(spread(operands[0]).to(DType::kF16)),
                                .keys = upload(spread(operands[1]).to(DType::kF16)),
                                .values = upload(spread(operands[2]).to(DType::kF16)),
                                .output = upload(output),
                                .bias = bias ? upload(bias) : 0,
                                .tables = upload(pack_attention_tables(problem, bias)),
                                .alarms = upload(Tensor(DType::kI32, {2}))};
    kernels.launch(attention_launch(problem, tactic, at), *stream);
    stream->download({static_cast<std::byte*>(output.data()), output.byte_size()}, at.output);
    stream->download(std::as_writable_bytes(std::span(alarms)), at.alarms);
    stream->synchronize();
    return output.to(DType::kF32);
  }

  std::vector<ConvTactic> tactics() const {
    const char* samples = std::getenv("BESRA_CONV_SAMPLES");
    return sample_tactics(problem, Device::current().info(),
                          samples != nullptr ? std::stoi(samples) : 2);
  }

  const AttentionProblem problem = GetParam().problem();
  std::vector<Tensor> operands;
  Tensor bias;
  std::array<int, 2> alarms{};
  Kernels kernels;
  std::optional<Stream> stream;
  std::vector<DeviceMemory> memory;
};

TEST_P(AttentionOnAGpu, MatchesTheReferenceAndHidesNoOverflow) {
  const Tensor wanted = spread(expected());
  for (const ConvTactic& tactic : tactics()) {
    SCOPED_TRACE(to_string(tactic));
    EXPECT_TRUE(besra::test::all_close(run(tactic), wanted, 1.5e-3, 0));
    EXPECT_THAT(alarms, testing::ElementsAre(0, 0));

    // In the second image: the last query, key or value.
    for (Tensor& operand : operands) {
      const float last = std::exchange(operand.values<float>().back(), -INFINITY);
      const Tensor output = run(tactic);
      const auto is_finite = [](float x) { return std::isfinite(x); };
      const bool is_kept = problem.output.dtype == DType::kF16 &&
                           std::ranges::count_if(output.values<float>(), is_finite) <
                               std::ranges::count_if(wanted.values<float>(), is_finite);
      EXPECT_TRUE(alarms[1] != 0 || is_kept);
      EXPECT_EQ(alarms[0], 0);
      operand.values<float>().back() = last;
    }
  }
}

TEST_P(AttentionOnAGpu, PassesTheTunersTrial) {
  conv::TrialBench bench(kernels);
  EXPECT_TRUE(attention::run_trial(bench, problem, tactics().front()));
}

INSTANTIATE_TEST_SUITE_P(Sweep, AttentionOnAGpu, testing::ValuesIn(attention_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace besra::cuda::test
