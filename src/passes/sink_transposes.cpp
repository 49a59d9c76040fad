#include <map>

#include "graph/rewrite.hpp"
#include "passes/axis_order.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

/// A value of the source graph, as a transpose of `stored` that has not been carried out.
struct Deferred {
  ValueId stored = kNoValue;
  AxisOrder order;
};

/// `op` as it must be to work on inputs whose transpose by `order` is deferred, if it can.
std::optional<Op> with_axes_moved(Op op, const AxisOrder& order) {
  const AxisOrder back = inverse(order);
  const int last = static_cast<int>(order.size()) - 1;
  const bool possible = std::visit(
      [&]<class T>(T& held) {
        if constexpr (std::is_same_v<T, op::Softmax> || std::is_same_v<T, op::TopK>) {
          // These are fastest along the last axis.
          if (held.axis == last && order[last] != last) return false;
        }
        if constexpr (requires { held.axis; }) {
          held.axis = order[held.axis];
        } else if constexpr (std::is_same_v<T, op::Reduce>) {
          for (int& axis : held.axes) axis = order[axis];
          std::ranges::sort(held.axes);
        } else if constexpr (std::is_same_v<T, op::Slice>) {
          held = {permuted(held.start, back), permuted(held.step, back),
                  permuted(held.shape, back)};
        } else if constexpr (std::is_same_v<T, op::Pad>) {
          held = {permuted(held.before, back), permuted(held.after, back), held.value};
        } else if constexpr (std::is_same_v<T, op::Expand>) {
          held.shape = permuted(held.shape, back);
        } else if constexpr (std::is_same_v<T, op::LayerNorm>) {
          return order[last] == last;
        } else if constexpr (std::is_same_v<T, op::Counted>) {
          return order[0] == 0;
        } else if constexpr (std::is_same_v<T, op::Conv>) {
          return order[last] == last && held.window == op::Window{} &&
                 held.residual == op::Conv::kNoResidual;
        } else {
          return std::is_same_v<T, op::Unary> || std::is_same_v<T, op::Binary> ||
                 std::is_same_v<T, op::Select> || std::is_same_v<T, op::Cast> ||
                 std::is_same_v<T, op::Quantize> || std::is_same_v<T, op::Dequantize>;
        }
        return true;
      },
      op);
  return possible ? std::optional(std::move(op)) : std::nullopt;
}

/// How many of the node's first inputs have the axes of its output. The rest are tables, weights or
/// a count.
std::size_t aligned_inputs(const Node& node) {
  const bool has_tables = node.as<op::Conv>() != nullptr || node.as<op::LayerNorm>() != nullptr ||
                          node.as<op::Resample>() != nullptr || node.as<op::Gather>() != nullptr ||
                          node.as<op::Counted>() != nullptr;
  return has_tables ? 1 : node.inputs.size();
}

/// What the readers of a value will need of its layout in any case.
enum class Need {
  kNothing,
  /// A layer norm or a linear layer reads it. A sum of tokens must not take on the channels-first
  /// order of one of its terms.
  kLastAxis,
  /// Attention's bias is summed from it. Such terms are far smaller than the bias.
  kAllAxes,
};

std::vector<Need> find_needs(const Graph& graph) {
  std::vector<Need> needs(graph.values().size());
  const auto raise = [&](ValueId id, Need need) { needs[id] = std::max(needs[id], need); };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const Need own = needs[node->output()];
    if (node->as<op::Attention>() != nullptr && node->inputs.size() > 3) {
      raise(node->inputs[3], Need::kAllAxes);
    } else if (node->as<op::LayerNorm>() != nullptr ||
               (node->as<op::MatMul>() != nullptr && graph.constant(node->inputs[1]))) {
      const Node* sum = graph.producer(node->inputs[0]);
      if (sum != nullptr && sum->op == Op(op::Binary{op::Binary::kAdd})) {
        raise(node->inputs[0], Need::kLastAxis);
      }
    } else if (own == Need::kAllAxes &&
               (node->as<op::Reshape>() != nullptr || node->as<op::Binary>() != nullptr)) {
      for (const ValueId id : node->inputs) raise(id, own);
    }
  }
  return needs;
}

class Sinker {
 public:
  explicit Sinker(const Graph& source)
      : source_(source),
        rewriter_(source),
        deferred_(source.values().size()),
        needs_(find_needs(source)) {}

  Graph run() && {
    for (const Node& node : source_.nodes()) {
      name_ = node.name;
      if (!defer(node)) add(node, node.op, std::nullopt);
    }
    for (const ValueId id : source_.outputs()) {
      name_ = source_.value(id).name;
      rewriter_.bind(id, plain(id));
    }
    return std::move(rewriter_).finish();
  }

