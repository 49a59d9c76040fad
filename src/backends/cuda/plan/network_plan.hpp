#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "backends/cuda/attention/attention.hpp"
#include "backends/cuda/codegen/writer.hpp"
#include "backends/cuda/conv/launchers/mlp.hpp"
#include "backends/cuda/plan/schedule.hpp"
#include "backends/cuda/sparse/choice.hpp"

namespace besra {
struct Decoding;
}  // namespace besra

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
  /// By output, for a detector: see find_sparse_outputs().
  std::vector<bool> sparse_outputs{};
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

/// A convolution that is left for a SparseHead to run after the steps.
struct SparseLayer {
  int node = 0;
  ConvProblem problem;
  BranchPlace place;
};

/// All that can be settled without a GPU: the kernels, their order, and the memory.
struct NetworkPlan {
  Graph graph;  ///< The given one, but each output has a buffer of its own.
  /// Takes the place of a detector's own, if the graph was given more outputs for a sparse head.
  std::shared_ptr<const Decoding> decoding{};
  std::vector<SparseLayer> sparse_layers{};  ///< In the order of their depth.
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
