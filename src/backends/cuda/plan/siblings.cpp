#include "backends/cuda/plan/siblings.hpp"

#include <algorithm>
#include <map>

#include "backends/cuda/plan/fusion.hpp"
#include "graph/rewrite.hpp"
#include "passes/strided_view.hpp"

namespace besra::cuda {
namespace {

/// Keeps every range of channels aligned to 16 bytes, in INT8 too.
constexpr int64_t kSiblingFilterMultiple = 16;

/// The convolution without what it has for each filter.
op::Conv common_part(const Node& node) {
  op::Conv conv = *node.as<op::Conv>();
  conv.integers.sum_scales.clear();
  conv.integers.output.scales.clear();
  return conv;
}

struct Siblings {
  std::vector<const Node*> nodes;  ///< In the order of their filters in the wide layer.
  /// It takes the first `joined` of them in turn. If there are more, those are its last inputs, and
  /// the others lie behind them in its buffer.
  const Node* concat = nullptr;
  std::size_t joined = 0;
};

class SiblingMerger {
 public:
  SiblingMerger(const Graph& graph, const std::vector<bool>& kept_apart)
      : graph_(graph), kept_apart_(kept_apart), readers_(graph.values().size()) {
    for (const Node& node : graph.nodes()) {
      for (const ValueId id : node.inputs) readers_[id].push_back(&node);
    }
    for (const ValueId id : graph.outputs()) readers_[id].push_back(nullptr);
    for (ValueId id = 0; id < std::ssize(readers_); ++id) group_readers(id);
  }

  Graph run() {
    if (by_node_.empty()) return graph_;
    return rewrite(graph_, [this](Rewriter& rewriter, const Node& node) {
      const auto found = by_node_.find(&node);
      if (found == by_node_.end()) return kNoValue;
      const Siblings& siblings = found->second;
      if (&node == siblings.concat) return lengthen_concat(rewriter, siblings);
      if (!results_.contains(&node)) merge(rewriter, siblings);
      return results_.at(&node);
    });
  }

 private:
  bool is_conv(const Node* node) const { return node != nullptr && is_tuned_conv(graph_, *node); }

  static bool joins_channels(const Node* node) {
    return node != nullptr && node->op == Op(op::Concat{3});
  }

  bool can_merge(const Node* node) const {
    if (!is_conv(node)) return false;
    if (!kept_apart_.empty() && kept_apart_[graph_.value(node->output()).producer]) return false;
    const op::Conv& conv = *node->as<op::Conv>();
    const std::vector<const Node*>& readers = readers_[node->output()];
    const auto concats = std::ranges::count_if(readers, joins_channels);
    const auto convs = std::ranges::count_if(readers, [&](auto reader) { return is_conv(reader); });
    if (conv.groups != 1 || conv.residual != op::Conv::kNoResidual || concats > 1 ||
        graph_.shape(node->output())[3] % kSiblingFilterMultiple != 0 ||
        concats + convs != std::ssize(readers)) {
      return false;
    }
    // A chain with the 1x1 layer that follows saves more: the map is never stored.
    return conv.window == op::Window{} || readers.size() != 1 || convs != 1 ||
           readers[0]->as<op::Conv>()->window != op::Window{};
  }

  void group_readers(ValueId input) {
    std::vector<std::vector<const Node*>> groups;
    for (const Node* node : readers_[input]) {
      if (!can_merge(node) || node->inputs[0] != input) continue;
      const auto equal = std::ranges::find(
          groups, common_part(*node), [](const auto& group) { return common_part(*group[0]); });
      (equal == groups.end() ? groups.emplace_back() : *equal).push_back(node);
    }
    for (const std::vector<const Node*>& group : groups) {
      const Siblings siblings = arrange(group);
      if (siblings.nodes.size() < 2) continue;
      for (const Node* node : siblings.nodes) by_node_[node] = siblings;
      if (siblings.concat != nullptr && siblings.joined < siblings.nodes.size())
        by_node_[siblings.concat] = siblings;
    }
  }

  /// Those of `group` that can lie side by side.
  Siblings arrange(const std::vector<const Node*>& group) const {
    std::vector<const Node*> free;
    const Node* concat = nullptr;
    for (const Node* node : group) {
      const std::vector<const Node*>& readers = readers_[node->output()];
      const auto found = std::ranges::find_if(readers, joins_channels);
      if (found == readers.end()) {
        free.push_back(node);
      } else {
        concat = *found;
      }
    }
    if (concat == nullptr) return {free};

    const auto is_sibling = [&](ValueId id) {
      return std::ranges::count(group, graph_.producer(id)) > 0;
    };
    Siblings siblings{.concat = concat};
    auto input = std::ranges::find_if(concat->inputs, is_sibling);
    for (; input != concat->inputs.end() && is_sibling(*input); ++input) {
      siblings.nodes.push_back(graph_.producer(*input));
    }
    siblings.joined = siblings.nodes.size();
    if (input == concat->inputs.end() &&
        graph_.shape(concat->output())[3] % kSiblingFilterMultiple == 0 &&
        std::ranges::all_of(readers_[concat->output()], [&](auto node) { return is_conv(node); })) {
      siblings.nodes.insert(siblings.nodes.end(), free.begin(), free.end());
    }
    return siblings.nodes.size() >= free.size() ? siblings : Siblings{free};
  }

  void merge(Rewriter& rewriter, const Siblings& siblings) {
    const Node& first = *siblings.nodes.front();
    const MoveWriter write{rewriter.target(), first.name};
    op::Conv conv = common_part(first);
    std::vector<ValueId> weights;
    std::vector<ValueId> biases;
    for (const Node* node : siblings.nodes) {
      weights.push_back(rewriter(node->inputs[1]));
      biases.push_back(rewriter(node->inputs[2]));
      const op::Integers& own = node->as<op::Conv>()->integers;
      std::ranges::copy(own.sum_scales, std::back_inserter(conv.integers.sum_scales));
      std::ranges::copy(own.output.scales, std::back_inserter(conv.integers.output.scales));
    }
    const ValueId wide =
        write.add(conv, {rewriter(first.inputs[0]), write.add(op::Concat{0}, weights),
                         write.add(op::Concat{0}, biases)});
    int64_t column = 0;
    for (const Node* node : siblings.nodes) {
      const Shape& shape = graph_.shape(node->output());
      results_[node] = write.columns(wide, write.graph.shape(wide)[3], column, shape);
      column += shape[3];
    }
  }

  ValueId lengthen_concat(Rewriter& rewriter, const Siblings& siblings) const {
    const Node& concat = *siblings.concat;
    const MoveWriter write{rewriter.target(), concat.name};
    std::vector<ValueId> inputs = rewriter(concat.inputs);
    for (const Node* node : std::span(siblings.nodes).subspan(siblings.joined)) {
      inputs.push_back(results_.at(node));
    }
    const ValueId all = write.add(concat.op, inputs);
    return write.columns(all, write.graph.shape(all)[3], 0, graph_.shape(concat.output()));
  }

  const Graph& graph_;
  const std::vector<bool>& kept_apart_;
  std::vector<std::vector<const Node*>> readers_;  ///< By ValueId. Null stands for the caller.
  std::map<const Node*, Siblings> by_node_;        ///< By convolution, and by lengthened Concat.
  std::map<const Node*, ValueId> results_;         ///< In the target.
};

}  // namespace

Graph merge_sibling_convs(const Graph& graph, const std::vector<bool>& kept_apart) {
  return SiblingMerger(graph, kept_apart).run();
}

}  // namespace besra::cuda
