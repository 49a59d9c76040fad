#include "backends/cuda/plan/chains.hpp"

#include <algorithm>
#include <map>

namespace besra::cuda {
namespace {

constexpr int kMostChainLayers = 6;
/// Bounds the work for a map that very many layers read.
constexpr int kMostChainsFromStep = 24;

/// Whether the chains' kernels know all that the convolution asks for.
bool may_join(const ConvProblem& problem) {
  return problem.input.dtype != DType::kF32 && !problem.norm_epsilon;
}

class ChainLister {
 public:
  ChainLister(const NetworkPlan& plan, const DeviceInfo& device)
      : plan_(plan), device_(device), readers_(plan.steps.size()), writers_(plan.steps.size()) {
    std::map<int, std::vector<std::pair<int, Touch>>> writes;
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      layers_.push_back(layer_of(step));
      for (const Touch& touch : plan.touches[step]) {
        for (const auto& [writer, written] : writes[touch.buffer]) {
          if (writer == step || !written.overlaps(touch) || has(readers_[writer], step)) continue;
          readers_[writer].push_back(step);
          writers_[step].push_back(writer);
        }
        if (touch.writes) writes[touch.buffer].emplace_back(step, touch);
      }
    }
  }

  std::vector<PlannedChain> list() && {
    for (int step = 0; step < std::ssize(layers_); ++step) {
      tries_left_ = kMostChainsFromStep;
      if (layers_[step]) extend({step});
    }
    return std::move(found_);
  }

 private:
  static bool has(const std::vector<int>& steps, int step) {
    return std::ranges::find(steps, step) != steps.end();
  }
  const Place& place(ValueId id) const { return plan_.layout.places[id]; }
  ChainView view_of(ValueId id) const {
    return {place(id).buffer, static_cast<int>(place(id).offset)};
  }
  ConvOperand operand_of(ValueId id) const {
    const Place& at = place(id);
    return {at.dtype, at.row_stride, at.offset * size_of(at.dtype) % 16 == 0};
  }

  /// Its views name the plan's buffers.
  std::optional<ChainLayer> layer_of(int step) const {
    const Node& node = plan_.graph.nodes()[plan_.steps[step].node];
    const auto* conv = std::get_if<ConvStep>(&plan_.steps[step].work);
    if (conv == nullptr) return generated_layer(step, node);
    ChainLayer layer{
        .problem = conv->problem, .input = view_of(conv->input), .output = view_of(node.output())};
    if (layer.has_residual()) layer.residual = view_of(node.inputs[3]);
    const bool adds_constant = layer.has_residual() && layer.residual.buffer < 0;
    return may_join(conv->problem) && !adds_constant ? std::optional(layer) : std::nullopt;
  }

  std::optional<ChainLayer> generated_layer(int step, const Node& node) const {
    if (!std::holds_alternative<GeneratedKernel>(plan_.steps[step].work) ||
        node.inputs.size() != 1 || place(node.inputs[0]).buffer < 0 ||
        plan_.graph.type(node.output()).rank() != 4 ||
        std::ranges::count(plan_.touches[step], true, &Touch::writes) != 1) {
      return std::nullopt;
    }
    const ValueId input = node.inputs[0];
    ChainLayer layer{.problem = {.input_shape = plan_.graph.shape(input),
                                 .filters = plan_.graph.shape(node.output()).back(),
                                 .input = operand_of(input),
                                 .output = operand_of(node.output()),
                                 .images = plan_.images},
                     .input = view_of(input),
                     .output = view_of(node.output())};
    ConvProblem& problem = layer.problem;
    if (const auto* pool = node.as<op::Pool>()) {
      if (pool->kind != op::Pool::kMax || problem.input.dtype != problem.output.dtype ||
          (problem.input.dtype != DType::kF16 && problem.input.dtype != DType::kI8)) {
        return std::nullopt;
      }
      layer.kind = ChainLayer::kMaxPool;
      problem.conv = {.window = pool->window, .groups = layer.filters()};
    } else if (node.op == Op(op::Transpose{{0, 2, 3, 1}}) && problem.input.dtype == DType::kF32 &&
               problem.output.dtype == DType::kF16 && layer.input.first == 0 &&
               problem.input.pixel_stride == problem.input_shape[3]) {
      layer.kind = ChainLayer::kInterleave;
      problem.input_shape = plan_.graph.shape(node.output());
      problem.input.pixel_stride = problem.filters;
    } else {
      return std::nullopt;
    }
    problem.input_shape[0] *= plan_.images;
    return layer;
  }

