#include "lower/lower.hpp"

#include <limits>
#include <unordered_set>

#include "core/limits.hpp"
#include "lower/operators.hpp"
#include "lower/scope.hpp"

namespace besra {
namespace {

using namespace lowering;

/// Takes the layers that cannot be lowered without their data, and what those need of the rest.
class TailBuilder {
 public:
  TailBuilder(Scope& scope, const Network& network)
      : scope_(scope), tail_{.opset = network.opset, .other_opsets = network.other_opsets} {}

  bool empty() const { return tail_.layers.empty(); }
  bool feeds(const Step& step) const {
    return std::ranges::any_of(step.reads, [&](auto name) { return made_.contains(name); });
  }

  void take(const Step& step) {
    for (const std::string_view name : step.reads) import_value(name);
    tail_.layers.push_back(*step.layer);
    made_.insert(step.layer->outputs.begin(), step.layer->outputs.end());
  }

  Lowered finish(const std::vector<TensorInfo>& outputs) {
    for (const TensorInfo& output : outputs) import_value(output.name);
    tail_.outputs = outputs;
    return {scope_.emitter().finish(inputs_), std::move(tail_)};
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
      tail_.layers.push_back(std::move(layer));
    } else if (value.constant()) {
      tail_.weights.emplace(name, value.constant());
    } else {
      tail_.inputs.push_back({name, value.dtype(), value.shape()});
      inputs_.push_back(scope_.emitter().named(value, name));
    }
  }

  Scope& scope_;
  Network tail_;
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
  TailBuilder tail(scope, network);
  for (const Step& step : scope.steps()) {
    if (tail.feeds(step) || !try_to_lower(scope, step, network)) tail.take(step);
    scope.release(step);
  }
  if (!tail.empty()) return tail.finish(network.outputs);
  Operands outputs;
  for (const TensorInfo& output : network.outputs) outputs.push_back(scope.find(output.name));
  return {emitter.finish(outputs), std::nullopt};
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
