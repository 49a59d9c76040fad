#include "runtime/hand_over.hpp"

#include <numeric>
#include <set>

#include "backends/registry/other_runtime.hpp"
#include "backends/registry/registry.hpp"
#include "core/log.hpp"
#include "export/raise.hpp"
#include "graph/rewrite.hpp"
#include "heads/heads.hpp"
#include "heads/inputs.hpp"
#include "lower/lower.hpp"
#include "network/element_types.hpp"
#include "network/order.hpp"
#include "passes/passes.hpp"
#include "runtime/outside_operator.hpp"
#include "runtime/stand_ins.hpp"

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

/// The last values before a graph's outputs that the source network has too.
class Frontier {
 public:
  Frontier(const Graph& graph, const Network& network)
      : graph_(graph), needed_(graph.values().size()) {
    for (const Layer& layer : network.layers)
      names_.insert(layer.outputs.begin(), layer.outputs.end());
    for (const Node& node : graph.nodes()) {
      if (node.as<op::Transpose>() != nullptr && is_shared(node.output()))
        turned_[node.inputs[0]] = &node;
    }
    for (const ValueId id : graph.outputs()) needed_[id] = true;
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) visit(*node);
  }

  const std::vector<ValueId>& values() const { return values_; }

  /// The graph with `body` in place of all that leads up to the values.
  Graph replace(std::shared_ptr<const CustomOperator> body) const {
    Rewriter rewriter(graph_);
    Graph& target = rewriter.target();
    const ValueId first = target.add(op::Custom{std::move(body)}, target.inputs(), "network");
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const auto result = static_cast<ValueId>(first + i);
      rewriter.bind(values_[i], result);
      const Node& node = *graph_.producer(values_[i]);
      if (!turned_back_.contains(&node)) continue;
      const std::vector<int>& order = node.as<op::Transpose>()->order;
      std::vector<int> back(order.size());
      for (int axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
      rewriter.bind(node.inputs[0], target.add(op::Transpose{back}, {result}, node.name));
    }
    for (auto node = kept_.rbegin(); node != kept_.rend(); ++node) rewriter.copy(**node);
    return std::move(rewriter).finish();
  }

 private:
  bool is_shared(ValueId id) const {
    return !graph_.value(id).name.empty() && names_.contains(graph_.value(id).name);
  }

  void take(ValueId id) {
    if (std::ranges::count(values_, id) == 0) values_.push_back(id);
  }

  void visit(const Node& node) {
    bool is_kept = false;
    for (const ValueId id : node.outputs) {
      if (!needed_[id]) continue;
      if (is_shared(id)) {
        take(id);
      } else if (const auto turned = turned_.find(id); turned != turned_.end()) {
        // A head reads a convolution channels-last, which the network has only channels-first.
        take(turned->second->output());
        turned_back_.insert(turned->second);
      } else {
        is_kept = true;
      }
    }
    if (!is_kept) return;
    kept_.push_back(&node);
    for (const ValueId id : node.inputs) needed_[id] = true;
  }

  const Graph& graph_;
  std::set<std::string_view> names_;
  std::map<ValueId, const Node*> turned_;
  std::set<const Node*> turned_back_;
  std::vector<bool> needed_;
  std::vector<ValueId> values_;
  std::vector<const Node*> kept_;  ///< Last first.
};

/// The source network at the graph's shapes, ending in these values of the graph.
Network cut_at(Network network, const Graph& graph, const std::vector<ValueId>& values) {
  for (std::size_t i = 0; i < network.inputs.size(); ++i)
    network.inputs[i].shape = graph.shape(graph.inputs()[i]);
  network.outputs.clear();
  for (const ValueId id : values) network.outputs.push_back(untyped(graph.value(id).name));
  return without_unused(std::move(network));
}

Graph handed_over(const Graph& graph, const Model& model, const OpenNetwork& open) {
  if (heads::image_input(model).batch > 1) {
    // The graph has been cut down to one image, so the source network no longer matches it.
    const Graph single = simplify(prune(graph));
    Graph result;
    for (const ValueId id : single.inputs())
      result.add_input(single.value(id).name, single.type(id));
    const auto body = std::make_shared<Body>(raise(single), single.types(single.outputs()), open);
    std::vector<ValueId> outputs(single.outputs().size());
    std::iota(outputs.begin(), outputs.end(), result.add(op::Custom{body}, result.inputs()));
    result.set_outputs(std::move(outputs));
    return result;
  }
  const Frontier frontier(graph, model.network);
  if (frontier.values().empty()) return graph;
  return frontier.replace(std::make_shared<Body>(cut_at(model.network, graph, frontier.values()),
                                                 graph.types(frontier.values()), open));
}

/// The back end that "auto" stands for.
std::string choose_automatically(const OpenedModel& opened) {
  const std::string obstacle = find_obstacle(opened.model, opened.config.options);
  if (obstacle.empty()) return {};
  Options options = opened.config.options;
  options.backend = kOnnxRuntime;
  try {
    OtherRuntime(options).describe();
  } catch (const Error& error) {
    warn("{}: ONNX Runtime cannot take over: {}", opened.name, error.what());
    return {};
  }
  warn("{}: runs on ONNX Runtime, since Besra cannot compile it: {}", opened.name, obstacle);
  return options.backend;
}

void settle_backend(OpenedModel& opened) {
  Options& options = opened.config.options;
  const bool is_automatic = options.backend == kAutomaticBackend;
  if (is_automatic) options.backend = choose_automatically(opened);
  if (!names_other_runtime(options.backend)) {
    try {
      return check_operators(opened.model.network);
    } catch (const Error& error) {
      fail(error.code(), "{}. If a plug-in has it, give --plugin{}", error.what(),
           is_automatic ? "" : ". `--backend auto` hands such a model to ONNX Runtime");
    }
  }
  opened.other_runtime = [runtime = OtherRuntime(options)](const Network& network) {
    return runtime.open(network);
  };
  add_stand_ins(opened.model, options, opened.other_runtime);
  options.backend.clear();
  options.device = "cpu";
  if (options.precision != Precision::kInt8) options.precision = Precision::kAuto;
}

}  // namespace

void choose_runtime(OpenedModel& opened) {
  if (!opened.other_runtime) with_context(opened.name, [&] { settle_backend(opened); });
}

DetectionGraph make_detection_graph(const Model& model, Size input_size, const OpenNetwork& other) {
  if (!other) return make_detection_graph(model, input_size);
  DetectionGraph result = read_detection_graph(model, input_size, other);
  result.graph = optimize(taking_pixels(handed_over(result.graph, model, other), model));
  return result;
}

}  // namespace besra
