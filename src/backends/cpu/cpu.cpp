#include "backends/cpu/cpu.hpp"

#include "backends/cpu/lazy_branches.hpp"
#include "core/device.hpp"
#include "plan/host_pipeline.hpp"

namespace besra {
namespace {

constexpr std::string_view kCachePrefix =
    "cpu "
#include "source_hash.inc"
    " ";

std::chrono::microseconds spin_time(Performance performance) {
  using namespace std::chrono_literals;
  if (performance == Performance::kNormal) return ThreadPool::kSpinTime;
  // Longer than a camera takes for its next frame.
  return performance == Performance::kHigh ? 50ms : 0ms;
}

cpu::Machine machine_for(Precision precision) {
  cpu::Machine machine(active_isa());
  if (precision == Precision::kFp32) return machine;
  const std::vector<cpu::DotKernel> integers = cpu::integer_kernels(machine.isa);
  if (!integers.empty()) machine.integers = integers.front();
  if (precision == Precision::kBf16) {
    const std::vector<cpu::DotKernel> bf16 = cpu::bf16_kernels(machine.isa);
    require(!bf16.empty(), ErrorCode::kUnsupported,
            "bf16 needs a CPU with AVX-512 BF16 or AMX, and this one runs {} without them",
            name_of(machine.isa));
    machine.bf16 = bf16.front();
  }
  return machine;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(cpu::Machine machine, int threads, Performance performance,
             std::shared_ptr<cpu::WeightCache> weights)
      : machine_(std::move(machine)),
        performance_(performance),
        pool_(threads, spin_time(performance)),
        weights_(std::move(weights)) {}

  std::unique_ptr<Program> compile(const Graph& graph) override {
    return cpu::compile(graph, machine_, pool_, *weights_);
  }

  std::unique_ptr<Pipeline> compile(const DetectionGraph& graph) override {
    return cpu::make_lazy_pipeline(graph, machine_, pool_, *weights_);
  }

  Caches caches() const override { return weights_->save(kCachePrefix); }
  void adopt(const Caches& caches) override { weights_->restore(caches, kCachePrefix); }

  std::unique_ptr<Backend> clone() const override {
    return std::make_unique<CpuBackend>(machine_, pool_.size(), performance_, weights_);
  }

 private:
  cpu::Machine machine_;
  Performance performance_;
  ThreadPool pool_;
  std::shared_ptr<cpu::WeightCache> weights_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Options& options) {
  return std::make_unique<CpuBackend>(machine_for(options.precision), threads_for(options),
                                      options.performance.value_or(Performance::kNormal),
                                      std::make_shared<cpu::WeightCache>());
}

}  // namespace besra
