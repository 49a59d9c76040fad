#include "quantize/targets.hpp"

#include <numeric>
#include <set>
#include <unordered_map>

#include "network/order.hpp"
#include "quantize/prediction_heads.hpp"
#include "quantize/summed_maps.hpp"
#include "reference/reference.hpp"

namespace besra::quantize {
namespace {

/// Bounds the recursion in a hostile graph.
constexpr int kLongestTrace = 64;

class ChannelTracer {
 public:
  ChannelTracer(const Network& network, const Graph& graph) : graph_(graph) {
    for (const Layer& layer : network.layers) {
      layer_outputs_.insert(layer.outputs.begin(), layer.outputs.end());
    }
  }

  /// The earliest layers' outputs that hold the channels along `axis`; none if there are none.
  const std::vector<Channel>& trace(ValueId id, int axis, int depth = 0) {
    if (const auto known = traced_.find({id, axis}); known != traced_.end()) return known->second;
    std::vector<Channel> channels;
    const Node* node = graph_.producer(id);
    if (node != nullptr && graph_.type(id).rank() == 4 && depth < kLongestTrace) {
      channels = trace_inputs(*node, axis, depth + 1);
      const std::string& name = graph_.value(id).name;
      if (channels.empty() && layer_outputs_.contains(name)) {
        const Stored& value = stored_[name] = {id, axis, graph_.shape(id)[axis]};
        for (int64_t i = 0; i < value.channels; ++i) channels.push_back({name, i});
      }
    }
    return traced_[{id, axis}] = std::move(channels);
  }

  const Stored& stored(const std::string& name) const { return stored_.at(name); }

 private:
  std::vector<Channel> trace_inputs(const Node& node, int axis, int depth) {
    std::vector<Channel> channels;
    if (const auto* concat = node.as<op::Concat>()) {
      for (const ValueId id : node.inputs) {
        const std::vector<Channel>& part = trace(id, axis, depth);
        if (part.empty() || concat->axis != axis) return {};
        channels.insert(channels.end(), part.begin(), part.end());
      }
    } else if (const auto* slice = node.as<op::Slice>()) {
      const std::vector<Channel>& all = trace(node.inputs[0], axis, depth);
      for (int64_t i = 0; i < slice->shape[axis] && !all.empty(); ++i) {
        channels.push_back(all[slice->start[axis] + i * slice->step[axis]]);
      }
    } else if (const auto* transpose = node.as<op::Transpose>()) {
      channels = trace(node.inputs[0], transpose->order[axis], depth);
    } else if (keeps_channels(node, axis)) {
      channels = trace(node.inputs[0], axis, depth);
    }
    return channels;
  }

  static bool keeps_channels(const Node& node, int axis) {
    if (const auto* pad = node.as<op::Pad>()) {
      return pad->value == 0 && pad->before[axis] + pad->after[axis] == 0;
    }
    const auto* pool = node.as<op::Pool>();
    const bool is_maximum = pool != nullptr && pool->kind == op::Pool::kMax;
    return node.op == Op(op::Unary{}) ||
           (axis == 3 && (is_maximum || node.as<op::Upsample>() != nullptr));
  }

