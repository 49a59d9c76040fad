#include "quantize/summed_maps.hpp"

#include <set>

namespace besra::quantize {
namespace {

/// The convolution whose epilogue computes a value.
struct Origin {
  Target* conv = nullptr;
  int axis = 1;  ///< Of the value's channels.
  bool has_residual = false;
};

/// By ValueId: the most convolutions on a path from an input.
std::vector<int> find_depths(const Graph& graph) {
  std::vector<int> depths(graph.values().size());
  for (const Node& node : graph.nodes()) {
    int depth = 0;
    for (const ValueId id : node.inputs) depth = std::max(depth, depths[id]);
    for (const ValueId id : node.outputs) depths[id] = depth + (node.as<op::Conv>() ? 1 : 0);
  }
  return depths;
}

class SummedMapFinder {
 public:
  SummedMapFinder(const Network& network, const Graph& graph, Targets& targets)
      : graph_(graph), targets_(targets) {
    for (const Layer& layer : network.layers) {
      layer_outputs_.insert(layer.outputs.begin(), layer.outputs.end());
    }
    const std::map<std::string, ValueId> ids = ids_by_name(graph);
    for (Target& layer : targets.layers) {
      if (!layer.is_linear) origins_[ids.at(layer.name)] = {&layer};
    }
  }

  void visit(const Node& node) {
    Origin& origin = origins_[node.output()];
    if (origin.conv != nullptr || node.inputs.empty()) return;
    const Origin first = origins_[node.inputs[0]];
    if (const auto* transpose = node.as<op::Transpose>()) {
      if (first.conv == nullptr) return;
      origin = first;
      origin.axis = static_cast<int>(std::ranges::find(transpose->order, first.axis) -
                                     transpose->order.begin());
    } else if (node.as<op::Unary>() != nullptr) {
      origin = first;
    } else if (node.as<op::Binary>() != nullptr) {
      origin = visit_binary(node);
    } else if (const auto* reduce = node.as<op::Reduce>()) {
      if (reduce->kind == op::Reduce::kMean && reduce->axes.size() == 2 &&
          std::ranges::count(reduce->axes, first.axis) == 0) {
        const Node* to_pixels = graph_.produced_by<op::Transpose>(node.inputs[0]);
        store((to_pixels != nullptr ? to_pixels : &node)->inputs[0]);
      }
    }
  }

 private:
  Origin visit_binary(const Node& node) {
    ValueId late = node.inputs[0];
    ValueId early = node.inputs[1];
    if (depths_[late] < depths_[early]) std::swap(late, early);
    Origin origin = origins_[late];
    if (graph_.shape(late) != graph_.shape(node.output())) return {};
    if (graph_.constant(early) || origins_[early].conv == origin.conv) return origin;
    if (node.op != Op(op::Binary{op::Binary::kAdd}) || origin.conv == nullptr ||
        origin.has_residual || uses_[late] != 1 || graph_.shape(early) != graph_.shape(late)) {
      return {};
    }
    store(early);
    origin.has_residual = true;
    return origin;
  }

  void store(ValueId id) {
    const Origin& origin = origins_[id];
    const std::string& name = graph_.value(id).name;
    if (origin.conv == nullptr || uses_[id] != 1 || !layer_outputs_.contains(name) ||
        !origin.conv->summed_result.empty()) {
      return;
    }
    const Stored stored{id, origin.axis, graph_.shape(id)[origin.axis], /*is_summed=*/true};
    if (stored.channels >= kLeastChannels && targets_.stored.emplace(name, stored).second) {
      origin.conv->summed_result = name;
      origin.conv->stored_elements += static_cast<double>(graph_.type(id).size());
    }
  }

  const Graph& graph_;
  Targets& targets_;
  const std::vector<int> uses_ = graph_.use_counts();
  const std::vector<int> depths_ = find_depths(graph_);
  std::vector<Origin> origins_ = std::vector<Origin>(graph_.values().size());
  std::set<std::string_view> layer_outputs_;
};

}  // namespace

void add_summed_maps(const Network& network, const Graph& graph, Targets& targets) {
  SummedMapFinder finder(network, graph, targets);
  for (const Node& node : graph.nodes()) finder.visit(node);
}

}  // namespace besra::quantize
