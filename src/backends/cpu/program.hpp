#pragma once

#include <limits>
#include <memory>

#include "backends/cpu/step.hpp"
#include "passes/counted_rows.hpp"
#include "plan/backend.hpp"

namespace besra::cpu {

/// A step for each node of a graph, and the memory of its values.
class CpuProgram final : public Program {
 public:
  /// Called just before a node runs, with its index, to give Frame::wanted.
  using Demand = std::function<const std::uint8_t*(int node)>;

  /// `graph` has been through rewrite_for_cpu(). `machine` and `pool` must outlive the program.
  /// A Demand may ask for parts of the nodes from `first_lazy_node` on.
  CpuProgram(const Graph& graph, const Machine& machine, ThreadPool& pool, WeightCache& weights,
             int first_lazy_node = std::numeric_limits<int>::max());

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override;
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, const Demand& demand);
  std::vector<StepTime> profile(std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs) override;

 private:
  struct Stage {
    Node node;
    int index = 0;  ///< Of the node.
    Step step;
    TensorType output;
    double flops = 0;
    bool is_read = false;  ///< By another node.
    CountedRows rows;
    std::byte* shared_scratch = nullptr;
  };

  /// A value in the caller's memory.
  struct External {
    ValueId value = kNoValue;
    int input = -1;
    int output = -1;
    std::size_t offset = 0;
  };

  void keep_constant(const Graph& graph, ValueId id);
  void keep_constants_of(const Graph& graph, const Node& node);
  void place_values(const Graph& graph, Storage& storage);
  void bind(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void run_stage(const Stage& stage, const std::uint8_t* wanted);
  void copy_remaining(std::span<const Tensor> outputs) const;

  ThreadPool& pool_;
  std::vector<Worker> workers_;
  std::vector<void*> addresses_;
  std::vector<ValueId> outputs_;
  std::vector<Stage> stages_;
  std::vector<External> externals_;
  std::vector<Tensor> constants_;
  std::shared_ptr<std::byte> arena_;
};

/// Rewrites `graph` for the CPU and makes its program.
std::unique_ptr<Program> compile(const Graph& graph, const Machine& machine, ThreadPool& pool,
                                 WeightCache& weights);

}  // namespace besra::cpu