  const Graph& graph_;
  std::set<std::string> layer_outputs_;
  std::map<std::pair<ValueId, int>, std::vector<Channel>> traced_;
  std::map<std::string, Stored> stored_;
};

/// Whether the value is a softmax's result, as are the bins of a box's side.
bool is_distribution(const Graph& graph, ValueId id) {
  const Node* node = graph.producer(id);
  while (node != nullptr && (node->as<op::Transpose>() || node->as<op::Reshape>())) {
    node = graph.producer(node->inputs[0]);
  }
  return node != nullptr && node->as<op::Softmax>() != nullptr;
}

/// The graph's convolutions with constant weights, by the names of their results.
std::unordered_map<std::string, const Node*> named_convolutions(const Graph& graph) {
  std::unordered_map<std::string, const Node*> found;
  for (const Node& node : graph.nodes()) {
    const Node* conv =
        node.as<op::Transpose>() != nullptr ? graph.produced_by<op::Conv>(node.inputs[0]) : nullptr;
    if (conv != nullptr && graph.constant(conv->inputs[1]) && graph.constant(conv->inputs[2])) {
      found[graph.value(node.output()).name] = conv;
    }
  }
  return found;
}

Targets find_convolutions(const Network& network, const Graph& graph) {
  const auto convolutions = named_convolutions(graph);
  ChannelTracer tracer(network, graph);
  const auto is_storable = [&](const Channel& channel) {
    const Stored& value = tracer.stored(channel.stored);
    return value.channels >= kLeastChannels && !is_distribution(graph, value.value);
  };

  Targets result;
  for (int i = 0; i < std::ssize(network.layers); ++i) {
    const Layer& layer = network.layers[i];
    if (layer.type != "Conv" || !layer.domain.empty() || layer.outputs.empty()) continue;
    const auto found = convolutions.find(layer.outputs[0]);
    if (found == convolutions.end()) continue;
    const Node& node = *found->second;
    const Shape& input = graph.shape(node.inputs[0]);
    const std::vector<Channel>& channels = tracer.trace(node.inputs[0], 3);
    // A layer on one pixel, as in squeeze-and-excite, costs nothing and scales a whole image.
    if (channels.empty() || input[1] * input[2] == 1 ||
        !std::ranges::all_of(channels, is_storable)) {
      continue;
    }
    for (const Channel& channel : channels) {
      result.stored.try_emplace(channel.stored, tracer.stored(channel.stored));
    }
    // A window may also meet padding that a layer of its own adds.
    const op::Window& window = node.as<op::Conv>()->window;
    const bool is_padded = window != op::Window{.stride = window.stride};
    result.layers.push_back(
        {.layer = i,
         .name = layer.outputs[0],
         .channels = channels,
         .weights = graph.constant(node.inputs[1]),
         .bias = graph.constant(node.inputs[2]),
         .flops = count_flops(graph, node),
         .is_padded = is_padded,
         .stored_elements = static_cast<double>(graph.type(node.inputs[0]).size())});
  }
  return result;
}

/// The product with one constant matrix among the nodes that `layer` became. They end in `id`.
const Node* product_of(const Graph& graph, const Layer& layer, ValueId id) {
  const Node* node = graph.producer(id);
  while (node != nullptr && node->name == name_of(layer) && node->as<op::MatMul>() == nullptr) {
    node = graph.producer(node->inputs[0]);
  }
  if (node == nullptr || node->name != name_of(layer)) return nullptr;
  const Tensor& matrix = graph.constant(node->inputs[1]);
  const bool is_one_matrix = matrix && matrix.dtype() == DType::kF32 &&
                             extent_between(matrix.shape(), 0, matrix.rank() - 2) == 1;
  return is_one_matrix ? node : nullptr;
}

void add_linear_layers(const Network& network, const Graph& graph, Targets& targets) {
  const std::map<std::string, ValueId> ids = ids_by_name(graph);
  const std::vector<bool> in_head = find_prediction_heads(graph);
  for (int i = 0; i < std::ssize(network.layers); ++i) {
    const Layer& layer = network.layers[i];
    if ((layer.type != "MatMul" && layer.type != "Gemm") || !layer.domain.empty() ||
        layer.outputs.empty() || !ids.contains(layer.outputs[0])) {
      continue;
    }
    const Node* node = product_of(graph, layer, ids.at(layer.outputs[0]));
    if (node == nullptr || in_head[node->output()]) continue;
    // It has another name, or none, where the layer transposes it or adds axes to it.
    const ValueId input = node->inputs[0];
    const std::string& name = layer.inputs[0];
    if (graph.value(input).name != name || graph.producer(input) == nullptr) continue;
    const Stored stored{input, graph.type(input).rank() - 1, graph.shape(input).back()};
    const int64_t filters = graph.shape(node->output()).back();
    if (std::min(stored.channels, filters) < kLeastChannels ||
        graph.type(input).size() <= stored.channels || is_distribution(graph, input) ||
        targets.stored.try_emplace(name, stored).first->second.axis != stored.axis) {
      continue;
    }
    Target& target = targets.layers.emplace_back(Target{.layer = i,
                                                        .name = layer.outputs[0],
                                                        .flops = count_flops(graph, *node),
                                                        .is_linear = true});
    target.stored_elements = static_cast<double>(graph.type(input).size());
    for (int64_t c = 0; c < stored.channels; ++c) target.channels.push_back({name, c});
    const Tensor matrix =
        graph.constant(node->inputs[1]).reshaped({stored.channels, filters, 1, 1});
    target.weights = reference::evaluate(op::Transpose{{1, 0, 2, 3}}, {&matrix, 1}).front();
  }
}

}  // namespace

double flops_of(const Chosen& chosen) {
  double total = 0;
  for (const Target* target : chosen) total += target->flops;
  return total;
}

std::vector<Chosen> group_by_inputs(const Chosen& layers) {
  // A union-find, in which a group's root is its first layer.
  std::vector<std::size_t> parents(layers.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](std::size_t i) {
    while (parents[i] != i) i = parents[i] = parents[parents[i]];
    return i;
  };
  std::map<std::string_view, std::size_t> first_readers;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const Channel& channel : layers[i]->channels) {
      const std::size_t other = root_of(first_readers.try_emplace(channel.stored, i).first->second);
      const std::size_t own = root_of(i);
      parents[std::max(own, other)] = std::min(own, other);
    }
  }
  std::vector<Chosen> groups(layers.size());
  for (std::size_t i = 0; i < layers.size(); ++i) groups[root_of(i)].push_back(layers[i]);
  std::erase(groups, Chosen{});
  return groups;
}

Targets find_targets(const Network& network, const Graph& graph) {
  Targets targets = find_convolutions(network, graph);
  add_linear_layers(network, graph, targets);
  std::ranges::sort(targets.layers, {}, &Target::layer);
  add_summed_maps(network, graph, targets);
  return targets;
}

Targets without_linear_layers(Targets targets) {
  std::erase_if(targets.layers, [](const Target& target) { return target.is_linear; });
  std::set<std::string_view> read;
  for (const Target& target : targets.layers) {
    for (const Channel& channel : target.channels) read.insert(channel.stored);
    read.insert(target.summed_result);
  }
  std::erase_if(targets.stored, [&](const auto& entry) { return !read.contains(entry.first); });
  return targets;
}

std::map<std::string, ValueId> ids_by_name(const Graph& graph) {
  std::map<std::string, ValueId> ids;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) ids[graph.value(id).name] = id;
  ids.erase("");
  return ids;
}

}  // namespace besra::quantize
