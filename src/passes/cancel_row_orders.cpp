// A row-wise node gives the same rows in whatever order it gets them. So where rows are permuted,
// pass through a region of such nodes, and are put back, the region can work on them as they lay.
#include <memory>

#include "graph/rewrite.hpp"
#include "passes/passes.hpp"
#include "passes/strided_view.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

using RowTable = std::vector<int>;

/// Row i of a value is row table[i] of `base`. If that is in a region, this means its rows as they
/// will lie once the region works without the permutation.
struct Rows {
  ValueId base = kNoValue;
  int64_t width = 1;
  std::shared_ptr<const RowTable> table;  ///< Null for all rows in their order.
  bool is_permutation = false;
};

bool has_each_once(const RowTable& table, int64_t rows) {
  std::vector<bool> seen(rows);
  for (const int row : table) seen[row] = true;
  return std::ssize(table) == rows && std::ranges::count(seen, true) == rows;
}

/// The first axis on which the node works, and the first from which on it leaves all alone. Both
/// are the rank for an element-wise node. Empty for a node that this pass does not know.
std::optional<std::pair<int, int>> touched_axes(const Graph& graph, const Node& node) {
  const Shape& from = graph.shape(node.inputs[0]);
  const int rank = static_cast<int>(from.size());
  std::vector<int> axes;
  const bool is_known = std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::is_same_v<T, op::Concat> || std::is_same_v<T, op::Gather> ||
                      std::is_same_v<T, op::Softmax>) {
          axes = {held.axis};
        } else if constexpr (std::is_same_v<T, op::Reduce>) {
          axes = held.axes;
        } else if constexpr (std::is_same_v<T, op::Transpose>) {
          for (int axis = 0; axis < rank; ++axis) {
            if (held.order[axis] != axis) axes.push_back(axis);
          }
        } else if constexpr (std::is_same_v<T, op::Slice> || std::is_same_v<T, op::Expand>) {
          for (int axis = 0; axis < rank; ++axis) {
            bool changes = held.shape[axis] != from[axis];
            if constexpr (std::is_same_v<T, op::Slice>) changes |= held.start[axis] != 0;
            if (changes) axes.push_back(axis);
          }
        } else if constexpr (std::is_same_v<T, op::Conv>) {
          axes = {rank - 1};
          return held.window == op::Window{};
        } else if constexpr (std::is_same_v<T, op::LayerNorm> || std::is_same_v<T, op::Attention>) {
          axes = {rank - 1};
        } else {
          return is_elementwise(node);
        }
        return true;
      },
      node.op);
  if (!is_known) return std::nullopt;
  return axes.empty() ? std::pair{rank, rank} : std::pair{axes.front(), axes.back() + 1};
}

/// Whether input number `index` holds weights or a bias, which have no rows of the data.
bool is_parameter(const Node& node, std::size_t index) {
  if (node.as<op::Attention>() != nullptr) return index == 3;
  if (node.as<op::Gather>() != nullptr) return index == 1;
  return (node.as<op::Conv>() != nullptr || node.as<op::LayerNorm>() != nullptr) &&
         (index == 1 || index == 2);
}

/// A move as it acts on a tensor with one number for each row.
struct RowMove {
  Op op;
  std::vector<Shape> inputs;
};

/// Fails unless the node only moves whole rows of `width`.
std::optional<RowMove> as_row_move(const Graph& graph, const Node& node, int64_t width) {
  const bool gathers = node.as<op::Gather>() != nullptr && graph.constant(node.inputs[1]);
  const bool moves = gathers || node.as<op::Transpose>() != nullptr ||
                     node.as<op::Slice>() != nullptr || node.as<op::Concat>() != nullptr;
  const Shape& from = graph.shape(node.inputs[0]);
  if (!moves || width <= 1 || from.empty() || graph.type(node.output()).size() == 0) return {};
  // The axes from `lead` on become one. Only a Slice may cut that, between two rows.
  const int rank = static_cast<int>(from.size());
  const int touched = touched_axes(graph, node).value().second;
  const int lead = node.as<op::Slice>() != nullptr ? std::min(touched, rank - 1) : touched;
  const int64_t block = extent_between(from, lead, rank);
  if (block % width != 0) return {};

  RowMove move{node.op, {}};
  for (const ValueId id : std::span(node.inputs).first(gathers ? 1 : node.inputs.size())) {
    move.inputs.emplace_back(graph.shape(id).begin(), graph.shape(id).begin() + lead);
    move.inputs.back().push_back(block / width);
  }
  if (auto* transpose = std::get_if<op::Transpose>(&move.op)) transpose->order.resize(lead + 1);
  if (auto* slice = std::get_if<op::Slice>(&move.op)) {
    const int64_t start = slice->start.back();
    const int64_t count = extent_between(slice->shape, lead, rank);
    if (slice->step.back() != 1 || start % width != 0 || count % width != 0) return {};
    for (Shape* entries : {&slice->start, &slice->step, &slice->shape}) entries->resize(lead + 1);
    slice->start.back() = start / width;
    slice->step.back() = 1;
    slice->shape.back() = count / width;
  }
  return move;
}

