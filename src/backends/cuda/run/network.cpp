#include "backends/cuda/run/network.hpp"

#include "backends/cuda/run/network_race.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {
namespace {

std::vector<std::byte> repeated(const Tensor& tensor, int64_t times) {
  const std::span<std::byte> once = bytes_in(tensor);
  std::vector<std::byte> bytes;
  for (int64_t i = 0; i < times; ++i) bytes.insert(bytes.end(), once.begin(), once.end());
  return bytes;
}

}  // namespace

LoadedNetwork::LoadedNetwork(Gpu& gpu, NetworkPlan plan, Tuning tuning, const Stream& stream,
                             const LoadedNetwork* twin)
    : plan_(std::move(plan)),
      resources_(plan_.steps.size()),
      chains_(list_chains(plan_, Device::current().info())),
      alarms_(plan_.images, stream) {
  list_tuned_layers();
  TuningOptions options{.workspace_limit = gpu.options.workspace_limit,
                        .only_guesses = tuning != Tuning::kMeasure};
  run_side_by_side(std::ssize(resources_), [&, &device = Device::current()](int64_t step) {
    const Device::Scope scope(device);
    load_resources(gpu, static_cast<int>(step), stream);
  });
  NetworkRace race(gpu, *this, stream);
  const auto is_custom = [](const Step& step) {
    return std::holds_alternative<CustomStep>(step.work);
  };
  if (tuning == Tuning::kMeasure && std::ranges::none_of(plan_.steps, is_custom)) {
    options.is_faster = std::bind_front(&NetworkRace::is_faster, &race);
  }
  take(twin != nullptr ? twin->tactics() : choose_tactics(gpu, layers_, options), gpu, stream);
  const Device& device = Device::current();
  const auto is_tuned = [&](const LoadedLayer& layer) {
    return gpu.choices.find(layer.problem, device.info()).has_value();
  };
  const bool is_tuned_later = tuning == Tuning::kInBackground && options.seconds > 0 &&
                              !std::ranges::all_of(layers_, is_tuned);
  allocate(is_tuned_later, stream);
  // A plug-in's code runs on the caller's thread.
  for (int step = 0; step < std::ssize(resources_); ++step) {
    if (const auto* custom = graph().nodes()[plan_.steps[step].node].as<op::Custom>())
      resources_[step].custom = custom->prototype->clone();
  }
  stream.synchronize();

  if (is_tuned_later) {
    options.only_guesses = false;
    retuning_.emplace(gpu, layers_, options);
  }
}

Tactics LoadedNetwork::tactics() const {
  Tactics all(layers_.size());
  std::ranges::transform(layers_, all.begin(), &LoadedLayer::tactic);
  return all;
}

void LoadedNetwork::take(const Tactics& tactics, Gpu& gpu, const Stream& stream) {
  std::vector<LoadedLayer*> changed;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    if (std::exchange(layers_[i].tactic, tactics[i]) != tactics[i] ||
        (tactics[i] && !layers_[i].packed_weights)) {
      changed.push_back(&layers_[i]);
    }
  }
  run_side_by_side(std::ssize(changed), [&, &device = Device::current()](int64_t index) {
    const Device::Scope scope(device);
    changed[index]->upload(gpu, stream);
  });
  arrange_launches();
}

void LoadedNetwork::allocate(bool for_any_chains, const Stream& stream) {
  const bool has_run = arena_.size() > 0;
  memory_ = for_any_chains ? plan_arena(plan_, chains_) : plan_arena(plan_, chains_, launch_plan_);
  arena_ = {};
  arena_ = DeviceMemory(memory_.bytes);
  // No result depends on the padding of rows, but kernels load it, and checkers would object.
  stream.fill(arena_.address(), 0, arena_.size());
  if (has_run) alarms_ = Alarms(plan_.images, stream);
}

void LoadedNetwork::list_tuned_layers() {
  const auto constants_of = [&](int step) -> LayerConstants {
    const auto& work = plan_.steps[step].work;
    const Node& node = graph().nodes()[plan_.steps[step].node];
    const auto constant = [&](int input) { return graph().constant(node.inputs[input]); };
    if (std::holds_alternative<ConvStep>(work)) return {constant(1), constant(2)};
    const auto* attention = std::get_if<AttentionStep>(&work);
    return {{}, attention != nullptr && attention->problem.bias.is_packed ? constant(3) : Tensor()};
  };
  const auto add = [&](TunedProblem problem, const std::vector<int>& steps) {
    LoadedLayer& layer = layers_.emplace_back(LoadedLayer{{std::move(problem), steps}});
    for (const int step : steps) layer.constants.push_back(constants_of(step));
    return static_cast<int>(layers_.size()) - 1;
  };
  for (int step = 0; step < std::ssize(plan_.steps); ++step) {
    const auto& work = plan_.steps[step].work;
    if (const auto* conv = std::get_if<ConvStep>(&work)) {
      resources_[step].layer = add(conv->problem, {step});
    } else if (const auto* attention = std::get_if<AttentionStep>(&work)) {
      resources_[step].layer = add(attention->problem, {step});
    }
  }
  for (const PlannedChain& chain : chains_) add(chain.problem, chain.steps);
}

