#include "backends/cuda/plan/network_plan.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/generate.hpp"
#include "backends/cuda/conv/launchers/gather.hpp"
#include "backends/cuda/conv/launchers/rounding.hpp"
#include "backends/cuda/plan/balance.hpp"
#include "backends/cuda/plan/direct_results.hpp"
#include "backends/cuda/plan/layer_norms.hpp"
#include "backends/cuda/plan/patches.hpp"
#include "backends/cuda/plan/siblings.hpp"
#include "backends/cuda/plan/split_reductions.hpp"
#include "core/limits.hpp"
#include "graph/rewrite.hpp"
#include "passes/optional_passes.hpp"
#include "passes/quantization.hpp"
#include "passes/sparse_convs.hpp"

namespace besra::cuda {
namespace {

constexpr int64_t kVectorBytes = 16;

Graph with_own_outputs(Graph graph) {
  std::vector<ValueId> outputs;
  for (const ValueId id : std::vector(graph.outputs())) {
    const bool is_own = graph.producer(id) != nullptr && std::ranges::count(outputs, id) == 0;
    outputs.push_back(is_own ? id : graph.add(op::Expand{graph.shape(id)}, {id}, "copy"));
  }
  graph.set_outputs(std::move(outputs));
  return graph;
}

/// Attention reads its operands from the arena, where they can be FP16 and each image has its own.
Graph with_attention_in_arena(const Graph& graph) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.as<op::Attention>() == nullptr) return kNoValue;
    std::vector<ValueId> inputs = rewriter(node.inputs);
    for (int i = 0; i < 3; ++i) {
      if (graph.producer(node.inputs[i]) != nullptr) continue;
      inputs[i] =
          rewriter.target().add(op::Expand{graph.shape(node.inputs[i])}, {inputs[i]}, node.name);
    }
    return rewriter.target().add(node.op, inputs, node.name);
  });
}

Graph with_integer_convs(const Graph& graph) {
  return fuse_quantization(graph, {DType::kI8, [](const op::Conv& conv, auto inputs) {
                                     return !is_tiny_conv(conv, inputs[1].shape) &&
                                            takes_integers(conv, inputs);
                                   }});
}

Storage storage_for(const Graph& graph) {
  const bool has_integers = std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.as<op::Conv>() != nullptr && graph.type(node.inputs[0]).dtype == DType::kI8;
  });
  return assign_storage(
      graph, {.alignment = kVectorBytes / (has_integers ? 1 : 2),
              .takes_strided_rows = [](const Node& node) { return !node.as<op::Custom>(); }});
}

class Planner {
 public:
  Planner(const Graph& graph, const PlanOptions& options)
      : plan_{.graph = with_own_outputs(graph), .images = options.images},
        graph_(plan_.graph),
        storage_(storage_for(graph_)),
        device_(options.device) {
    const HalfRange range(graph_, options.allows_half, options.wide);
    Fusion fusion = fuse(graph_, storage_, range);
    plan_.layout = lay_out(graph_, storage_, fusion, range,
                           options.free_input < 0 ? kNoValue : graph_.inputs()[options.free_input]);
    const auto takes_norm = [&](const Node& conv, ValueId input) {
      return device_.has_wgmma && takes_layer_norm(conv_problem(conv, input));
    };
    fuse_layer_norms(graph_, takes_norm, fusion, plan_.layout);
    store_results_directly(graph_, plan_.images, fusion, plan_.layout);
    list_halves(fusion);
    request_buffers();
    const std::vector<bool> is_sparse = add_sparse_layers(fusion, options.sparse_outputs);
    for (const Task& task : fusion.tasks) {
      if (is_sparse[graph_.value(task.node->output()).producer]) continue;
      with_context(task.node->name, [&] { add_task(task); });
    }
  }

  NetworkPlan finish() && {
    Schedule schedule = make_schedule(touches_);
    for (const int step : schedule.order) {
      plan_.steps.push_back(std::move(steps_[step]));
      plan_.touches.push_back(std::move(touches_[step]));
    }
    plan_.after = std::move(schedule.after);
    plan_.buffers = std::move(buffers_);
    return std::move(plan_);
  }

 private:
  const Place& place(ValueId id) const { return plan_.layout.places[id]; }

  void list_halves(const Fusion& fusion) {
    std::set<ValueId> multiplied;
    for (const Task& task : fusion.tasks) {
      if (task.method == Task::kMatMul) {
        multiplied.insert(task.node->inputs.begin(), task.node->inputs.end());
      }
    }
    for (ValueId id = 0; id < std::ssize(graph_.values()); ++id) {
      if (graph_.constant(id) || graph_.type(id).size() == 0) continue;
      if (place(id).dtype == DType::kF16 || multiplied.contains(id)) plan_.halves.push_back(id);
    }
  }

