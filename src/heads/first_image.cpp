#include "heads/first_image.hpp"

#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "heads/heads.hpp"
#include "heads/input_path.hpp"

namespace besra::heads {
namespace {

/// Whether the node takes each index of its first input's first axis on its own.
bool keeps_images_apart(const Graph& graph, const Node& node) {
  return std::visit(
      [&]<class T>(const T& op) {
        if constexpr (std::is_same_v<T, op::Reshape>) return true;
        if constexpr (std::is_same_v<T, op::Custom>) return false;
        if constexpr (requires { op.axis; }) {
          if (op.axis == 0) return false;
        }
        if constexpr (std::is_same_v<T, op::Transpose>) return op.order[0] == 0;
        if constexpr (std::is_same_v<T, op::Gather>) return !!graph.constant(node.inputs[1]);
        if constexpr (std::is_same_v<T, op::MatMul>) {
          return graph.type(node.output()).rank() > 2 || graph.constant(node.inputs[1]);
        }
        if constexpr (std::is_same_v<T, op::Slice>) {
          if (op.step[0] != 1) return false;
        }
        const int64_t extent = graph.shape(node.output())[0];
        return std::ranges::all_of(node.inputs, [&](ValueId id) {
          return graph.constant(id) || graph.shape(id)[0] == extent;
        });
      },
      node.op);
}

/// Whether a constant in this place may hold something for each image, unlike a layer's weights.
bool may_follow_batch(const Graph& graph, const Node& node, std::size_t input) {
  if (node.as<op::MatMul>() != nullptr) return graph.type(node.output()).rank() > 2;
  return input == 0 || (node.as<op::Conv>() == nullptr && node.as<op::Resample>() == nullptr &&
                        node.as<op::LayerNorm>() == nullptr && node.as<op::Gather>() == nullptr);
}

Tensor first_share(const Tensor& tensor, int64_t batch) {
  Shape shape = tensor.shape();
  shape[0] /= batch;
  const Tensor share(tensor.dtype(), shape);
  std::copy_n(static_cast<const std::byte*>(tensor.data()), type_of(share).byte_size(),
              static_cast<std::byte*>(share.data()));
  return share;
}

/// An exported NMS takes the images apart, or lists the boxes of all of them together. From there
/// on the nodes keep their shapes: they get copies of the first image, and find nothing in those.
class WholeBatch {
 public:
  WholeBatch(const Graph& graph, int64_t batch)
      : graph_(graph), batch_(batch), made_(graph.values().size()) {}

  bool made(ValueId id) const { return made_[id]; }
  bool feeds(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](ValueId id) { return made_[id]; });
  }
  bool may_start_at(const Node& node) const {
    const auto searches = [](const Node& any) {
      return any.as<op::Nms>() != nullptr || any.as<op::Compact>() != nullptr;
    };
    return (node.as<op::Slice>() != nullptr || node.as<op::Gather>() != nullptr ||
            node.as<op::Reshape>() != nullptr || node.as<op::Concat>() != nullptr ||
            searches(node)) &&
           std::ranges::any_of(graph_.nodes(), searches);
  }

  void copy(Rewriter& rewriter, const Node& node) {
    Graph& target = rewriter.target();
    std::vector<ValueId> operands;
    for (const ValueId id : node.inputs) {
      ValueId operand = rewriter(id);
      const bool is_single = !made_[id] && !graph_.constant(id);
      if (node.as<op::Nms>() != nullptr && operands.size() == 1 && graph_.shape(id)[0] == batch_) {
        operand =
            padded(target, first_of(target, operand), -std::numeric_limits<double>::infinity());
      } else if (is_single && node.as<op::Compact>() != nullptr) {
        operand = padded(target, operand, 0);
      } else if (is_single) {
        operand = target.add(op::Concat{0}, std::vector(batch_, operand), node.name);
      }
      operands.push_back(operand);
    }
    ValueId next = target.add(node.op, std::move(operands), node.name);
    for (const ValueId output : node.outputs) {
      rewriter.bind(output, next++);
      made_[output] = true;
    }
  }

