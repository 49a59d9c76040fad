#include "backends/cuda/run/program.hpp"

#include <list>

#include "backends/cuda/run/network.hpp"

namespace besra::cuda {
namespace {

class CudaProgram : public Program {
 public:
  CudaProgram(Gpu& gpu, const Lane& lane, NetworkPlan plan)
      : gpu_(gpu),
        stream_(lane.stream),
        network_(gpu, std::move(plan), Tuning::kMeasure, stream_),
        own_graph_(gpu.kernels, network_.launches(), network_.plan().after),
        order_(lane) {}

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    on_host_tensors(inputs, outputs, [&] { own_graph_.run(stream_); });
  }

  double time(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    double milliseconds = 0;
    on_host_tensors(inputs, outputs, [&] { milliseconds = time_of(own_graph_); });
    return milliseconds;
  }

  std::vector<StepTime> profile(std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs) override {
    // One launch is shorter than the gap between two events.
    constexpr int kRepeats = 16;
    std::vector<StepTime> times;
    on_host_tensors(inputs, outputs, [&] {
      const std::vector<Launch> launches = network_.launches();
      for (int step = 0; step < std::ssize(launches); ++step) {
        const LaunchGraph repeated(gpu_.kernels, std::vector(kRepeats, launches[step]));
        repeated.run(stream_);
        const Node& node = graph().nodes()[network_.plan().steps[step].node];
        times.push_back({node.name, network_.describe(step), graph().type(node.output()),
                         count_flops(graph(), node) * static_cast<double>(network_.plan().images),
                         time_of(repeated) / kRepeats});
      }
    });
    return times;
  }

  void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
               void* stream) override {
    const Device::Scope scope(*gpu_.device);
    LoadedNetwork::Bindings bindings;
    bind(graph().inputs(), inputs, "input", bindings);
    bind(graph().outputs(), outputs, "output", bindings);
    const Stream callers(static_cast<CUstream>(stream));
    order_.add(callers, [&] { graph_for(bindings).run(callers); });
  }

 private:
  const Graph& graph() const { return network_.graph(); }

  void on_host_tensors(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       const std::function<void()>& launch) {
    const Device::Scope scope(*gpu_.device);
    order_.add(stream_, [&] {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        stream_.upload(network_.address(graph().inputs()[i]), bytes_in(inputs[i]));
      }
      launch();
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        stream_.download(bytes_in(outputs[i]), network_.address(graph().outputs()[i]));
      }
    });
    order_.finish();
  }

  double time_of(const LaunchGraph& launches) const {
    start_.record(stream_);
    launches.run(stream_);
    stop_.record(stream_);
    return stop_.milliseconds_since(start_);
  }

  static void bind(const std::vector<ValueId>& ids, std::span<const Tensor> tensors,
                   std::string_view role, LoadedNetwork::Bindings& bindings) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (tensors[i].size() == 0) continue;
      const auto address = reinterpret_cast<Address>(tensors[i].data());
      check_reachable(tensors[i].data(), fmt::format("{} {}", role, i));
      require(address % 16 == 0, ErrorCode::kInvalidArgument,
              "the address of {} {} is not a multiple of 16 bytes", role, i);
      bindings[ids[i]] = address;
    }
  }

  /// Addresses are part of a graph, and callers go round a few sets of buffers.
  const LaunchGraph& graph_for(const LoadedNetwork::Bindings& bindings) {
    constexpr std::size_t kMostGraphs = 16;
    for (const auto& [known, launches] : bound_graphs_) {
      if (known == bindings) return launches;
    }
    if (bound_graphs_.size() == kMostGraphs) bound_graphs_.pop_front();
    LaunchGraph launches(gpu_.kernels, network_.launches(bindings), network_.plan().after);
    return bound_graphs_.emplace_back(bindings, std::move(launches)).second;
  }

  Gpu& gpu_;
  Stream stream_;
  LoadedNetwork network_;
  LaunchGraph own_graph_;
  std::list<std::pair<LoadedNetwork::Bindings, LaunchGraph>> bound_graphs_;
  Event start_;
  Event stop_;
  RunOrder order_;
};

}  // namespace

std::unique_ptr<Program> make_program(Gpu& gpu, const Lane& lane, const Graph& graph,
                                      int64_t parts) {
  NetworkPlan plan = plan_network(graph, gpu.plan_options(parts));
  const Device::Scope scope(*gpu.device);
  return std::make_unique<CudaProgram>(gpu, lane, std::move(plan));
}

}  // namespace besra::cuda