void LoadedNetwork::arrange_launches() {
  std::vector<int> taken;
  for (int chain = 0; chain < std::ssize(chains_); ++chain) {
    if (layer_of({.chain = chain}).tactic) taken.push_back(chain);
  }
  launch_plan_ = plan_launches(plan_, chains_, taken);
}

const LoadedLayer& LoadedNetwork::layer_of(const PlannedLaunch& launch) const {
  return launch.chain >= 0 ? layers_[layers_.size() - chains_.size() + launch.chain]
                           : layers_[resources_[launch.steps.front()].layer];
}

bool LoadedNetwork::switch_to_tuned(const Stream& stream) {
  if (!retuning_ || !retuning_->has_ended()) return false;
  const bool has_changed = retuning_->finish(layers_, stream);
  retuning_.reset();
  arrange_launches();
  return has_changed;
}

void LoadedNetwork::load_resources(Gpu& gpu, int step, const Stream& stream) {
  const auto& work = plan_.steps[step].work;
  const Node& node = graph().nodes()[plan_.steps[step].node];
  Resources& resources = resources_[step];
  const auto load_constant = [&](ValueId id, int64_t times) {
    if (id == kNoValue || !graph().constant(id)) return;
    const Tensor& constant = graph().constant(id);
    resources.constants[id] = gpu.constants.get({constant}, std::to_string(times), stream,
                                                [&] { return repeated(constant, times); });
  };

  if (const auto* kernel = std::get_if<GeneratedKernel>(&work)) {
    for (const ValueId id : kernel->operands) load_constant(id, 1);
  } else if (const auto* mlp = std::get_if<MlpStep>(&work)) {
    std::vector<Tensor> constants;
    for (const Node* layer : {&graph().nodes()[mlp->first_node], &node}) {
      for (const int input : {1, 2}) constants.push_back(graph().constant(layer->inputs[input]));
    }
    resources.mlp_weights =
        gpu.constants.get(constants, mlp_packing_key(mlp->problem), stream,
                          [&] { return pack_mlp_weights(mlp->problem, constants); });
    if (node.inputs.size() > 3) load_constant(node.inputs[3], plan_.images);
  } else if (resources.layer >= 0) {
    if (node.inputs.size() < 4) return;
    if (const auto* attention = std::get_if<AttentionStep>(&work)) {
      if (!attention->problem.bias.is_packed) load_constant(node.inputs[3], 1);
    } else {
      // A convolution sees the batch as one tensor, so each image needs its copy of a constant one.
      load_constant(node.inputs[3], plan_.images);
    }
  } else {
    for (const ValueId id : node.inputs) load_constant(id, 1);
  }
}

Address LoadedNetwork::address(ValueId id, int64_t image) const {
  const Place& place = plan_.layout.places[id];
  return arena_.address() + memory_.offsets[place.buffer] +
         (place.offset + image * place.image_stride) * size_of(place.dtype);
}

Tensor LoadedNetwork::download(int output, int64_t image, const Stream& stream) const {
  const ValueId id = graph().outputs()[output];
  Tensor values(DType::kF32, graph().shape(id));
  stream.download(bytes_in(values), address(id, image));
  stream.synchronize();
  return values;
}

std::string LoadedNetwork::describe(int launch) const {
  const PlannedLaunch& planned = launch_plan_.launches[launch];
  const auto tactic = [&] { return to_string(*layer_of(planned).tactic); };
  if (planned.chain >= 0) return fmt::format("chain of {} {}", planned.steps.size(), tactic());
  const int step = planned.steps.front();
  const auto& work = plan_.steps[step].work;
  if (const auto* kernel = std::get_if<GeneratedKernel>(&work)) {
    const Node& node = graph().nodes()[plan_.steps[step].node];
    return fmt::format("{} ({})", kernel->source.entry, name_of(node.op));
  }
  if (const auto* conv = std::get_if<ConvStep>(&work)) {
    return fmt::format("conv {} {} {}", fmt::join(conv->problem.conv.window.size, "x"),
                       name_of(conv->problem.input.dtype), tactic());
  }
  if (std::holds_alternative<MlpStep>(work)) return "conv 1x1 f16 mlp";
  if (const auto* attention = std::get_if<AttentionStep>(&work)) {
    return fmt::format("attention {} {}", name_of(attention->problem.query.dtype), tactic());
  }
  return resources_[step].custom->name();
}

void learn_from(Gpu& gpu, const LoadedNetwork& survey, const NetworkPlan& surveyed,
                const Stream& stream) {
  const Tensor grades =
      survey.download(static_cast<int>(surveyed.graph.outputs().size()), 0, stream);
  gpu.overflows.learn(read_grades(surveyed, grades.values<float>()));
}

}  // namespace besra::cuda