  static ValueId first_of(Graph& graph, ValueId value) {
    Shape shape = graph.shape(value);
    shape[0] = 1;
    return graph.add(op::Slice{Shape(shape.size(), 0), Shape(shape.size(), 1), shape}, {value},
                     "first image");
  }

 private:
  ValueId padded(Graph& graph, ValueId value, double filler) const {
    op::Pad pad{Shape(graph.type(value).rank()), Shape(graph.type(value).rank()), filler};
    pad.after[0] = graph.shape(value)[0] * (batch_ - 1);
    return graph.add(pad, {value}, "other images");
  }

  const Graph& graph_;
  int64_t batch_;
  std::vector<bool> made_;
};

/// The part of a graph for `batch` images that serves the first of them.
Graph for_first_image(const Lowered& lowered, int64_t batch) {
  const Graph& graph = lowered.graph;
  Graph target;
  for (const ValueId id : graph.inputs()) {
    TensorType type = graph.type(id);
    type.shape[0] = 1;
    target.add_input(graph.value(id).name, type);
  }
  const std::vector<ValueId> inputs = target.inputs();
  Rewriter rewriter(graph, std::move(target), inputs);
  WholeBatch whole(graph, batch);
  for (const Node& node : graph.nodes()) {
    const Shape& shape = graph.shape(node.output());
    const bool is_apart = !whole.feeds(node) && node.as<op::Compact>() == nullptr &&
                          !shape.empty() && shape[0] % batch == 0 &&
                          keeps_images_apart(graph, node);
    if (!is_apart && (whole.feeds(node) || whole.may_start_at(node))) {
      whole.copy(rewriter, node);
      continue;
    }
    require(is_apart, ErrorCode::kUnsupported,
            "the network is fixed at a batch of {}, and node '{}' does not keep its images apart: "
            "export it with a batch of 1, or a dynamic one",
            batch, printable(node.name));
    std::vector<ValueId> operands;
    for (const ValueId id : node.inputs) {
      const Tensor& constant = graph.constant(id);
      const bool for_each_image = constant && may_follow_batch(graph, node, operands.size()) &&
                                  constant.shape()[0] == shape[0];
      operands.push_back(for_each_image
                             ? rewriter.target().add_constant(first_share(constant, batch))
                             : rewriter(id));
    }
    Op op = node.op;
    std::visit(
        [&](auto& own) {
          if constexpr (requires { own.shape; }) own.shape[0] /= batch;
        },
        op);
    ValueId next = rewriter.target().add(std::move(op), std::move(operands), node.name);
    for (const ValueId output : node.outputs) rewriter.bind(output, next++);
  }
  for (int output = 0; output < std::ssize(graph.outputs()); ++output) {
    const ValueId id = graph.outputs()[output];
    const bool lists_all = std::ranges::any_of(lowered.counts, [&](const OutputCount& count) {
      return count.output == output && count.axis == 0;
    });
    if (whole.made(id) && !lists_all && graph.type(id).rank() > 0 && graph.shape(id)[0] == batch) {
      rewriter.bind(id, WholeBatch::first_of(rewriter.target(), rewriter(id)));
    }
  }
  return std::move(rewriter).finish();
}

/// Few networks that leave their size open take every size, and some only that of their export.
Lowered lower_at(const Model& model, Size size) {
  try {
    return lower(model.network, input_shapes(model, size));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidData || image_input(model).size == size) throw;
    fail(error.code(),
         "{}. The network may not take the size {}x{}: give --size with the one that it was "
         "exported at, or with multiples of its stride (mostly 32). If that is its size, the model "
         "is damaged",
         error.what(), size.width, size.height);
  }
}

}  // namespace

Lowered lower_for_one_image(const Model& model, Size size) {
  Lowered lowered = lower_at(model, size);
  const int64_t batch = image_input(model).batch;
  if (batch > 1) lowered.graph = for_first_image(lowered, batch);
  if (model.preprocess && model.preprocess->graph_size != Size{}) {
    const InputPath path = follow_input(lowered.graph, model);
    require(path.seen.geometry.size == size, "its pre-processing does not fit its network");
    lowered.graph = without_resizing(lowered.graph, model, path);
  }
  return lowered;
}

}  // namespace besra::heads
