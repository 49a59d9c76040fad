#include "backends/delegate/hand_over.hpp"

#include <numeric>

#include "backends/delegate/outside_operator.hpp"
#include "export/raise.hpp"
#include "graph/rewrite.hpp"
#include "heads/cut.hpp"
#include "heads/inputs.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

/// A whole network, at fixed shapes.
class Body : public OutsideOperator<Body> {
 public:
  Body(const Network& network, std::vector<TensorType> outputs, const OpenNetwork& open)
      : OutsideOperator("the other runtime"),
        inputs_(network.inputs),
        outputs_(std::move(outputs)),
        run_(open(network)) {}

  std::vector<TensorType> infer(std::span<const TensorType>) const override { return outputs_; }

  std::vector<Tensor> compute(std::span<const Tensor> inputs) const {
    std::vector<Tensor> converted;
    for (const Tensor& input : inputs)
      converted.push_back(input.to(inputs_[converted.size()].dtype));
    return run_(converted);
  }

 private:
  std::vector<TensorInfo> inputs_;
  std::vector<TensorType> outputs_;
  RunWhole run_;
};

/// A graph with the inputs of `graph`, whose only node runs `network`.
Graph around(const Network& network, const Graph& graph, std::vector<TensorType> types,
             const OpenNetwork& open) {
  Graph result;
  for (const ValueId id : graph.inputs()) result.add_input(graph.value(id).name, graph.type(id));
  std::vector<ValueId> outputs(types.size());
  const auto body = std::make_shared<Body>(network, std::move(types), open);
  std::iota(outputs.begin(), outputs.end(),
            result.add(op::Custom{body}, result.inputs(), "network"));
  result.set_outputs(std::move(outputs));
  return result;
}

}  // namespace

Graph handed_over(const Graph& graph, const Model& model, const OpenNetwork& open) {
  const Graph rest = after_source_values(graph, model.network);
  const Graph whole = prune(graph);
  const auto is_custom = [](const Node& node) { return node.as<op::Custom>() != nullptr; };
  // The source network does not match a graph that was cut down to one image or has lost its
  // resizing, and it has no names for counted tensors, such as those of a second stage. So the
  // graph itself is written out.
  const heads::ImageInput image = heads::image_input(model);
  const Preprocess& preprocess = *model.preprocess;
  const bool lost_resizing = preprocess.graph_size != Size{} &&
                             (preprocess.graph_size != preprocess.size || image.size != Size{});
  if (image.batch > 1 || lost_resizing ||
      (count_flops(rest) > 0 && std::ranges::none_of(whole.nodes(), is_custom))) {
    const Graph simple = simplify(whole);
    return around(raise(simple), simple, simple.types(simple.outputs()), open);
  }
  const std::vector<ValueId> values = computed_inputs(rest, model.network);
  if (values.empty()) return graph;
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const ValueId id : values) names.push_back(rest.value(id).name);
  Network front = ending_in(model.network, names);
  for (std::size_t i = 0; i < front.inputs.size(); ++i)
    front.inputs[i].shape = graph.shape(graph.inputs()[i]);
  return joined(around(front, graph, rest.types(values), open), rest);
}

}  // namespace besra