  void request_buffers() {
    for (const std::size_t bytes : plan_.layout.buffer_bytes) {
      buffers_.push_back({.bytes = bytes * plan_.images});
    }
    // Inputs outlast a run, so that one that did not change need not be written again.
    for (const ValueId id : graph_.inputs()) {
      buffers_[place(id).buffer].from_start = buffers_[place(id).buffer].to_end = true;
    }
    for (const ValueId id : graph_.outputs()) buffers_[place(id).buffer].to_end = true;
  }

  /// Returns, by node, which they are. Their maps outlast the steps.
  std::vector<bool> add_sparse_layers(const Fusion& fusion, const std::vector<bool>& outputs) {
    std::set<const Node*> convs;
    for (const Task& task : fusion.tasks) {
      if (task.method == Task::kConv && task.norm == nullptr) convs.insert(task.node);
    }
    std::vector<bool> is_sparse = find_sparse_convs(graph_, outputs, [&](const Node& node) {
      return convs.contains(&node) && may_be_sparse(graph_, node) &&
             can_gather(conv_problem(node, node.inputs[0]));
    });
    const std::vector<BranchPlace> places = place_in_branches(graph_, is_sparse);
    for (int index = 0; index < std::ssize(is_sparse); ++index) {
      if (!is_sparse[index]) continue;
      const Node& node = graph_.nodes()[index];
      plan_.sparse_layers.push_back({index, conv_problem(node, node.inputs[0]), places[index]});
      for (const ValueId id : {node.inputs[0], node.output()})
        buffers_[place(id).buffer].to_end = true;
    }
    std::ranges::stable_sort(plan_.sparse_layers, {},
                             [](const SparseLayer& layer) { return layer.place.depth; });
    return is_sparse;
  }

  int add_scratch(std::size_t bytes) {
    if (bytes == 0) return -1;
    buffers_.push_back({.bytes = bytes});
    return static_cast<int>(buffers_.size()) - 1;
  }

  void add_task(const Task& task) {
    const Node& node = *task.node;
    const int index = graph_.value(node.output()).producer;
    if (task.method == Task::kConv) return add_conv(task);
    if (task.method == Task::kAttention) {
      return add_step({index, AttentionStep{attention_problem(node)}}, whole_accesses(node));
    }
    if (const auto* custom = node.as<op::Custom>()) {
      const int scratch =
          add_scratch(custom->prototype->workspace_bytes(graph_.types(node.inputs)));
      std::vector<Access> accesses = whole_accesses(node);
      if (scratch >= 0) accesses.push_back({.writes = true});
      return add_step({index, CustomStep{}, scratch}, accesses);
    }
    int scratch = -1;
    for (const GeneratedKernel& kernel :
         generate({graph_, storage_, plan_.layout, task, plan_.images})) {
      if (scratch < 0) scratch = add_scratch(kernel.scratch_bytes * plan_.images);
      add_step({index, kernel, scratch}, kernel.accesses);
    }
  }

  void add_conv(const Task& task) {
    const Node& node = *task.node;
    const int index = graph_.value(node.output()).producer;
    const ValueId input = task.norm != nullptr ? task.norm_input : node.inputs[0];
    ConvStep conv{conv_problem(node, input), input};
    if (task.norm != nullptr) conv.problem.norm_epsilon = task.norm->as<op::LayerNorm>()->epsilon;
    std::vector<Access> accesses = whole_accesses(node);
    accesses.front().value = input;
    if (const std::optional<MlpStep> mlp = join_last_step(conv)) {
      // The hidden map keeps its place, since the kernel rounds it to FP16 all the same.
      buffers_[place(input).buffer].bytes = 0;
      steps_.pop_back();
      touches_.pop_back();
      accesses.front() = {.value = mlp->input, .columns = mlp->problem.first.input_shape[3]};
      return add_step({index, *mlp}, accesses);
    }
    add_step({index, conv}, accesses);
  }

  std::optional<MlpStep> join_last_step(const ConvStep& second) const {
    if (steps_.empty() || uses_[second.input] != 1) return std::nullopt;
    const Step& last = steps_.back();
    const auto* first = std::get_if<ConvStep>(&last.work);
    if (first == nullptr || last.node != graph_.value(second.input).producer) return std::nullopt;
    const MlpStep mlp{{first->problem, second.problem}, last.node, first->input};
    return is_worth_joining(mlp.problem, device_) ? std::optional(mlp) : std::nullopt;
  }

  void add_step(Step step, const std::vector<Access>& accesses) {
    std::vector<Touch>& touches = touches_.emplace_back();
    for (const Access& access : accesses) {
      if (access.value == kNoValue) {
        for (const bool writes : {false, true}) touches.push_back({step.scratch, writes});
      } else if (const Place& at = place(access.value); at.buffer >= 0) {
        // No reader has rows of a stride of 0, so each waits for a part.
        touches.push_back({at.buffer, access.writes, at.part ? 0 : at.row_stride,
                           at.offset + access.first_column, access.columns});
      }
    }
    steps_.push_back(std::move(step));
  }

