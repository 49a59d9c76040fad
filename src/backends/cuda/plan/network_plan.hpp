#pragma once

#include <variant>
#include <vector>

#include "backends/cuda/attention/attention.hpp"
#include "backends/cuda/codegen/writer.hpp"
#include "backends/cuda/conv/launchers/mlp.hpp"
#include "backends/cuda/plan/schedule.hpp"

namespace besra::cuda {

struct PlanOptions {
  bool allows_half = true;
  bool allows_integers = true;  ///< In the convolutions of a quantised graph.
  DeviceInfo device;            ///< Decides which layers one kernel can run together.
  /// The graph runs this many times at once. Every input and output has that many parts.
  int64_t images = 1;
  /// An input that may be padded and FP16, because pre-processing writes it; -1 for none.
  int free_input = -1;
  ValueNames wide;  ///< Values that calls have shown to be too large for FP16.
};

struct ConvStep {
  ConvProblem problem;
  ValueId input = kNoValue;  ///< The node's, or that of a layer norm before it.
};

/// The step's node is the second layer.
struct MlpStep {
  MlpProblem problem;
  int first_node = 0;
  ValueId input = kNoValue;
};

struct AttentionStep {
  AttentionProblem problem;
};

/// The node is an op::Custom.
struct CustomStep {};

struct Step {
  int node = 0;
  std::variant<GeneratedKernel, ConvStep, MlpStep, AttentionStep, CustomStep> work;
  int scratch = -1;  ///< A buffer.
};

/// All that can be settled without a GPU: the kernels, their order, and the memory.
struct NetworkPlan {
  Graph graph;  ///< The given one, but each output has a buffer of its own.
  int64_t images = 1;
  Layout layout;
  /// The computed values and inputs that are rounded to FP16, in memory or for the tensor cores.
  std::vector<ValueId> halves;
  std::vector<Step> steps;
  std::vector<std::vector<int>> after;      ///< The steps that each step waits for.
  std::vector<std::vector<Touch>> touches;  ///< By step.
  std::vector<BufferRequest> buffers;
};

NetworkPlan plan_network(const Graph& graph, const PlanOptions& options);

}  // namespace besra::cuda
