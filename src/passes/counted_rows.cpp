#include "passes/counted_rows.hpp"

#include "graph/rewrite.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

template <class T, class... Others>
constexpr bool kIsOneOf = (... || std::is_same_v<T, Others>);

/// How many leading axes of `shape` it takes to tell `parts` equal parts apart.
int leading_axes(const Shape& shape, int64_t parts) {
  int axes = 0;
  for (int64_t rows = 1; rows % parts != 0 && axes < std::ssize(shape);) rows *= shape[axes++];
  return axes;
}

/// Whether `held` treats each position along the first `axes` axes of an input on its own.
template <class T>
bool leaves_axes_alone(const T& held, int input, int axes, int rank) {
  if constexpr (kIsOneOf<T, op::Unary, op::Binary, op::Cast, op::Quantize, op::Dequantize,
                         op::Expand, op::Pad, op::Reduce>) {
    return true;  // These cannot move or mix rows without changing their number.
  } else if constexpr (kIsOneOf<T, op::Concat, op::Softmax, op::TopK, op::CumSum>) {
    return held.axis >= axes;
  } else if constexpr (kIsOneOf<T, op::Resample, op::Gather, op::GatherElements>) {
    return input == 0 && held.axis >= axes;
  } else if constexpr (kIsOneOf<T, op::Pool, op::Upsample, op::GridSample>) {
    return input == 0 && axes <= 1;
  } else if constexpr (kIsOneOf<T, op::MatMul, op::LayerNorm>) {
    return input == 0 && axes < rank;
  } else if constexpr (std::is_same_v<T, op::Conv>) {
    return (input == 0 || input == 3) && axes <= (held.window == op::Window{} ? 3 : 1);
  } else if constexpr (std::is_same_v<T, op::Transpose>) {
    for (int axis = 0; axis < axes; ++axis) {
      if (held.order[axis] != axis) return false;
    }
    return true;
  } else if constexpr (std::is_same_v<T, op::Slice>) {
    return std::all_of(held.start.begin(), held.start.begin() + axes,
                       [](int64_t start) { return start == 0; });
  } else {
    return false;
  }
}

/// Whether part i of the node's outputs needs no other part than i of its input number `input`,
/// where each is cut into `parts` equal ones.
bool works_row_by_row(const Graph& graph, const Node& node, int input, int64_t parts) {
  const Shape& in = graph.shape(node.inputs[input]);
  const Shape& out = graph.shape(node.output());
  if (element_count(in) == 0 || element_count(out) == 0) return false;
  if (node.as<op::Reshape>() != nullptr) return true;
  const int axes = leading_axes(in, parts);
  if (std::ssize(out) < axes || !std::equal(in.begin(), in.begin() + axes, out.begin())) {
    return false;
  }
  const auto rank = static_cast<int>(in.size());
  return std::visit([&](const auto& held) { return leaves_axes_alone(held, input, axes, rank); },
                    node.op);
}

/// Whether the node's output may mean something where one of its inputs does not. That is how the
/// rows past a count are masked, so such a node must compute them. The same holds for a Select.
bool may_mask(const Graph& graph, const Node& node) {
  const auto* binary = node.as<op::Binary>();
  return node.as<op::Concat>() != nullptr ||
         (binary != nullptr &&
          (binary->kind > op::Binary::kPow || graph.type(node.output()).dtype != DType::kF32));
}

}  // namespace

std::vector<CountedRows> find_counted_rows(const Graph& graph) {
  std::vector<CountedRows> by_node(graph.nodes().size());
  const std::vector<int> uses = graph.use_counts();
  for (std::size_t i = 0; i < by_node.size(); ++i) {
    const Node& node = graph.nodes()[i];
    if (node.as<op::Counted>() != nullptr) {
      const Value& x = graph.value(node.inputs[0]);
      if (x.type.shape[0] < 2) continue;
      by_node[i] = {node.inputs[1], x.type.shape[0]};
      if (graph.produced_by<op::RoiAlign>(node.inputs[0]) != nullptr && uses[node.inputs[0]] == 1 &&
          graph.value(node.inputs[1]).producer < x.producer) {
        by_node[x.producer] = by_node[i];
      }
      continue;
    }
    std::vector<CountedRows> inputs;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const int producer = graph.value(node.inputs[input]).producer;
      if (producer >= 0 && by_node[producer] &&
          works_row_by_row(graph, node, input, by_node[producer].capacity)) {
        inputs.push_back(by_node[producer]);
      }
    }
    if (!inputs.empty() && (!may_mask(graph, node) ||
                            std::ranges::count(inputs, inputs[0]) == std::ssize(node.inputs))) {
      by_node[i] = inputs[0];
    }
  }
  return by_node;
}

Graph hoist_counted(const Graph& graph) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.as<op::Counted>() == nullptr) return kNoValue;
    const int64_t capacity = graph.shape(node.output())[0];
    std::vector<const Node*> chain;
    ValueId start = node.inputs[0];
    while (const Node* producer = graph.producer(start)) {
      if (producer->inputs.empty()) break;
      const Shape& shape = graph.shape(producer->inputs[0]);
      if (rewriter.uses(start) != 1 || producer->outputs.size() != 1 || shape.empty() ||
          shape[0] != capacity || graph.constant(producer->inputs[0]) ||
          may_mask(graph, *producer) || !works_row_by_row(graph, *producer, 0, capacity)) {
        break;
      }
      chain.push_back(producer);
      start = producer->inputs[0];
    }
    Graph& target = rewriter.target();
    ValueId value = rewriter(start);
    // Added again here, a RoiAlign runs after the count is known.
    if (const Node* align = graph.produced_by<op::RoiAlign>(start);
        align != nullptr && rewriter.uses(start) == 1) {
      value = target.add(align->op, rewriter(align->inputs), align->name);
    }
    value = target.add(node.op, {value, rewriter(node.inputs[1])}, node.name);
    for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
      std::vector<ValueId> inputs = rewriter((*link)->inputs);
      inputs[0] = value;
      value = target.add((*link)->op, inputs, (*link)->name);
    }
    return value;
  });
}

}  // namespace besra