  static bool meet(ChainView written, int filters, ChainView read, int channels) {
    return written.buffer == read.buffer && written.first < read.first + channels &&
           read.first < written.first + filters;
  }

  /// The 1x1 layer that gives `step` its residual and does nothing else, or -1.
  int shortcut_of(int step) const {
    const ChainLayer& layer = *layers_[step];
    if (layer.problem.residual_upsampling != std::array{1, 1}) return -1;
    for (const int writer : writers_[step]) {
      const std::optional<ChainLayer>& other = layers_[writer];
      if (other && other->kind == ChainLayer::kConv && !other->has_residual() &&
          other->output == layer.residual && other->filters() == layer.filters() &&
          other->problem.conv.window.size == std::array{1, 1} && readers_[writer].size() == 1 &&
          !plan_.buffers[other->output.buffer].to_end &&
          !meet(other->output, other->filters(), layer.input, layer.channels())) {
        return writer;
      }
    }
    return -1;
  }

  void extend(const std::vector<int>& steps) {
    const ChainLayer& last = *layers_[steps.back()];
    if (last.problem.output.image_stride != 0) return;  // Its readers see the larger tensor.
    for (const int next : readers_[steps.back()]) {
      const std::optional<ChainLayer>& layer = layers_[next];
      if (!layer || !meet(last.output, last.filters(), layer->input, layer->channels())) continue;
      offer(steps, {next});
      const int shortcut = shortcut_of(next);
      if (shortcut >= 0 && !has(steps, shortcut)) offer(steps, {shortcut, next});
    }
  }

  void offer(std::vector<int> steps, std::initializer_list<int> added) {
    for (const int step : added) {
      const auto is_late = [&](int writer) { return writer > steps[0] && !has(steps, writer); };
      if (std::ranges::any_of(writers_[step], is_late)) return;
      steps.push_back(step);
    }
    if (std::ssize(steps) > kMostChainLayers || tries_left_ == 0) return;
    --tries_left_;
    std::optional<ChainProblem> problem = problem_of(steps);
    if (!problem) return;
    if (can_chain(*problem, device_)) found_.push_back({std::move(*problem), steps});
    extend(steps);
  }

  /// None if the layers see one buffer as maps of different shapes.
  std::optional<ChainProblem> problem_of(const std::vector<int>& steps) const {
    struct Buffer {
      int number;
      Shape shape;  ///< With the pixels' stride for the channels.
    };
    std::map<int, Buffer> buffers;
    bool agree = true;
    const auto renumber = [&](ChainView& view, Shape shape, const ConvOperand& operand) {
      shape[3] = operand.pixel_stride;
      const Buffer fresh{static_cast<int>(buffers.size()), shape};
      const Buffer& known = buffers.try_emplace(view.buffer, fresh).first->second;
      agree = agree && known.shape == shape;
      view.buffer = known.number;
    };
    ChainProblem problem;
    for (const int step : steps) {
      ChainLayer& layer = problem.layers.emplace_back(*layers_[step]);
      layer.is_stored =
          plan_.buffers[layer.output.buffer].to_end || step == steps.back() ||
          !std::ranges::all_of(readers_[step], [&](int reader) { return has(steps, reader); });
      const ConvProblem& own = layer.problem;
      renumber(layer.input, own.input_shape, own.input);
      if (layer.has_residual()) renumber(layer.residual, own.residual_shape(), own.residual);
      renumber(layer.output, own.output_shape(), own.output);
    }
    return agree ? std::optional(std::move(problem)) : std::nullopt;
  }

