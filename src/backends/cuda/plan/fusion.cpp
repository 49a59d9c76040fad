#include "backends/cuda/plan/fusion.hpp"

#include <algorithm>
#include <limits>

namespace besra::cuda {
namespace {

// Bounds on the size of one kernel's code.
constexpr int kMostCopies = 12;
constexpr int kDeepestFormula = 48;
constexpr std::size_t kMostBranches = 16;
constexpr int kWidestChainedPool = 41;

constexpr double kManyReads = 100;
/// So many evaluations of the formula of some indices cost less than a launch.
constexpr double kFewEvaluations = 1 << 17;

template <class... Ops>
bool is_one_of(const Node& node) {
  return (... || (node.as<Ops>() != nullptr));
}

bool fits_pool_chain(const Graph& graph, const Node& node) {
  const auto* pool = node.as<op::Pool>();
  if (pool == nullptr || pool->kind != op::Pool::kMax) return false;
  const Shape& shape = graph.shape(node.output());
  const op::Window& window = pool->window;
  return window.stride == std::array{1, 1} && window.dilation == std::array{1, 1} &&
         window.size[0] * window.size[1] > 9 && shape == graph.shape(node.inputs[0]) &&
         shape[2] <= kPoolChainColumns && std::ranges::max(window.size) <= kWidestChainedPool;
}

/// How much of a formula the kernels that read it would repeat.
struct Demand {
  bool must_store = false;
  bool is_counted = false;  ///< Some reader is an op::Counted.
  int residual_reads = 0;
  double evaluations = 0;  ///< Of each element.
  int copies = 0;          ///< Of its code.
  int depth = 0;           ///< Of the calls that lead to it.
};

/// Goes from the outputs back, so that all the readers of a value are known when it is met.
class Fuser {
 public:
  Fuser(const Graph& graph, const Storage& storage, const HalfRange& range)
      : graph_(graph),
        storage_(storage),
        range_(range),
        uses_(graph.use_counts()),
        demands_(graph.values().size()),
        later_pools_(graph.values().size()) {}

  Fusion run() && {
    result_.is_stored.assign(graph_.values().size(), true);
    for (const ValueId id : graph_.outputs()) demands_[id].must_store = true;
    for (auto index = std::ssize(graph_.nodes()) - 1; index >= 0; --index) {
      visit(graph_.nodes()[index], storage_.is_free[index]);
    }
    std::ranges::reverse(result_.tasks);
    return std::move(result_);
  }

 private:
  void visit(const Node& node, bool is_free) {
    if (std::ranges::all_of(node.outputs, [&](ValueId id) { return graph_.type(id).size() == 0; }))
      return;
    const Demand demand = demands_[node.output()];
    if (is_one_of<op::Upsample>(node) && demand.residual_reads == uses_[node.output()] &&
        !graph_.constant(node.inputs[0])) {
      result_.is_stored[node.output()] = false;
      result_.upsampled_residuals.push_back(node.output());
      demands_[node.inputs[0]].must_store = true;
      return;
    }
    Task task = task_for(node);
    if (task.method == Task::kFormula && !is_worth_storing(node, demand)) {
      result_.is_stored[node.output()] = false;
      return pass_on(node, task.method, demand);
    }
    if (is_free) {
      for (const ValueId id : node.inputs) demands_[id].must_store = true;
      return;
    }
    if (task.method == Task::kPoolChain && joins_earlier_pool(task)) return;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (task.method == Task::kConv || task.method == Task::kAttention ||
          task.method == Task::kCustom ||
          (is_one_of<op::Concat>(node) && storage_.is_in_place(graph_, node, i))) {
        demands_[node.inputs[i]].must_store = true;
      }
    }
    if (task.method == Task::kConv && node.inputs.size() > 3)
      ++demands_[node.inputs[3]].residual_reads;
    // Each box is read once for each tile of worse ones, and each pixel by many rows.
    if (task.method == Task::kNms || task.method == Task::kPoolChain)
      demands_[node.inputs[0]].must_store = true;
    pass_on(node, task.method, {.evaluations = 1, .copies = 1});
    result_.tasks.push_back(std::move(task));
  }

  Task task_for(const Node& node) const {
    Task task{.node = &node, .results = node.outputs};
    if (is_one_of<op::Custom>(node)) {
      task.method = Task::kCustom;
      return task;
    }
    if (is_tuned_conv(graph_, node)) task.method = Task::kConv;
    if (is_one_of<op::Attention>(node)) task.method = Task::kAttention;
    if (is_one_of<op::DeformableAttention>(node)) task.method = Task::kDeformableAttention;
    if (needs_lines(node)) task.method = Task::kLines;
    if (is_one_of<op::TopK>(node)) task.method = Task::kTopK;
    if (is_one_of<op::Compact>(node)) task.method = Task::kCompact;
    if (is_one_of<op::Nms>(node)) task.method = Task::kNms;
    if (is_one_of<op::ScatterElements>(node)) task.method = Task::kScatter;
    if (fits_pool_chain(graph_, node)) task.method = Task::kPoolChain;
    if (is_one_of<op::MatMul>(node) && range_.fits(node.inputs[0]) && range_.fits(node.inputs[1])) {
      const Shape& right = graph_.shape(node.inputs[1]);
      if (right.end()[-2] >= 16 && right.back() >= 8) task.method = Task::kMatMul;
    }
    return task;
  }

