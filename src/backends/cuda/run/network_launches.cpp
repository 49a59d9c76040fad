// How a loaded network's steps become launches with addresses.

#include "backends/cuda/run/network.hpp"

namespace besra::cuda {
namespace {

/// Programmatic dependent launch spreads blocks unevenly over the multiprocessors, which costs a
/// large kernel more than the early start saves.
int64_t most_early_threads() { return 2 * Device::current().info().resident_threads(); }

}  // namespace

/// Gives one launch its addresses.
class LoadedNetwork::StepBinder {
 public:
  StepBinder(const LoadedNetwork& network, const std::vector<Address>& buffers,
             const PlannedLaunch& launch)
      : network_(network),
        plan_(network.plan_),
        buffers_(buffers),
        launch_(launch),
        step_(plan_.steps[launch.steps.back()]),
        node_(plan_.graph.nodes()[step_.node]),
        resources_(network.resources_[launch.steps.back()]),
        alarms_(network.alarms_.address()) {}

  Launch bind() const {
    Launch launch = launch_.chain >= 0 ? bind_chain() : std::visit(*this, step_.work);
    launch.has_slack = launch_.has_slack;
    const bool is_tuned = launch_.chain >= 0 || resources_.layer >= 0;
    if (is_tuned && network_.layer_of(launch_).tactic->is_spread) {
      const int half = Device::current().info().shared_bytes_per_multiprocessor / 2;
      launch.shared_bytes = std::max(launch.shared_bytes, half + 128);
    }
    return launch;
  }

  Launch bind_chain() const {
    const LoadedLayer& loaded = network_.layer_of(launch_);
    ChainAddresses addresses{.weights = loaded.packed_weights->address(), .alarms = alarms_};
    for (const int step : launch_.steps) {
      const Node& node = plan_.graph.nodes()[plan_.steps[step].node];
      addresses.layers.push_back({address(node.inputs[0]), address(node.output()),
                                  node.inputs.size() > 3 ? address(node.inputs[3]) : 0});
    }
    return chain_launch(std::get<ChainProblem>(loaded.problem), *loaded.tactic, addresses,
                        launch_.order);
  }

  Launch operator()(const GeneratedKernel& kernel) const {
    std::vector<Address> operands;
    operands.reserve(kernel.operands.size());
    for (const ValueId id : kernel.operands) operands.push_back(address(id));
    Launch launch{
        .kernel = kernel.source,
        .grid = {kernel.blocks, plan_.images},
        .block = {kernel.threads},
        .programmatic = kernel.blocks * kernel.threads * plan_.images <= most_early_threads()};
    launch.arguments.add_bytes(std::as_bytes(std::span(operands)));
    launch.arguments.add(alarms_);
    return launch;
  }

  Launch operator()(const ConvStep& conv) const {
    const LoadedLayer& loaded = network_.layer_of(launch_);
    return conv_launch(conv.problem, *loaded.tactic,
                       {.input = address(conv.input),
                        .output = address(node_.output()),
                        .residual = node_.inputs.size() > 3 ? address(node_.inputs[3]) : 0,
                        .weights = loaded.packed_weights->address(),
                        .alarms = alarms_},
                       launch_.order);
  }

  Launch operator()(const MlpStep& mlp) const {
    return mlp_launch(mlp.problem, Device::current().info(),
                      {.input = address(mlp.input),
                       .output = address(node_.output()),
                       .residual = node_.inputs.size() > 3 ? address(node_.inputs[3]) : 0,
                       .weights = resources_.mlp_weights->address(),
                       .alarms = alarms_},
                      launch_.order);
  }

  Launch operator()(const AttentionStep& attention) const {
    const LoadedLayer& loaded = network_.layer_of(launch_);
    const bool reads_bias = node_.inputs.size() > 3 && !attention.problem.bias.is_packed;
    return attention_launch(attention.problem, *loaded.tactic,
                            {.queries = address(node_.inputs[0]),
                             .keys = address(node_.inputs[1]),
                             .values = address(node_.inputs[2]),
                             .output = address(node_.output()),
                             .bias = reads_bias ? address(node_.inputs[3]) : 0,
                             .tables = loaded.packed_weights->address(),
                             .alarms = alarms_});
  }

  Launch operator()(const CustomStep&) const {
    std::vector<std::array<std::vector<Tensor>, 2>> calls;
    calls.reserve(plan_.images);
    for (int64_t image = 0; image < plan_.images; ++image) {
      calls.push_back({tensors(node_.inputs, image), tensors(node_.outputs, image)});
    }
    return {.foreign = [calls, custom = resources_.custom,
                        workspace = as_pointer<void>(address(kNoValue))](void* stream) {
      for (const auto& [inputs, outputs] : calls) {
        custom->enqueue(inputs, outputs, workspace, stream);
      }
    }};
  }

 private:
  Address address(ValueId id) const {
    if (id == kNoValue) return step_.scratch < 0 ? 0 : buffers_[step_.scratch];
    const Place& place = plan_.layout.places[id];
    if (place.buffer < 0) return resources_.constants.at(id)->address();
    return buffers_[place.buffer] + place.offset * size_of(place.dtype);
  }

  std::vector<Tensor> tensors(const std::vector<ValueId>& ids, int64_t image) const {
    std::vector<Tensor> result;
    for (const ValueId id : ids) {
      const Place& place = plan_.layout.places[id];
      const Address at = address(id) + image * place.image_stride * size_of(place.dtype);
      result.push_back(Tensor::borrow(place.dtype, plan_.graph.shape(id), as_pointer<void>(at)));
    }
    return result;
  }

  const LoadedNetwork& network_;
  const NetworkPlan& plan_;
  const std::vector<Address>& buffers_;
  const PlannedLaunch& launch_;
  const Step& step_;
  const Node& node_;
  const Resources& resources_;
  Address alarms_;
};

void LoadedNetwork::add_to(LaunchOrder& order, const Bindings& bindings) const {
  order.add(launches(bindings), launch_plan_.after);
}

std::vector<Launch> LoadedNetwork::launches(const Bindings& bindings) const {
  std::vector<Address> buffers;
  buffers.reserve(memory_.offsets.size());
  for (const std::size_t offset : memory_.offsets) buffers.push_back(arena_.address() + offset);
  for (const auto& [id, address] : bindings) buffers[plan_.layout.places[id].buffer] = address;
  std::vector<Launch> result;
  result.reserve(launch_plan_.launches.size());
  for (const PlannedLaunch& launch : launch_plan_.launches) {
    result.push_back(StepBinder(*this, buffers, launch).bind());
  }
  return result;
}

}  // namespace besra::cuda