  const NetworkPlan& plan_;
  const DeviceInfo& device_;
  std::vector<std::optional<ChainLayer>> layers_;
  std::vector<std::vector<int>> readers_, writers_;  ///< Of what each step writes, and reads.
  std::vector<PlannedChain> found_;
  int tries_left_ = 0;
};

/// Generated kernels always go forwards.
void alternate_orders(const NetworkPlan& plan, LaunchPlan& result) {
  for (std::size_t i = 0; i < result.launches.size(); ++i) {
    PlannedLaunch& launch = result.launches[i];
    const auto& work = plan.steps[launch.steps.back()].work;
    const bool can_turn = launch.chain >= 0 || std::holds_alternative<ConvStep>(work) ||
                          std::holds_alternative<MlpStep>(work);
    if (can_turn && !result.after[i].empty() &&
        result.launches[result.after[i].front()].order == ConvOrder::kForwards) {
      launch.order = ConvOrder::kBackwards;
    }
  }
}

/// By the number of launches on the longest path through each.
void find_slack(LaunchPlan& result) {
  const auto count = std::ssize(result.launches);
  std::vector<int> before(count);
  std::vector<int> behind(count);
  int longest = 0;
  for (int launch = 0; launch < count; ++launch) {
    for (const int earlier : result.after[launch])
      before[launch] = std::max(before[launch], before[earlier] + 1);
    longest = std::max(longest, before[launch]);
  }
  for (auto launch = count - 1; launch >= 0; --launch) {
    for (const int earlier : result.after[launch])
      behind[earlier] = std::max(behind[earlier], behind[launch] + 1);
    result.launches[launch].has_slack = before[launch] + behind[launch] < longest - 1;
  }
}

}  // namespace

std::vector<PlannedChain> list_chains(const NetworkPlan& plan, const DeviceInfo& device) {
  return ChainLister(plan, device).list();
}

LaunchPlan plan_launches(const NetworkPlan& plan, std::span<const PlannedChain> chains,
                         std::span<const int> taken) {
  std::vector<int> chain_of(plan.steps.size(), -1);
  for (const int chain : taken) {
    for (const int step : chains[chain].steps) chain_of[step] = chain;
  }
  LaunchPlan result;
  std::vector<int> launch_of(plan.steps.size());
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    const int chain = chain_of[step];
    if (chain >= 0 && chains[chain].steps[0] != step) continue;
    result.launches.push_back({chain >= 0 ? chains[chain].steps : std::vector{step}, chain});
    for (const int member : result.launches.back().steps) {
      launch_of[member] = static_cast<int>(result.launches.size()) - 1;
    }
  }
  result.after.resize(result.launches.size());
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const int earlier : plan.after[step]) {
      if (launch_of[earlier] != launch_of[step])
        result.after[launch_of[step]].push_back(launch_of[earlier]);
    }
  }
  drop_implied_waits(result.after);
  alternate_orders(plan, result);
  // In a batch, each launch fills the GPU, and no path is worth hurrying.
  if (plan.images == 1) find_slack(result);
  return result;
}

MemoryPlan plan_arena(const NetworkPlan& plan, std::span<const PlannedChain> chains,
                      const LaunchPlan& launches) {
  std::vector<std::vector<Touch>> touches;
  std::vector<bool> is_used(plan.buffers.size());
  for (const PlannedLaunch& launch : launches.launches) {
    std::vector<Touch>& own = touches.emplace_back();
    for (std::size_t layer = 0; layer < launch.steps.size(); ++layer) {
      const bool stores = launch.chain < 0 || chains[launch.chain].problem.layers[layer].is_stored;
      for (const Touch& touch : plan.touches[launch.steps[layer]]) {
        own.push_back(touch);
        if (touch.writes && stores) is_used[touch.buffer] = true;
      }
    }
  }
  std::vector<BufferRequest> buffers = plan.buffers;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (!is_used[i] && !buffers[i].from_start && !buffers[i].to_end) buffers[i].bytes = 0;
  }
  return plan_arena(touches, launches.after, buffers);
}

MemoryPlan plan_arena(const NetworkPlan& plan, std::span<const PlannedChain> chains) {
  std::vector<std::vector<int>> groups;
  groups.reserve(chains.size());
  for (const PlannedChain& chain : chains) groups.push_back(chain.steps);
  return plan_arena(plan.touches, plan.after, plan.buffers, groups);
}

}  // namespace besra::cuda