  bool needs_lines(const Node& node) const {
    const Shape& input = graph_.shape(node.inputs[0]);
    if (const auto* softmax = node.as<op::Softmax>()) return input[softmax->axis] > kShortLine;
    if (const auto* reduce = node.as<op::Reduce>()) {
      return reduce->axes.size() != 1 || input[reduce->axes[0]] > kShortLine ||
             input[reduce->axes[0]] == 0;
    }
    return is_one_of<op::LayerNorm, op::CumSum>(node);
  }

  /// Leaves the task's pools to the pool that feeds them, if that is an equal one.
  bool joins_earlier_pool(Task& task) {
    const std::vector<ValueId>& later = later_pools_[task.node->output()];
    task.results.insert(task.results.end(), later.begin(), later.end());
    const ValueId input = task.node->inputs[0];
    const Node* earlier = graph_.producer(input);
    if (earlier == nullptr || earlier->op != task.node->op || !later_pools_[input].empty() ||
        task.results.size() >= kLongestPoolChain) {
      return false;
    }
    later_pools_[input] = task.results;
    return true;
  }

  bool is_worth_storing(const Node& node, const Demand& demand) const {
    if (demand.must_store || demand.copies > kMostCopies || demand.depth > kDeepestFormula ||
        node.inputs.size() > kMostBranches) {
      return true;
    }
    // Integers are smaller than what Dequantize makes of them.
    if (only_moves(node) || is_one_of<op::Dequantize>(node)) return false;
    // RoiAlign is fast only with its lanes along the channels, so it gets a kernel of its own. That
    // kernel takes in a Counted that follows, and so skips the boxes past the count.
    if (is_one_of<op::RoiAlign>(node)) return !demand.is_counted || uses_[node.output()] > 1;
    if (is_one_of<op::Counted>(node) && graph_.produced_by<op::RoiAlign>(node.inputs[0]) != nullptr)
      return true;
    if (is_one_of<op::MatMul, op::Conv>(node) && taps(node, 0) > kShortLine) return true;
    if (is_one_of<op::Pool, op::Resample, op::GridSample>(node)) return demand.evaluations > 1;
    const auto size = static_cast<double>(graph_.type(node.output()).size());
    const bool is_index = graph_.type(node.output()).dtype == DType::kI64 &&
                          is_one_of<op::Binary, op::Gather, op::GatherElements>(node);
    return demand.evaluations > 3 && !(is_index && demand.evaluations * size <= kFewEvaluations);
  }

  /// How many elements of input number `index` a formula reads for one result.
  double taps(const Node& node, int index) const {
    const auto extent = [&](int input, int first, int last) {
      return static_cast<double>(extent_between(graph_.shape(node.inputs[input]), first, last));
    };
    const int rank = graph_.type(node.inputs[0]).rank();
    if (is_one_of<op::MatMul>(node)) return extent(0, rank - 1, rank);
    if (is_one_of<op::Conv>(node) && index < 2) return extent(1, 1, 4);
    if (is_one_of<op::Resample>(node)) return extent(1, 1, 2);
    if (is_one_of<op::GridSample>(node) && index == 0) return 4;
    if (const auto* pool = node.as<op::Pool>()) return pool->window.size[0] * pool->window.size[1];
    return 1;
  }

  /// How often each element of input number `index` is read, for each evaluation of the results.
  double reads(const Node& node, Task::Method method, int index) const {
    if (is_one_of<op::Concat, op::Pad, op::Reduce>(node)) return 1;
    // One block ranks a line, so a formula is better left to a kernel with many.
    if (method == Task::kTopK) return kManyReads;
    if (method == Task::kDeformableAttention) return index == 0 ? kManyReads : 1;
    if (method != Task::kFormula) return 2;
    // Boxes sample all over the maps, so a map's formula would be repeated without a bound.
    if (is_one_of<op::RoiAlign>(node)) return kManyReads;
    const int64_t input_size = std::max<int64_t>(graph_.type(node.inputs[index]).size(), 1);
    return taps(node, index) * static_cast<double>(graph_.type(node.output()).size()) /
           static_cast<double>(input_size);
  }

  void pass_on(const Node& node, Task::Method method, const Demand& own) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      Demand& demand = demands_[node.inputs[i]];
      demand.evaluations += own.evaluations * reads(node, method, i);
      demand.copies += own.copies;
      demand.is_counted |= is_one_of<op::Counted>(node);
      demand.depth = std::max(demand.depth, own.depth + 1);
    }
  }

  const Graph& graph_;
  const Storage& storage_;
  const HalfRange& range_;
  const std::vector<int> uses_;
  std::vector<Demand> demands_;
  std::vector<std::vector<ValueId>> later_pools_;  ///< The chain that continues from a value.
  Fusion result_;
};

}  // namespace

bool only_moves(const Node& node) {
  return is_one_of<op::Reshape, op::Transpose, op::Slice, op::Concat, op::Expand, op::Pad,
                   op::Upsample>(node);
}

bool is_tiny_conv(const op::Conv& conv, const Shape& weights) {
  return conv.groups == 1 && weights[1] <= kShortLine && weights[2] * weights[3] == 1 &&
         weights[0] * weights[1] <= 64;
}

bool is_tuned_conv(const Graph& graph, const Node& node) {
  return node.as<op::Conv>() != nullptr && graph.constant(node.inputs[1]) &&
         graph.constant(node.inputs[2]) && graph.type(node.inputs[0]).size() > 0 &&
         !graph.constant(node.inputs[0]) &&
         !is_tiny_conv(*node.as<op::Conv>(), graph.shape(node.inputs[1]));
}

Fusion fuse(const Graph& graph, const Storage& storage, const HalfRange& range) {
  return Fuser(graph, storage, range).run();
}

}  // namespace besra::cuda