struct ReorderedAttention {
  op::Attention attention;
  int64_t images = 1;
  Shape bias;
};

/// The node's attention for inputs that lack the permutation `table`, with as many images as can
/// share one order.
std::optional<ReorderedAttention> reorder_attention(const Graph& graph, const Node& node,
                                                    const RowTable& table) {
  const op::Attention& old = *node.as<op::Attention>();
  const Shape& shape = graph.shape(node.inputs[0]);
  if (std::ssize(table) != shape[0] * shape[1] || graph.shape(node.inputs[1])[1] != shape[1] ||
      !old.order.empty()) {
    return std::nullopt;
  }
  const int64_t groups = shape[0] * old.windows;
  const Shape bias = node.inputs.size() > 3 ? graph.shape(node.inputs[3]) : Shape(5, 1);
  for (int64_t images = groups; images > 0; --images) {
    if (groups % images != 0) continue;
    ReorderedAttention result{old, images, bias};
    if (bias[0] * bias[1] == groups) {
      result.bias[0] = images;
      result.bias[1] = groups / images;
    } else if (bias[0] * bias[1] > 1 && images != shape[0]) {
      continue;
    }
    const int64_t rows = std::ssize(table) / images;
    bool repeats = true;
    for (int64_t i = 0; repeats && i < std::ssize(table); ++i) {
      repeats = i < rows ? table[i] < rows : table[i] == table[i - rows] + rows;
    }
    if (!repeats) continue;
    result.attention.windows = static_cast<int>(groups / images);
    // Within one window, only a bias tells the rows apart.
    if (images < groups || bias[3] * bias[4] > 1) {
      result.attention.order.assign(table.begin(), table.begin() + rows);
    }
    return result;
  }
  return std::nullopt;
}

class RowOrders {
 public:
  explicit RowOrders(const Graph& graph)
      : graph_(graph),
        rows_(graph.values().size()),
        restores_(rows_.size(), kNoValue),
        parent_(rows_.size(), kNoValue),
        is_blocked_(rows_.size()) {
    for (ValueId id = 0; id < std::ssize(rows_); ++id) {
      rows_[id] = {.base = id, .width = graph.shape(id).empty() ? 1 : graph.shape(id).back()};
    }
    for (const Node& node : graph.nodes()) {
      if (node.as<op::Reshape>() != nullptr) {
        rows_[node.output()] = rows_[node.inputs[0]];
      } else if (!follow_move(node) && !follow_row_wise(node)) {
        for (const ValueId id : node.inputs) block(id);
      }
    }
    for (const ValueId id : graph.outputs()) block(id);
  }

  ValueId operator()(Rewriter& rewriter, const Node& node) {
    const MoveWriter write{rewriter.target(), node.name};
    const ValueId id = node.output();
    if (const ValueId base = restores_[id]; base != kNoValue) {
      return stays(base) ? kNoValue : write.reshape(rewriter(base), graph_.shape(id));
    }
    if (parent_[id] == kNoValue || stays(id)) return kNoValue;
    std::vector<ValueId> inputs = rewriter(node.inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_parameter(node, i) || graph_.constant(node.inputs[i])) continue;
      inputs[i] = write.reshape(rewriter(rows_[node.inputs[i]].base), graph_.shape(node.inputs[i]));
    }
    if (node.as<op::Attention>() == nullptr) return write.add(node.op, inputs);

