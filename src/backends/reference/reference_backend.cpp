#include "backends/reference/reference_backend.hpp"

#include <cstring>

#include "core/stopwatch.hpp"
#include "plan/host_pipeline.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

class ReferenceProgram : public Program {
 public:
  explicit ReferenceProgram(Graph graph) : graph_(std::move(graph)) {}

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    deliver(reference::run(graph_, inputs), outputs);
  }

  std::vector<StepTime> profile(std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs) override {
    std::vector<StepTime> steps;
    Stopwatch stopwatch;
    const auto record = [&](ValueId id, const Tensor&) {
      const Node& node = *graph_.producer(id);
      if (id != node.output()) return;
      steps.push_back({node.name, std::string(name_of(node.op)), graph_.type(id),
                       count_flops(graph_, node), stopwatch.milliseconds()});
      stopwatch = {};
    };
    deliver(reference::run(graph_, inputs, record), outputs);
    return steps;
  }

 private:
  static void deliver(const std::vector<Tensor>& results, std::span<const Tensor> outputs) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      std::memcpy(outputs[i].data(), results[i].data(), results[i].byte_size());
    }
  }

  Graph graph_;
};

class ReferenceBackend : public Backend {
 public:
  std::unique_ptr<Program> compile(const Graph& graph) override {
    return std::make_unique<ReferenceProgram>(graph);
  }
  std::unique_ptr<Pipeline> compile(const DetectionGraph& graph) override {
    return make_host_pipeline(graph, compile(graph.graph), pool_);
  }
  std::unique_ptr<Backend> clone() const override { return make_reference_backend(); }

 private:
  ThreadPool pool_{1};
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace besra
