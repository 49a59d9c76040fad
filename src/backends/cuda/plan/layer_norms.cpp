#include "backends/cuda/plan/layer_norms.hpp"

#include <algorithm>
#include <map>

#include "passes/constants.hpp"

namespace besra::cuda {
namespace {

/// Bounds the code of one kernel.
constexpr std::size_t kMostFollowers = 4;

class NormFuser {
 public:
  NormFuser(const Graph& graph, const TakesLayerNorm& takes, Fusion& fusion, Layout& layout)
      : graph_(graph),
        takes_(takes),
        fusion_(fusion),
        layout_(layout),
        readers_(graph.values().size()) {
    for (const Node& node : graph.nodes()) {
      for (const ValueId id : node.inputs) readers_[id].push_back(&node);
    }
    for (Task& task : fusion.tasks) tasks_[task.node] = &task;
  }

  void run() {
    for (Task& task : fusion_.tasks) {
      if (task.node->as<op::LayerNorm>() != nullptr) fuse(task);
    }
    std::erase_if(fusion_.tasks, [](const Task& task) { return task.results.empty(); });
  }

 private:
  void fuse(Task& task) {
    const Node& norm = *task.node;
    // The norm's result, and what is made of it element by element without a task of its own.
    std::vector<ValueId> derived{norm.output()};
    std::vector<const Node*> readers;
    bool is_output = false;
    for (std::size_t i = 0; i < derived.size(); ++i) {
      is_output |= std::ranges::count(graph_.outputs(), derived[i]) > 0;
      for (const Node* reader : readers_[derived[i]]) {
        if (std::ranges::count(derived, reader->output()) > 0) continue;
        if (only_renames(*reader) ||
            (!fusion_.is_stored[reader->output()] && can_follow(*reader, norm, derived))) {
          derived.push_back(reader->output());
        } else {
          readers.push_back(reader);
        }
      }
    }

    const auto is_taken = [&](const Node* reader) { return takes_in(*reader, norm, derived); };
    if (!is_output && std::ranges::all_of(readers, is_taken)) {
      for (const Node* reader : readers) {
        tasks_.at(reader)->norm = &norm;
        tasks_.at(reader)->norm_input = source_of(norm);
      }
      task.results.clear();
      return forget(derived);
    }
    for (const Node* reader : readers) {
      if (task.results.size() > kMostFollowers || !has_task(*reader, Task::kFormula) ||
          !can_follow(*reader, norm, derived)) {
        continue;
      }
      task.results.push_back(reader->output());
      tasks_.at(reader)->results.clear();
    }
    if (is_output || task.results.size() <= readers.size()) return;
    task.results.erase(task.results.begin());
    forget(derived);
  }

  bool only_renames(const Node& node) const {
    return node.as<op::Reshape>() != nullptr && !tasks_.contains(&node) &&
           row_length(graph_.shape(node.output())) == row_length(graph_.shape(node.inputs[0]));
  }

  /// The norm's input, under the shape that it is stored with.
  ValueId source_of(const Node& norm) const {
    ValueId id = norm.inputs[0];
    while (!fusion_.is_stored[id] && only_renames(*graph_.producer(id))) {
      id = graph_.producer(id)->inputs[0];
    }
    return id;
  }

  bool has_task(const Node& node, Task::Method method) const {
    const auto found = tasks_.find(&node);
    return found != tasks_.end() && found->second->method == method &&
           !found->second->results.empty();
  }

  bool takes_in(const Node& conv, const Node& norm, const std::vector<ValueId>& derived) const {
    const auto is_half = [&](ValueId id) { return layout_.places[id].dtype == DType::kF16; };
    return has_task(conv, Task::kConv) &&
           (conv.inputs.size() == 3 || std::ranges::count(derived, conv.inputs[3]) == 0) &&
           is_plain_norm(graph_, norm) && is_half(source_of(norm)) && is_half(conv.inputs[0]) &&
           takes_(conv, source_of(norm));
  }

  /// Its other operands must exist by the time that the norm runs.
  bool can_follow(const Node& node, const Node& norm, const std::vector<ValueId>& derived) const {
    const bool is_cheap = node.op == Op(op::Binary{op::Binary::kAdd}) ||
                          node.as<op::Unary>() != nullptr || node.as<op::Quantize>() != nullptr;
    return is_cheap && std::ranges::all_of(node.inputs, [&](ValueId id) {
             if (std::ranges::count(derived, id) == 0)
               return graph_.constant(id) || id < norm.output();
             return graph_.shape(id) == graph_.shape(node.output());
           });
  }

  void forget(const std::vector<ValueId>& derived) {
    layout_.buffer_bytes[layout_.places[derived.front()].buffer] = 0;
    for (const ValueId id : derived) {
      fusion_.is_stored[id] = false;
      layout_.places[id] = {};
    }
  }

  const Graph& graph_;
  const TakesLayerNorm& takes_;
  Fusion& fusion_;
  Layout& layout_;
  std::vector<std::vector<const Node*>> readers_;  ///< By ValueId.
  std::map<const Node*, Task*> tasks_;
};

}  // namespace

void fuse_layer_norms(const Graph& graph, const TakesLayerNorm& takes, Fusion& fusion,
                      Layout& layout) {
  NormFuser(graph, takes, fusion, layout).run();
}

}  // namespace besra::cuda
