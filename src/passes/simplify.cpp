#include <map>

#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

/// Adds nodes to a graph in their simplest form.
class Simplifier {
 public:
  explicit Simplifier(Graph& graph) : graph_(graph) {}

  ValueId add(const Op& op, const std::vector<ValueId>& inputs, const std::string& name) {
    const TensorType out = infer_types(op, graph_.types(inputs)).front();
    if (const ValueId same = unchanged_input(op, inputs, out); same != kNoValue) return same;
    name_ = name;
    const ValueId joined = std::visit([&](const auto& held) { return join(held, inputs); }, op);
    if (joined != kNoValue) return joined;

    const bool is_arithmetic =
        std::holds_alternative<op::Binary>(op) || std::holds_alternative<op::Select>(op);
    std::vector<ValueId>& siblings = readers_[is_arithmetic ? with_first_scalars(inputs) : inputs];
    for (const ValueId sibling : siblings) {
      if (graph_.producer(sibling)->op == op) return sibling;
    }
    const ValueId result = reference::add_or_fold(graph_, op, inputs, name);
    if (!graph_.constant(result)) siblings.push_back(result);
    return result;
  }

 private:
  using Inputs = const std::vector<ValueId>&;

  ValueId emit(const Op& op, Inputs inputs) { return add(op, inputs, std::string(name_)); }

  /// With each constant of one element replaced by the first that was seen with its type and bits.
  std::vector<ValueId> with_first_scalars(std::vector<ValueId> ids) {
    for (ValueId& id : ids) {
      const Tensor& constant = graph_.constant(id);
      if (!constant || constant.size() != 1) continue;
      const std::string bits(static_cast<const char*>(constant.data()), constant.byte_size());
      id = scalars_.try_emplace({graph_.type(id), bits}, id).first->second;
    }
    return ids;
  }

  /// The input that the operator passes on untouched, if it does.
  ValueId unchanged_input(const Op& op, Inputs inputs, const TensorType& out) const {
    if (const auto* binary = std::get_if<op::Binary>(&op)) {
      using enum op::Binary::Kind;
      if (binary->kind > kPow) return kNoValue;
      const float neutral = binary->kind >= kMul ? 1 : 0;
      if (scalar_constant(graph_, inputs[1]) == neutral) return inputs[0];
      const bool commutes = binary->kind == kAdd || binary->kind == kMul;
      return commutes && scalar_constant(graph_, inputs[0]) == neutral ? inputs[1] : kNoValue;
    }
    if (std::holds_alternative<op::Select>(op) && graph_.constant(inputs[0])) {
      const Tensor condition = without_repeats(graph_.constant(inputs[0]));
      if (condition.size() != 1) return kNoValue;
      const ValueId chosen = inputs[to_vector<float>(condition)[0] != 0 ? 1 : 2];
      return graph_.type(chosen) == out ? chosen : kNoValue;
    }
    if (graph_.type(inputs[0]) != out) return kNoValue;
    const bool unchanged = std::visit(
        []<class T>(const T& held) {
          if constexpr (std::is_same_v<T, op::Unary>) {
            return held.kind == op::Unary::kIdentity;
          } else if constexpr (std::is_same_v<T, op::Transpose>) {
            return std::ranges::is_sorted(held.order);
          } else if constexpr (std::is_same_v<T, op::Slice>) {
            return std::ranges::all_of(held.start, [](int64_t start) { return start == 0; });
          } else {
            // These change nothing unless they change the type.
            return std::is_same_v<T, op::Cast> || std::is_same_v<T, op::Reshape> ||
                   std::is_same_v<T, op::Expand> || std::is_same_v<T, op::Pad> ||
                   std::is_same_v<T, op::Concat> || std::is_same_v<T, op::Upsample> ||
                   std::is_same_v<T, op::Reduce>;
          }
        },
        op);
    return unchanged ? inputs[0] : kNoValue;
  }

  template <class T>
  ValueId join(const T&, Inputs) {
    return kNoValue;
  }

  ValueId join(const op::Reshape& reshape, Inputs inputs) {
    const Node* before = graph_.produced_by<op::Reshape>(inputs[0]);
    return before != nullptr ? emit(reshape, {before->inputs[0]}) : kNoValue;
  }

