#include "plan/storage.hpp"

#include <limits>

namespace besra {
namespace {

int64_t row_length(const TensorType& type) { return type.shape.empty() ? 1 : type.shape.back(); }

/// Values that share memory form a tree: a child is some columns of its parent, or a reshape of all
/// of it. Each root gets a buffer.
class Aliases {
 public:
  Aliases(const Graph& graph, const StorageRules& rules)
      : graph_(graph), rules_(rules), links_(graph.values().size()) {
    for (const ValueId id : graph.inputs()) links_[id].external = true;
    for (const ValueId id : graph.outputs()) links_[id].external = true;
    for (const Node& node : graph.nodes()) {
      if (takes_strided_rows(node)) continue;
      for (const ValueId id : node.inputs) links_[id].dense = true;
      for (const ValueId id : node.outputs) links_[id].dense = true;
    }
  }

  /// Tries to put the node's output and inputs in the same memory. Returns whether all of them are.
  bool link(const Node& node) {
    if (graph_.type(node.output()).size() == 0) return false;
    if (is_reshape(node)) return link_reshape(node);
    if (const auto* slice = node.as<op::Slice>()) return link_slice(node, *slice);
    if (const auto* concat = node.as<op::Concat>()) return link_concat(node, *concat);
    return false;
  }

  ValueId root(ValueId id) const {
    while (links_[id].parent != kNoValue) id = links_[id].parent;
    return id;
  }

  /// With the root's id in place of a buffer.
  View view(ValueId id) const {
    const Link& link = links_[id];
    if (link.parent == kNoValue) return {id, 0, row_length(graph_.type(id))};
    View result = view(link.parent);
    result.offset += link.column;
    if (link.reshaped) result.row_stride = row_length(graph_.type(id));
    return result;
  }

 private:
  struct Link {
    ValueId parent = kNoValue;
    int64_t column = 0;
    bool reshaped = false;
    bool dense = false;     ///< Some kernel needs its rows to follow each other.
    bool external = false;  ///< The caller's memory.
  };

  bool is_reshape(const Node& node) const {
    return node.as<op::Reshape>() != nullptr ||
           (rules_.counted_is_view && node.as<op::Counted>() != nullptr);
  }

  bool takes_strided_rows(const Node& node) const {
    if (is_reshape(node)) return false;
    return node.as<op::Slice>() != nullptr || node.as<op::Concat>() != nullptr ||
           (rules_.takes_strided_rows && rules_.takes_strided_rows(node));
  }

  bool is_aligned(int64_t elements) const { return elements % rules_.alignment == 0; }

  bool may_be_strided(ValueId id) const {
    return !links_[id].dense && !links_[id].external && !graph_.constant(id);
  }

  bool link_reshape(const Node& node) {
    const ValueId input = node.inputs[0];
    if (graph_.constant(input)) return false;
    if (!links_[node.output()].external) {
      links_[node.output()].parent = input;
      links_[node.output()].reshaped = true;
      return true;
    }
    // A graph output lies in the caller's memory, so the reshape's input is put there instead. That
    // input is dense, so it fills its root's buffer, and the whole tree can move.
    Link& source = links_[root(input)];
    if (source.external) return false;
    source.parent = node.output();
    source.reshaped = true;
    return true;
  }

  bool link_slice(const Node& node, const op::Slice& slice) {
    const ValueId input = node.inputs[0];
    Shape columns = graph_.shape(input);
    if (columns.empty() || graph_.constant(input) || !may_be_strided(node.output())) return false;
    const int64_t input_row = std::exchange(columns.back(), slice.shape.back());
    if (slice.shape != columns || std::ranges::count(slice.step, 1) != std::ssize(columns) ||
        !is_aligned(slice.start.back()) || !is_aligned(input_row)) {
      return false;
    }
    links_[node.output()].parent = input;
    links_[node.output()].column = slice.start.back();
    return true;
  }

  /// Whether `inputs` starts with all the columns of `whole`, in order.
  bool starts_with_all_of(ValueId whole, std::span<const ValueId> inputs) const {
    int64_t column = 0;
    for (const ValueId id : inputs) {
      if (links_[id].parent != whole || links_[id].reshaped || links_[id].column != column) break;
      column += row_length(graph_.type(id));
    }
    return column == row_length(graph_.type(whole));
  }

  bool link_concat(const Node& node, const op::Concat& concat) {
    const TensorType& type = graph_.type(node.output());
    if (concat.axis != type.rank() - 1 || !is_aligned(row_length(type))) return false;
    bool all_in_place = true;
    int64_t column = 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      // A value that was split and is joined again moves as a whole.
      const ValueId whole = root(input);
      const bool movable =
          whole == input || starts_with_all_of(whole, {node.inputs.begin() + i, node.inputs.end()});
      if (movable && whole != node.output() && may_be_strided(whole) && is_aligned(column)) {
        links_[whole].parent = node.output();
        links_[whole].column = column;
      }
      const View now = view(input);
      all_in_place &= now.buffer == node.output() && now.offset == column;
      column += row_length(graph_.type(input));
    }
    return all_in_place;
  }

  const Graph& graph_;
  const StorageRules& rules_;
  std::vector<Link> links_;
};

}  // namespace

bool Storage::is_in_place(const Graph& graph, const Node& concat, int index) const {
  if (concat.as<op::Concat>()->axis != graph.type(concat.output()).rank() - 1) return false;
  View wanted = views[concat.output()];
  for (int i = 0; i < index; ++i) wanted.offset += graph.shape(concat.inputs[i]).back();
  const View& actual = views[concat.inputs[index]];
  return actual.buffer == wanted.buffer && actual.offset == wanted.offset;
}

Storage assign_storage(const Graph& graph, const StorageRules& rules) {
  Storage storage;
  Aliases aliases(graph, rules);
  for (const Node& node : graph.nodes()) storage.is_free.push_back(aliases.link(node));

  const auto value_count = static_cast<ValueId>(graph.values().size());
  std::vector<int> buffer_of_root(value_count, -1);
  for (ValueId id = 0; id < value_count; ++id) {
    if (graph.constant(id) || aliases.root(id) != id) continue;
    buffer_of_root[id] = static_cast<int>(storage.buffers.size());
    storage.buffers.push_back(
        {.type = graph.type(id), .first_node = std::numeric_limits<int>::max()});
  }
  for (ValueId id = 0; id < value_count; ++id) {
    View& view = storage.views.emplace_back(aliases.view(id));
    view.buffer = buffer_of_root[view.buffer];
  }

  const auto touch = [&](const std::vector<ValueId>& ids, int node) {
    for (const ValueId id : ids) {
      if (graph.constant(id)) continue;
      Storage::Buffer& buffer = storage.buffers[storage.views[id].buffer];
      buffer.first_node = std::min(buffer.first_node, node);
      buffer.last_node = std::max(buffer.last_node, node);
    }
  };
  const auto node_count = static_cast<int>(graph.nodes().size());
  touch(graph.inputs(), 0);
  for (int i = 0; i < node_count; ++i) {
    touch(graph.nodes()[i].inputs, i);
    touch(graph.nodes()[i].outputs, i);
  }
  touch(graph.outputs(), std::max(node_count - 1, 0));

  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    storage.buffers[buffer_of_root[graph.inputs()[i]]].input = i;
  }
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const ValueId id = graph.outputs()[i];
    if (graph.producer(id) == nullptr) continue;
    Storage::Buffer& buffer = storage.buffers[buffer_of_root[id]];
    if (buffer.output < 0) buffer.output = i;
  }
  return storage;
}

}  // namespace besra