    const auto [attention, images, bias] =
        reorder_attention(graph_, node, *rows_[id].table).value();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = graph_.shape(node.inputs[i]);
      inputs[i] = write.reshape(
          inputs[i], i == 3 ? bias : Shape{images, shape[0] * shape[1] / images, shape[2]});
    }
    return write.reshape(write.add(attention, inputs), graph_.shape(id));
  }

 private:
  ValueId region_of(ValueId id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

  bool stays(ValueId base) { return parent_[base] != kNoValue && is_blocked_[region_of(base)]; }

  /// Something needs the value with its rows in the source's order.
  void block(ValueId id) {
    if (parent_[rows_[id].base] != kNoValue) is_blocked_[region_of(rows_[id].base)] = true;
  }

  /// Follows a node that only moves whole rows, by running it on their numbers.
  bool follow_move(const Node& node) {
    const Rows first = rows_[node.inputs[0]];
    const std::optional<RowMove> move = as_row_move(graph_, node, first.width);
    if (!move) return false;
    std::vector<Tensor> numbers;
    for (const Shape& shape : move->inputs) {
      const Rows& rows = rows_[node.inputs[numbers.size()]];
      if (rows.base != first.base) return false;
      const auto count = static_cast<int>(element_count(shape));
      numbers.push_back(make_tensor(shape, rows.table ? *rows.table : identity_order(count)));
    }
    if (node.as<op::Gather>() != nullptr) numbers.push_back(graph_.constant(node.inputs[1]));
    RowTable table = to_vector<int>(reference::evaluate(move->op, numbers).front());

    const ValueId id = node.output();
    const bool is_permutation = has_each_once(table, graph_.type(first.base).size() / first.width);
    if (is_permutation && std::ranges::is_sorted(table)) {
      restores_[id] = first.base;
      rows_[id].width = first.width;
    } else {
      rows_[id] = {first.base, first.width, std::make_shared<RowTable>(std::move(table)),
                   is_permutation};
    }
    return true;
  }

  /// Takes the node into the regions of its inputs, if they are all permuted alike.
  bool follow_row_wise(const Node& node) {
    const auto permuted_input =
        std::ranges::find_if(node.inputs, [&](ValueId id) { return rows_[id].is_permutation; });
    if (permuted_input == node.inputs.end()) return false;
    const std::shared_ptr<const RowTable> table = rows_[*permuted_input].table;
    const auto touched = touched_axes(graph_, node);
    const ValueId id = node.output();
    const Shape& shape = graph_.shape(id);
    int lead = 0;
    while (lead < std::ssize(shape) && extent_between(shape, 0, lead) < std::ssize(*table)) ++lead;
    if (!touched || touched->first < lead || extent_between(shape, 0, lead) != std::ssize(*table) ||
        element_count(shape) == 0) {
      return false;
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (is_parameter(node, i)) continue;
      const Rows& rows = rows_[input];
      const int64_t count = extent_between(graph_.shape(input), 0, lead);
      const bool fits = graph_.constant(input)
                            ? count == 1
                            : count == std::ssize(*table) && rows.is_permutation &&
                                  (rows.table == table || *rows.table == *table);
      if (!fits) return false;
    }
    if (node.as<op::Attention>() != nullptr && !reorder_attention(graph_, node, *table))
      return false;

    parent_[id] = id;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId base = rows_[node.inputs[i]].base;
      if (is_parameter(node, i)) block(node.inputs[i]);
      if (parent_[base] == kNoValue) continue;
      const ValueId region = region_of(base);
      if (is_blocked_[region]) is_blocked_[id] = true;
      parent_[region] = id;
    }
    rows_[id] = {id, element_count(shape) / std::ssize(*table), table, true};
    return true;
  }

  const Graph& graph_;
  std::vector<Rows> rows_;
  /// For a move that ends with all the rows of a base in their order: that base.
  std::vector<ValueId> restores_;
  /// A union-find forest of the regions; kNoValue for values outside them.
  std::vector<ValueId> parent_;
  std::vector<bool> is_blocked_;
};

}  // namespace

Graph cancel_row_orders(const Graph& graph) { return simplify(rewrite(graph, RowOrders(graph))); }

}  // namespace besra
