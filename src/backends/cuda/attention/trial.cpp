#include "backends/cuda/attention/trial.hpp"

#include <utility>

#include "backends/cuda/conv/launchers/plain.hpp"
#include "backends/cuda/tuning/timing_lock.hpp"

namespace besra::cuda::attention {
namespace {

/// Where the parts of a trial lie in a workspace, and the launches that fill them.
class Workspace {
 public:
  Workspace(const AttentionProblem& problem, Address start) : problem_(problem), end_(start) {
    at.alarms = take(problem.images * 4);
    at.queries = take_rows(problem.query, problem.queries, problem.depth, true);
    at.keys = take_rows(problem.key, problem.keys, problem.depth, true);
    at.values = take_rows(problem.value, problem.keys, problem.columns, true);
    at.output = take_rows(problem.output, problem.queries, problem.columns, false);
    const AttentionBias& bias = problem.bias;
    int64_t table_words = std::ssize(problem.attention.order) + 4;
    if (bias.is_packed) {
      table_words += extent_between(bias.shape, 0, 3) +
                     bias.shape[2] * round_up(problem.queries, 16) * round_up(problem.keys, 8);
    } else if (!bias.shape.empty()) {
      const int64_t rows = problem.images * extent_between(bias.shape, 0, 4);
      at.bias = take(4 * rows * bias.row_stride);
      randomize(at.bias, rows, bias.shape[4], {DType::kF32, bias.row_stride});
    }
    at.tables = take(4 * table_words);
  }

  Address end() const { return end_; }

  AttentionAddresses at;
  std::vector<Launch> fills;

 private:
  Address take(int64_t bytes) { return std::exchange(end_, end_ + round_up(bytes, 256)); }

  /// No better aligned than the operand is.
  Address take_rows(const AttentionOperand& operand, int rows, int width, bool is_input) {
    const int64_t all_rows = problem_.all_windows() * rows;
    const auto element = static_cast<int64_t>(size_of(operand.dtype));
    const int64_t shift = operand.alignment % 8;
    const Address address =
        take((all_rows * operand.row_stride + shift) * element) + shift * element;
    if (is_input) {
      randomize(address, all_rows, int64_t{width} * problem_.attention.heads,
                {operand.dtype, operand.row_stride});
    }
    return address;
  }

  void randomize(Address address, int64_t rows, int64_t width, const ConvOperand& operand) {
    // Seeds that are near give the same numbers, shifted.
    const auto seed = static_cast<unsigned>(fills.size() << 29);
    fills.push_back(conv::randomize_launch({1, 1, rows, width}, operand, address, seed));
  }

  const AttentionProblem& problem_;
  Address end_;
};

/// The same for every window.
Tensor trial_bias(const AttentionBias& bias) {
  if (!bias.is_packed) return {};
  Tensor tensor(DType::kF32, bias.shape);
  const int64_t period = extent_between(bias.shape, 2, 5);
  int64_t index = 0;
  for (float& x : tensor.values<float>()) x = static_cast<float>(index++ % period % 61) / 30 - 1;
  return tensor;
}

}  // namespace

std::size_t trial_bytes(const AttentionProblem& problem) { return Workspace(problem, 0).end(); }

std::optional<double> run_trial(conv::TrialBench& bench, const AttentionProblem& problem,
                                const ConvTactic& tactic) {
  const std::vector<std::byte> tables = pack_attention_tables(problem, trial_bias(problem.bias));
  const conv::TimingLock lock;
  const Workspace workspace(problem, bench.clear_workspace(trial_bytes(problem)));
  bench.stream().upload(workspace.at.tables, tables);
  for (const Launch& fill : workspace.fills) bench.launch(fill);
  const double microseconds = bench.time(attention_launch(problem, tactic, workspace.at));
  return bench.passes(verify_attention(problem, workspace.at), workspace.at.alarms)
             ? std::optional(microseconds)
             : std::nullopt;
}

}  // namespace besra::cuda::attention
