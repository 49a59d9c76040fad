#include "backends/delegate/delegate.hpp"

#include "backends/cpu/cpu.hpp"
#include "backends/delegate/hand_over.hpp"
#include "backends/delegate/other_runtime.hpp"
#include "backends/delegate/stand_ins.hpp"

namespace besra {
namespace {

class DelegatedNetwork final : public NetworkProgram {
 public:
  explicit DelegatedNetwork(RunWhole run) : run_(std::move(run)) {}

  void run(std::span<const Tensor> inputs, std::span<const Tensor>) override {
    results_ = run_(inputs);
  }
  std::vector<StepTime> profile(std::span<const Tensor>, std::span<const Tensor>) override {
    fail(ErrorCode::kInvalidArgument, "only Besra's own back ends can time each layer");
  }
  std::vector<Tensor> take_results() override { return std::exchange(results_, {}); }
  std::unique_ptr<NetworkProgram> clone() const override {
    return std::make_unique<DelegatedNetwork>(run_);
  }

 private:
  RunWhole run_;
  std::vector<Tensor> results_;
};

class Delegate final : public Backend {
 public:
  Delegate(OpenNetwork open, std::unique_ptr<Backend> host)
      : open_(std::move(open)), host_(std::move(host)) {}

  std::unique_ptr<Program> compile(const Graph& graph) override { return host_->compile(graph); }
  std::unique_ptr<Pipeline> compile(const DetectionGraph& graph) override {
    return host_->compile(graph);
  }
  std::unique_ptr<NetworkProgram> compile_network(const Network& network) override {
    return std::make_unique<DelegatedNetwork>(open_(network));
  }
  Graph take_over(Graph graph, const Model& model) const override {
    return handed_over(graph, model, open_);
  }
  void finish_loading() override { host_->finish_loading(); }
  void release_buffers() override { host_->release_buffers(); }
  int largest_batch() const override { return host_->largest_batch(); }
  std::unique_ptr<Backend> clone() const override {
    return std::make_unique<Delegate>(open_, host_->clone());
  }

 private:
  OpenNetwork open_;
  std::unique_ptr<Backend> host_;
};

}  // namespace

std::unique_ptr<Backend> make_delegate(const Options& options, Model& model) {
  OpenNetwork open = [runtime = OtherRuntime(options)](const Network& network) {
    return runtime.open(network);
  };
  add_stand_ins(model, options, open);
  const Options on_host{
      .threads = options.threads, .performance = options.performance, .batch = options.batch};
  return std::make_unique<Delegate>(std::move(open), make_cpu_backend(on_host));
}

}  // namespace besra