  std::vector<Access> whole_accesses(const Node& node) const {
    std::vector<Access> accesses;
    for (const bool writes : {false, true}) {
      for (const ValueId id : writes ? node.outputs : node.inputs) {
        accesses.push_back(
            {.value = id, .writes = writes, .columns = row_length(graph_.shape(id))});
      }
    }
    return accesses;
  }

  ConvOperand conv_operand(ValueId id) const {
    const Place& at = place(id);
    require(at.image_stride * plan_.images <= limits::kTensorElements, ErrorCode::kLimitExceeded,
            "a batch of {} makes {} too large for the GPU: use a smaller one", plan_.images,
            graph_.type(id));
    const bool is_aligned = at.offset * size_of(at.dtype) % kVectorBytes == 0;
    if (!at.part) return {at.dtype, at.row_stride, is_aligned};
    return {at.dtype,
            at.row_stride,
            is_aligned,
            at.image_stride / graph_.shape(id)[0],
            at.part->band_stride,
            at.part->band,
            at.part->map_row_stride};
  }

  ConvProblem conv_problem(const Node& node, ValueId input) const {
    ConvProblem problem{.conv = *node.as<op::Conv>(),
                        .input_shape = graph_.shape(node.inputs[0]),
                        .filters = graph_.shape(node.output()).back(),
                        .input = conv_operand(input),
                        .output = conv_operand(node.output()),
                        .images = plan_.images};
    problem.input_shape[0] *= plan_.images;
    if (node.inputs.size() > 3) {
      problem.residual = conv_operand(node.inputs[3]);
      problem.residual_upsampling = place(node.inputs[3]).upsampling;
    }
    if (problem.input.dtype != DType::kF16) return problem;
    const Tensor& weights = graph_.constant(node.inputs[1]);
    problem.has_integer_weights = conv::find_integer_weights(weights).has_value();
    problem.has_scaled_filters =
        !problem.has_integer_weights &&
        conv::needs_filter_scales(weights, graph_.constant(node.inputs[2]));
    return problem;
  }

  AttentionProblem attention_problem(const Node& node) const {
    const auto operand = [&](ValueId id) {
      const ConvOperand rows = conv_operand(id);
      return AttentionOperand{rows.dtype, rows.pixel_stride, std::gcd(place(id).offset, 8)};
    };
    const op::Attention& attention = *node.as<op::Attention>();
    const Shape& queries = graph_.shape(node.inputs[0]);
    const Shape& values = graph_.shape(node.inputs[2]);
    AttentionProblem problem{.attention = attention,
                             .images = plan_.images,
                             .batch = queries[0],
                             .queries = static_cast<int>(queries[1] / attention.windows),
                             .keys = static_cast<int>(values[1] / attention.windows),
                             .depth = static_cast<int>(queries[2] / attention.heads),
                             .columns = static_cast<int>(values[2] / attention.heads),
                             .query = operand(node.inputs[0]),
                             .key = operand(node.inputs[1]),
                             .value = operand(node.inputs[2]),
                             .output = operand(node.output())};
    if (node.inputs.size() > 3) {
      const ValueId bias = node.inputs[3];
      problem.bias = {graph_.shape(bias), place(bias).row_stride, place(bias).image_stride,
                      graph_.constant(bias) && packs_bias(graph_.shape(bias))};
    }
    return problem;
  }

  NetworkPlan plan_;
  const Graph& graph_;
  const Storage storage_;
  const DeviceInfo device_;
  const std::vector<int> uses_ = graph_.use_counts();
  std::vector<Step> steps_;
  std::vector<std::vector<Touch>> touches_;
  std::vector<BufferRequest> buffers_;
};

}  // namespace

NetworkPlan plan_network(const Graph& graph, const PlanOptions& options) {
  Graph result = options.allows_integers ? with_integer_convs(graph) : graph;
  if (options.allows_half) result = activate_before_joining(balance_gains(result), options.images);
  for (const auto pass : {multiply_patches_as_rows, with_attention_in_arena, split_long_reductions,
                          fold_pool_padding, chain_max_pools}) {
    result = pass(result);
  }
  const std::vector<bool> is_sparse =
      choose_sparse_convs(result, options.sparse_outputs, options.images, options.device);
  PlanOptions settled = options;
  if (std::ranges::count(is_sparse, true) == 0) settled.sparse_outputs.clear();
  result = merge_sibling_convs(result, is_sparse);
  result = convolve_before_upsampling(result, [](const op::Conv& conv, const Shape& weights) {
    return !is_tiny_conv(conv, weights) &&
           (conv.integers.sum_scales.empty() || weights[1] % kVectorBytes == 0);
  });
  return Planner(result, settled).finish();
}

}  // namespace besra::cuda