  ValueId join(const op::Transpose& transpose, Inputs inputs) {
    const Node* before = graph_.produced_by<op::Transpose>(inputs[0]);
    if (before == nullptr) return kNoValue;
    op::Transpose both = transpose;
    for (int& axis : both.order) axis = before->as<op::Transpose>()->order[axis];
    return emit(both, {before->inputs[0]});
  }

  ValueId join(const op::Slice& slice, Inputs inputs) {
    if (element_count(slice.shape) == 0) return kNoValue;
    if (const Node* concat = graph_.produced_by<op::Concat>(inputs[0])) {
      return slice_one_part(slice, *concat);
    }
    const Node* before = graph_.produced_by<op::Slice>(inputs[0]);
    if (before == nullptr) return kNoValue;
    const op::Slice& first = *before->as<op::Slice>();
    op::Slice both = slice;
    for (std::size_t axis = 0; axis < slice.shape.size(); ++axis) {
      both.start[axis] = first.start[axis] + slice.start[axis] * first.step[axis];
      both.step[axis] = slice.shape[axis] == 1 ? 1 : slice.step[axis] * first.step[axis];
    }
    return emit(both, {before->inputs[0]});
  }

  ValueId slice_one_part(op::Slice slice, const Node& concat) {
    const int axis = concat.as<op::Concat>()->axis;
    if (slice.shape[axis] == 1) slice.step[axis] = 1;
    for (const ValueId part : concat.inputs) {
      const int64_t extent = graph_.shape(part)[axis];
      const int64_t first = slice.start[axis];
      const int64_t last = first + (slice.shape[axis] - 1) * slice.step[axis];
      if (std::min(first, last) >= 0 && std::max(first, last) < extent) return emit(slice, {part});
      slice.start[axis] -= extent;
    }
    return kNoValue;
  }

  ValueId join(const op::Concat& concat, Inputs inputs) {
    std::vector<ValueId> parts = inputs;
    std::erase_if(parts, [&](ValueId id) { return graph_.shape(id)[concat.axis] == 0; });
    return parts.empty() || parts.size() == inputs.size() ? kNoValue : emit(concat, parts);
  }

  /// A scatter that overwrites each element with the update in the same place gives the updates.
  ValueId join(const op::ScatterElements& scatter, Inputs inputs) {
    const Tensor& indices = graph_.constant(inputs[1]);
    if (!indices || indices.shape() != graph_.shape(inputs[0])) return kNoValue;
    const int64_t stride = dense_strides(indices.shape())[scatter.axis];
    const int64_t extent = indices.shape()[scatter.axis];
    int64_t place = 0;
    for (const int64_t index : indices.values<int64_t>()) {
      if (index != place++ / stride % extent) return kNoValue;
    }
    return inputs[2];
  }

  /// Evenly spaced constant indices are a slice.
  ValueId join(const op::Gather& gather, Inputs inputs) {
    const Tensor& indices = graph_.constant(inputs[1]);
    if (!indices || indices.size() == 0 || graph_.type(inputs[0]).size() == 0) return kNoValue;
    const Shape from = graph_.shape(inputs[0]);
    const int64_t extent = from[gather.axis];
    std::vector<int64_t> at = to_vector<int64_t>(indices);
    for (int64_t& index : at) {
      if (index < -extent || index >= extent) return kNoValue;
      if (index < 0) index += extent;
    }
    const int64_t step = at.size() > 1 ? at[1] - at[0] : 1;
    const auto uneven = [&](int64_t a, int64_t b) { return b - a != step; };
    if (step == 0 || std::ranges::adjacent_find(at, uneven) != at.end()) return kNoValue;

    op::Slice slice{Shape(from.size(), 0), Shape(from.size(), 1), from};
    slice.start[gather.axis] = at[0];
    slice.step[gather.axis] = step;
    slice.shape[gather.axis] = std::ssize(at);
    const Shape shape = infer_types(gather, graph_.types(inputs)).front().shape;
    return emit(op::Reshape{shape}, {emit(slice, {inputs[0]})});
  }

  Graph& graph_;
  std::string name_;
  /// The results of the nodes that read exactly these inputs.
  std::map<std::vector<ValueId>, std::vector<ValueId>> readers_;
  std::map<std::pair<TensorType, std::string>, ValueId> scalars_;
};

}  // namespace

Graph simplify(const Graph& graph) {
  std::optional<Simplifier> simplifier;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!simplifier) simplifier.emplace(rewriter.target());
    return simplifier->add(node.op, rewriter(node.inputs), node.name);
  });
}

}  // namespace besra