 private:
  const Deferred& deferred(ValueId id) {
    if (deferred_[id].stored == kNoValue) {
      deferred_[id] = {rewriter_(id), identity_order(source_.type(id).rank())};
    }
    return deferred_[id];
  }

  /// Equal transposes that this makes are merged by simplify().
  ValueId transposed(ValueId stored, const AxisOrder& order) {
    if (std::ranges::is_sorted(order)) return stored;
    const Shape shape = rewriter_.target().shape(stored);
    if (keeps_memory_order(shape, order))
      return emit(op::Reshape{permuted(shape, order)}, {stored});
    return emit(op::Transpose{order}, {stored});
  }

  /// The target's value whose transpose by `order` is the source's value.
  ValueId stored_as(ValueId id, const AxisOrder& order) {
    const Deferred& value = deferred(id);
    return transposed(value.stored, permuted(value.order, inverse(order)));
  }

  ValueId plain(ValueId id) { return stored_as(id, identity_order(source_.type(id).rank())); }

  ValueId emit(const Op& op, std::vector<ValueId> inputs) {
    return reference::add_or_fold(rewriter_.target(), op, std::move(inputs), name_);
  }

  void add(const Node& node, const Op& op, const std::optional<AxisOrder>& order) {
    std::vector<ValueId> inputs;
    for (const ValueId id : node.inputs) {
      const bool aligned = order && inputs.size() < aligned_inputs(node);
      inputs.push_back(aligned ? stored_as(id, *order) : plain(id));
    }
    ValueId next = emit(op, std::move(inputs));
    for (const ValueId id : node.outputs) {
      deferred_[id] = {next++, order.value_or(identity_order(source_.type(id).rank()))};
      // A name promises the source's layout.
      if (std::ranges::is_sorted(deferred_[id].order)) rewriter_.bind(id, deferred_[id].stored);
    }
  }

  /// The order in which most of the node's input elements are already stored. A tie goes to a
  /// deferred one, which the next convolution will want.
  AxisOrder prevailing_order(const Node& node) {
    std::map<AxisOrder, int64_t> elements{{identity_order(source_.type(node.inputs[0]).rank()), 0}};
    for (std::size_t i = 0; i < aligned_inputs(node); ++i) {
      const ValueId id = node.inputs[i];
      if (!source_.constant(id)) elements[deferred(id).order] += source_.type(id).size();
    }
    // The identity sorts first.
    return std::max_element(elements.rbegin(), elements.rend(),
                            [](const auto& a, const auto& b) { return a.second < b.second; })
        ->first;
  }

  bool defer(const Node& node) {
    if (const auto* transpose = node.as<op::Transpose>()) {
      const Deferred& input = deferred(node.inputs[0]);
      deferred_[node.output()] = {input.stored, permuted(input.order, transpose->order)};
      return true;
    }
    // Its inputs may differ in rank, and their layout is the plug-in's business.
    if (node.as<op::Custom>() != nullptr) return false;
    const AxisOrder order = prevailing_order(node);
    const Need need = needs_[node.output()];
    if (std::ranges::is_sorted(order) || need == Need::kAllAxes ||
        (need == Need::kLastAxis && order.back() != std::ssize(order) - 1)) {
      return false;
    }
    if (const auto* reshape = node.as<op::Reshape>()) return defer_reshape(node, reshape->shape);
    if (node.as<op::Gather>() != nullptr && source_.type(node.inputs[1]).rank() != 1) return false;
    const std::optional<Op> moved = with_axes_moved(node.op, order);
    if (moved) add(node, *moved, order);
    return moved.has_value();
  }

  bool defer_reshape(const Node& node, const Shape& shape) {
    const Deferred& input = deferred(node.inputs[0]);
    const auto sunk = sink_reshape(rewriter_.target().shape(input.stored), input.order, shape);
    if (!sunk) return false;
    // A copy that leaves the last axis where it belongs can as well put the others in order.
    const bool copies = !keeps_memory_order(sunk->pieces, sunk->shuffle);
    if (copies && sunk->order.back() == std::ssize(shape) - 1) return false;
    const ValueId pieces =
        transposed(emit(op::Reshape{sunk->pieces}, {input.stored}), sunk->shuffle);
    deferred_[node.output()] = {emit(op::Reshape{sunk->stored}, {pieces}), sunk->order};
    return true;
  }

  const Graph& source_;
  Rewriter rewriter_;
  std::vector<Deferred> deferred_;
  std::vector<Need> needs_;
  std::string name_;
};

}  // namespace

Graph sink_transposes(const Graph& graph) { return simplify(Sinker(graph).run()); }

}  // namespace besra
