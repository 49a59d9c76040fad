#include "lower/lower.hpp"

#include <limits>
#include <unordered_set>

#include "core/limits.hpp"
#include "graph/rewrite.hpp"
#include "lower/operators.hpp"
#include "lower/scope.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

using namespace lowering;

Lowered end_with(Emitter& emitter, Operands outputs) {
  Lowered lowered;
  std::map<Extent, int> places;
  for (int output = 0, values = static_cast<int>(outputs.size()); output < values; ++output) {
    const Extents extents = outputs[output].extents();
    for (int axis = 0; axis < std::ssize(extents); ++axis) {
      if (extents[axis].is_constant()) continue;
      const auto [place, is_new] = places.emplace(extents[axis], outputs.size());
      if (is_new) outputs.push_back(extents[axis].value(emitter));
      lowered.counts.push_back({output, axis, place->second});
    }
  }
  lowered.graph = emitter.finish(outputs);
  // Arithmetic on counts is emitted before it is known to be needed.
  if (std::ranges::any_of(lowered.graph.nodes(), [](const Node& node) {
        return is_any_of<op::Compact, op::Nms>(node.op);
      })) {
    lowered.graph = prune(lowered.graph);
  }
  return lowered;
}

/// Takes the layers that must be interpreted, and what those need of the rest.
class InterpretedLayers {
 public:
  InterpretedLayers(Scope& scope, const Network& network)
      : scope_(scope), interpreted_{.opset = network.opset, .other_opsets = network.other_opsets} {}

  bool empty() const { return interpreted_.layers.empty(); }
  bool feeds(const Step& step) const {
    return std::ranges::any_of(step.reads, [&](auto name) { return made_.contains(name); });
  }

  void take(const Step& step) {
    for (const std::string_view name : step.reads) import_value(name);
    interpreted_.layers.push_back(*step.layer);
    made_.insert(step.layer->outputs.begin(), step.layer->outputs.end());
  }

  Lowered finish(const std::vector<TensorInfo>& outputs) {
    for (const TensorInfo& output : outputs) import_value(output.name);
    interpreted_.outputs = outputs;
    Lowered lowered = end_with(scope_.emitter(), inputs_);
    lowered.interpreted = std::move(interpreted_);
    return lowered;
  }

 private:
  void import_value(std::string_view name) {
    if (made_.contains(name) || !imported_.insert(name).second) return;
    define(std::string(name), scope_.find(name));
  }

  void define(const std::string& name, const Operand& value) {
    if (const Operands* items = value.items()) {
      Layer layer{.type = items->empty() ? "SequenceEmpty" : "SequenceConstruct",
                  .outputs = {name}};
      for (const Operand& item : *items) {
        define(layer.inputs.emplace_back(fmt::format("{}#{}", name, layer.inputs.size())), item);
      }
      interpreted_.layers.push_back(std::move(layer));
    } else if (value.constant()) {
      interpreted_.weights.emplace(name, value.constant());
    } else {
      Shape shape;
      for (const Extent& extent : value.extents())
        shape.push_back(extent.is_constant() ? extent.low() : -1);
      interpreted_.inputs.push_back({name, value.dtype(), shape});
      inputs_.push_back(scope_.emitter().named(value, name));
    }
  }

  Scope& scope_;
  Network interpreted_;
  Operands inputs_;
  std::unordered_set<std::string_view> made_;
  std::unordered_set<std::string_view> imported_;
};

bool try_to_lower(Scope& scope, const Step& step, const Network& network) {
  try {
    scope.lower(step);
    return true;
  } catch (const NotConstant&) {
    return false;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
    throw UnsupportedLayer(error, step.layer - network.layers.data());
  }
}

/// The memory that constants may take: each weight as f32, in a few rearranged forms.
int64_t memory_allowance(const Network& network, std::span<const Tensor> inputs) {
  int64_t elements = 0;
  for (const auto& [name, weight] : network.weights) elements += weight.size();
  for (const Tensor& input : inputs) elements += input.size();
  return limits::kDerivedBytes + 16 * elements;
}

void expect_inputs(const Network& network, std::size_t count) {
  require(count == network.inputs.size(), ErrorCode::kInvalidArgument,
          "the network takes {} inputs, not {}", network.inputs.size(), count);
}

}  // namespace

void check_operators(const Network& network) {
  for (const Layer& layer : network.layers) {
    find_lowering(layer);
    for (const auto& [name, attribute] : layer.attributes) {
      const auto* body = std::get_if<std::shared_ptr<const Network>>(&attribute);
      if (body != nullptr) check_operators(**body);
    }
  }
}

Lowered lower(const Network& network, std::span<const Shape> input_shapes) {
  expect_inputs(network, input_shapes.size());
  check_operators(network);
  const int64_t allowance = memory_allowance(network, {});
  Emitter emitter(allowance, static_cast<double>(limits::kFoldingOperations + allowance));
  Operands inputs;
  for (const TensorInfo& input : network.inputs) {
    inputs.push_back(emitter.input(input.name, {input.dtype, input_shapes[inputs.size()]}));
  }

  Scope scope(emitter, network, inputs);
  InterpretedLayers interpreted(scope, network);
  for (const Step& step : scope.steps()) {
    if (interpreted.feeds(step) || !try_to_lower(scope, step, network)) interpreted.take(step);
    scope.release(step);
  }
  if (!interpreted.empty()) return interpreted.finish(network.outputs);
  Operands outputs;
  for (const TensorInfo& output : network.outputs) outputs.push_back(scope.find(output.name));
  return end_with(emitter, outputs);
}

std::vector<Tensor> Lowered::finish(std::vector<Tensor> results) const {
  std::size_t values = results.size();
  for (const auto [output, axis, count] : counts) {
    Tensor& result = results[output];
    op::Slice start{Shape(result.rank(), 0), Shape(result.rank(), 1), result.shape()};
    start.shape[axis] =
        std::clamp<int64_t>(results[count].values<int64_t>()[0], 0, start.shape[axis]);
    result = reference::evaluate(start, {&result, 1}).front();
    values = std::min<std::size_t>(values, count);
  }
  results.resize(values);
  if (!interpreted) return results;
  results = interpret(*interpreted, results);
  // A result may be one of the model's own constants.
  for (Tensor& result : results) result = result.clone();
  return results;
}

std::vector<Tensor> interpret(const Network& network, std::span<const Tensor> inputs) {
  expect_inputs(network, inputs.size());
  // Here the constants are a whole run's values, and the arithmetic is the model's own work.
  Emitter emitter(memory_allowance(network, inputs) + 3 * limits::kDerivedBytes,
                  std::numeric_limits<double>::infinity());
  Operands arguments;
  for (const Tensor& input : inputs) arguments.push_back(emitter.constant(input));
  std::vector<Tensor> outputs;
  for (const Operand& output : Scope(emitter, network, arguments).run()) {
    outputs.push_back(constant_of(output));
  }
  return outputs;
}

}  // namespace besra
