#include "backends/cuda/run/program.hpp"

#include "backends/cuda/run/execution.hpp"

namespace besra::cuda {
namespace {

class CudaProgram : public Program {
 public:
  CudaProgram(Gpu& gpu, const RunQueue& queue, Graph source, int64_t parts)
      : gpu_(gpu),
        stream_(queue.stream),
        source_(std::move(source)),
        parts_(parts),
        order_(gpu, queue) {
    load(Tuning::kMeasure);
  }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    on_host_tensors(inputs, outputs, [&] { execution_->in_arena().run(stream_); });
  }

  double time(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    double milliseconds = 0;
    on_host_tensors(inputs, outputs, [&] { milliseconds = time_of(execution_->in_arena()); });
    return milliseconds;
  }

  std::vector<StepTime> profile(std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs) override {
    // Events cannot time one short launch, so each is repeated.
    constexpr int kRepeats = 16;
    std::vector<StepTime> times;
    on_host_tensors(inputs, outputs, [&] {
      const std::vector<Launch> launches = network().launches();
      for (int index = 0; index < std::ssize(launches); ++index) {
        const LaunchGraph repeated(gpu_.kernels, std::vector(kRepeats, launches[index]));
        repeated.run(stream_);
        const std::vector<int>& steps = network().launch_plan().launches[index].steps;
        double flops = 0;
        for (const int step : steps) {
          const Step& planned = network().plan().steps[step];
          flops += count_flops(graph(), graph().nodes()[planned.node]);
          if (const auto* mlp = std::get_if<MlpStep>(&planned.work))
            flops += count_flops(graph(), graph().nodes()[mlp->first_node]);
        }
        const Node& node = graph().nodes()[network().plan().steps[steps.back()].node];
        times.push_back({node.name, network().describe(index), graph().type(node.output()),
                         flops * static_cast<double>(parts_), time_of(repeated) / kRepeats});
      }
      execution_->in_arena().run(stream_);  // It reports the alarms that the steps raised.
    });
    return times;
  }

  void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
               void* stream) override {
    const Device::Scope scope(*gpu_.device);
    load(Tuning::kGuess);
    LoadedNetwork::Bindings bindings;
    bind(graph().inputs(), inputs, "input", bindings);
    bind(graph().outputs(), outputs, "output", bindings);
    const Stream callers(static_cast<CUstream>(stream));
    const bool is_checked = network().may_overflow() && (gpu_.overflows.wants_check() ||
                                                         !network().alarms().has_been_checked());
    order_.add(callers, [&] { execution_->bound_to(bindings, is_checked).run(callers); });
    if (!is_checked) return;
    order_.finish();
    mend(bindings);
  }

 private:
  LoadedNetwork& network() { return execution_->network(); }
  const Graph& graph() { return network().graph(); }

  /// Plans the graph, unless there is a plan and the model has met no new overflow since.
  void load(Tuning tuning) {
    const int revision = gpu_.overflows.revision();
    if (execution_ && revision == revision_) return;
    if (execution_) order_.finish();
    execution_.reset();
    survey_.reset();
    execution_.emplace(gpu_, plan_network(source_, gpu_.plan_options(parts_)), tuning, stream_);
    revision_ = revision;
  }

  void on_host_tensors(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       const std::function<void()>& launch) {
    const Device::Scope scope(*gpu_.device);
    load(Tuning::kGuess);
    const auto download = [&] {
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        stream_.download(bytes_in(outputs[i]), network().address(graph().outputs()[i]));
      }
    };
    order_.add(stream_, [&] {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        stream_.upload(network().address(graph().inputs()[i]), bytes_in(inputs[i]));
      }
      launch();
      download();
    });
    order_.finish();
    if (!mend({})) return;
    order_.add(stream_, download);
    order_.finish();
  }

  /// Runs again in FP32 each part that overflowed, and returns whether there was one.
  bool mend(const LoadedNetwork::Bindings& bindings) {
    const std::vector<int> parts = network().alarms().take();
    for (const int part : parts) {
      if (!survey_) survey_.emplace(gpu_, plan_survey(network().plan()), Tuning::kGuess, stream_);
      const LoadedNetwork& wide = survey_->network();
      const auto bytes = [&](ValueId id) { return graph().type(id).byte_size(); };
      const auto own = [&](ValueId id) {
        return bindings.contains(id) ? bindings.at(id) + part * bytes(id)
                                     : network().address(id, part);
      };
      order_.add(stream_, [&] {
        // The two graphs have their inputs and outputs in the same order, but under other ids.
        for (std::size_t i = 0; i < graph().inputs().size(); ++i) {
          const ValueId id = graph().inputs()[i];
          stream_.copy(wide.address(wide.graph().inputs()[i]), own(id), bytes(id));
        }
        survey_->in_arena().run(stream_);
        for (std::size_t i = 0; i < graph().outputs().size(); ++i) {
          const ValueId id = graph().outputs()[i];
          stream_.copy(own(id), wide.address(wide.graph().outputs()[i]), bytes(id));
        }
      });
      learn_from(gpu_, wide, network().plan(), stream_);
    }
    return !parts.empty();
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

  Gpu& gpu_;
  Stream stream_;
  Graph source_;
  int64_t parts_;
  int revision_ = 0;
  std::optional<Execution> execution_;
  std::optional<Execution> survey_;
  Event start_;
  Event stop_;
  RunOrder order_;
};

}  // namespace

std::unique_ptr<Program> make_program(Gpu& gpu, const RunQueue& queue, const Graph& graph,
                                      int64_t parts) {
  const Device::Scope scope(*gpu.device);
  return std::make_unique<CudaProgram>(gpu, queue, graph, parts);
}

}  // namespace besra::cuda
