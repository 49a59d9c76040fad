#include "backends/cpu/cpu.hpp"

#include "backends/cpu/program.hpp"
#include "plan/host_pipeline.hpp"

namespace besra {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(cpu::Machine machine, int threads, std::shared_ptr<cpu::WeightCache> weights)
      : machine_(std::move(machine)), pool_(threads), weights_(std::move(weights)) {}

  std::unique_ptr<Program> compile(const Graph& graph) override {
    return cpu::compile(graph, machine_, pool_, *weights_);
  }

  std::unique_ptr<Pipeline> compile(const DetectionGraph& graph) override {
    return make_host_pipeline(graph, compile(graph.graph), pool_);
  }

  bool prefers_batches() const override { return false; }

  std::unique_ptr<Backend> clone() const override {
    return std::make_unique<CpuBackend>(machine_, pool_.size(), weights_);
  }

 private:
  cpu::Machine machine_;
  ThreadPool pool_;
  std::shared_ptr<cpu::WeightCache> weights_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Options& options) {
  return std::make_unique<CpuBackend>(cpu::Machine(active_isa()), options.threads,
                                      std::make_shared<cpu::WeightCache>());
}

}  // namespace besra
