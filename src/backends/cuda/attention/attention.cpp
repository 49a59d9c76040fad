#include "backends/cuda/attention/attention.hpp"

#include <bit>
#include <numeric>

#include "backends/cuda/attention/families.hpp"

namespace besra::cuda {
namespace {

constexpr int kPlainThreads = 128;
/// A lane of the plain kernel holds about this many elements of a query.
constexpr int kPlainLaneWidth = 16;
constexpr int64_t kVerifiedQueries = 2048;

int64_t alignment_of(const AttentionOperand& operand, int head_width) {
  return std::gcd(operand.alignment, std::gcd<int64_t>(operand.row_stride, head_width));
}

std::string to_string(const AttentionOperand& operand) {
  return fmt::format("{}/{}/{}", name_of(operand.dtype), operand.row_stride, operand.alignment);
}

/// For each axis of the bias; 0 where it broadcasts. A packed one counts whole matrices.
std::array<int64_t, 5> bias_strides(const AttentionBias& bias) {
  std::array<int64_t, 5> strides{};
  if (bias.shape.empty()) return strides;
  int64_t stride = 1;
  for (int axis = bias.is_packed ? 2 : 4; axis >= 0; --axis) {
    strides[axis] = bias.shape[axis] == 1 ? 0 : stride;
    stride = axis == 4 ? bias.row_stride : stride * bias.shape[axis];
  }
  return strides;
}

Launch plain_attention(const AttentionProblem& problem, int64_t verify_step) {
  const unsigned widest = std::max(problem.depth, problem.columns);
  const int64_t lanes = std::clamp(std::bit_floor(widest / kPlainLaneWidth), 1U, 32U);
  const int64_t chunk =
      std::gcd(4, std::gcd(problem.input_alignment(), problem.output_alignment()));
  const int64_t queries =
      ceil_div(problem.all_heads() * problem.queries, std::max<int64_t>(verify_step, 1));
  return {.kernel = attention::specialize(problem, "plain",
                                          {{"kThreads", kPlainThreads},
                                           {"kLanes", lanes},
                                           {"kChunk", chunk},
                                           {"kVerifyStep", verify_step}}),
          .grid = {ceil_div(queries * lanes, kPlainThreads)},
          .block = {kPlainThreads}};
}

}  // namespace

bool AttentionProblem::has_halves() const {
  return query.dtype == DType::kF16 && key.dtype == DType::kF16 && value.dtype == DType::kF16;
}

int64_t AttentionProblem::input_alignment() const {
  return std::min(
      {alignment_of(query, depth), alignment_of(key, depth), alignment_of(value, columns)});
}

int64_t AttentionProblem::output_alignment() const { return alignment_of(output, columns); }

std::string to_string(const AttentionProblem& problem) {
  const op::Attention& attention = problem.attention;
  std::string text = fmt::format(
      "attention of {}x{}, {}{} windows, {} heads, {}x{} {} by {}x{} {} by {} {} to {}, scale {}",
      problem.images, problem.batch, attention.windows, attention.order.empty() ? "" : " ordered",
      attention.heads, problem.queries, problem.depth, to_string(problem.query), problem.keys,
      problem.depth, to_string(problem.key), problem.columns, to_string(problem.value),
      to_string(problem.output), attention.scale);
  if (const AttentionBias& bias = problem.bias; !bias.shape.empty()) {
    text += fmt::format(", {}bias {}/{}/{}", bias.is_packed ? "packed " : "", bias.shape,
                        bias.row_stride, bias.image_stride);
  }
  return text;
}

KernelSource attention::specialize(const AttentionProblem& problem, std::string_view family,
                                   Constants constants, std::string_view code) {
  const op::Attention& attention = problem.attention;
  const std::array<int64_t, 5> strides = bias_strides(problem.bias);
  const Constants common{{"kBatch", problem.images * problem.batch},
                         {"kImageBatch", problem.batch},
                         {"kWindows", attention.windows},
                         {"kHeads", attention.heads},
                         {"kQueries", problem.queries},
                         {"kKeys", problem.keys},
                         {"kDepth", problem.depth},
                         {"kColumns", problem.columns},
                         {"kQueryStride", problem.query.row_stride},
                         {"kKeyStride", problem.key.row_stride},
                         {"kValueStride", problem.value.row_stride},
                         {"kOutputStride", problem.output.row_stride},
                         {"kOutputChunk", problem.output_alignment()},
                         {"kHasOrder", attention.order.empty() ? 0 : 1},
                         {"kHasBias", problem.bias.shape.empty() ? 0 : 1},
                         {"kBiasIsPacked", problem.bias.is_packed ? 1 : 0},
                         {"kBiasTable", std::ssize(attention.order)},
                         {"kBiasImageStride", problem.bias.image_stride},
                         {"kBiasBatchStride", strides[0]},
                         {"kBiasWindowStride", strides[1]},
                         {"kBiasHeadStride", strides[2]},
                         {"kBiasQueryStride", strides[3]},
                         {"kBiasKeyStride", strides[4]}};
  std::string text = fmt::format(
      "using Query = {};\nusing Key = {};\nusing Value = {};\nusing Output = {};\n"
      "constexpr float kScale = {:.9e}F;\n",
      name_of(problem.query.dtype), name_of(problem.key.dtype), name_of(problem.value.dtype),
      name_of(problem.output.dtype), attention.scale);
  for (const Constants& list : {common, constants}) {
    for (const auto& [name, value] : list)
      text += fmt::format("constexpr int {} = {};\n", name, value);
  }
  // Diagnostic 177 is about the constants that this family does not use.
  return {fmt::format("attention_{}", family),
          fmt::format("#pragma nv_diag_suppress 177\n"
                      "#include \"backends/cuda/kernels/values.cuh\"\n"
                      "namespace besra::cuda {{\n{}{}}}\n"
                      "#include \"backends/cuda/attention/kernels/{}.cu\"\n",
                      text, code, family)};
}

double attention::memory_cycles(const AttentionProblem& problem, const DeviceInfo& device) {
  const double bytes = 2.0 * static_cast<double>(problem.all_heads()) *
                       (problem.queries + problem.keys) * (problem.depth + problem.columns);
  return device.memory_cycles(bytes);
}

std::vector<conv::Candidate> attention_candidates(const AttentionProblem& problem,
                                                  const DeviceInfo& device) {
  if (!problem.has_halves()) return {};
  std::vector<conv::Candidate> candidates = attention::wgmma_candidates(problem, device);
  std::ranges::move(attention::mma_candidates(problem, device), std::back_inserter(candidates));
  return candidates;
}

Launch attention_kernel(const AttentionProblem& problem, const ConvTactic& tactic) {
  if (tactic.family == ConvTactic::kWgmma) return attention::wgmma_kernel(problem, tactic);
  if (tactic.family == ConvTactic::kMma) return attention::mma_kernel(problem, tactic);
  return plain_attention(problem, 0);
}

Launch attention_launch(const AttentionProblem& problem, const ConvTactic& tactic,
                        const AttentionAddresses& addresses) {
  Launch launch = attention_kernel(problem, tactic);
  launch.arguments = tactic.family == ConvTactic::kWgmma
                         ? attention::wgmma_arguments(problem, tactic, addresses)
                         : Arguments::of(addresses);
  return launch;
}

Launch verify_attention(const AttentionProblem& problem, const AttentionAddresses& addresses) {
  // An odd step meets every place in a tile.
  Launch launch =
      plain_attention(problem, (problem.all_heads() * problem.queries / kVerifiedQueries) | 1);
  launch.arguments = Arguments::of(addresses);
  return launch;
}

}  // namespace besra::cuda
