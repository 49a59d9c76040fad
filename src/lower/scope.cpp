#include "lower/scope.hpp"

#include <unordered_set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "lower/operators.hpp"
#include "network/order.hpp"

namespace besra::lowering {
namespace {

std::vector<Step> schedule(const Network& network) {
  std::unordered_set<std::string_view> needed;
  for (const TensorInfo& output : network.outputs) needed.insert(output.name);
  std::vector<Step> steps;
  for (auto layer = network.layers.rbegin(); layer != network.layers.rend(); ++layer) {
    Step step{.layer = &*layer};
    for (const std::string& name : layer->outputs) step.wanted.push_back(needed.contains(name));
    if (std::ranges::count(step.wanted, true) == 0) continue;
    step.reads = reads_of(*layer);
    for (const std::string_view name : step.reads) {
      if (needed.insert(name).second) step.last_reads.push_back(name);
    }
    steps.push_back(std::move(step));
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace

Scope::Scope(Emitter& emitter, const Network& network, const Operands& inputs, Scope* parent)
    : emitter_(emitter),
      network_(network),
      parent_(parent),
      root_(parent != nullptr ? parent->root_ : *this) {
  require(inputs.size() == network.inputs.size(), "the subgraph takes {} inputs, not {}",
          network.inputs.size(), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) bind(network.inputs[i].name, inputs[i]);
}

const std::vector<Step>& Scope::steps() {
  const auto [entry, is_new] = root_.schedules_.try_emplace(&network_);
  if (is_new) entry->second = schedule(network_);
  return entry->second;
}

void Scope::bind(const std::string& name, const Operand& value) {
  // A subgraph's names mean nothing outside it, and repeat in a loop.
  values_[name] = parent_ == nullptr ? emitter_.named(value, name) : value;
}

Operand Scope::find(std::string_view name) {
  if (const auto value = values_.find(name); value != values_.end()) return value->second;
  if (const auto weight = network_.weights.find(name); weight != network_.weights.end()) {
    bind(weight->first, emitter_.constant(weight->second));
    return values_[name];
  }
  if (parent_ != nullptr) return parent_->find(name);
  fail(ErrorCode::kInvalidData, "nothing defines the value '{}'", printable(name));
}

void Scope::count_reads(std::size_t count) {
  root_.reads_ += static_cast<int64_t>(count) + 1;
  require(root_.reads_ <= limits::kUnrolledReads, ErrorCode::kLimitExceeded,
          "with its loops unrolled, the network is past the limit of {} values read",
          limits::kUnrolledReads);
}

void Scope::lower(const Step& step) {
  const Layer& layer = *step.layer;
  find_lowering(layer);
  try {
    count_reads(step.reads.size() + layer.outputs.size());
    emitter_.set_layer_name(name_of(layer));
    Context context(*this, layer, step.wanted);
    context.set_output(0, lower_layer(layer, context));
    const Operands outputs = context.finish();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (step.wanted[i]) bind(layer.outputs[i], outputs[i]);
    }
  } catch (const std::exception&) {
    rethrow_at(describe(layer));
  }
}

void Scope::release(const Step& step) {
  for (const std::string_view name : step.last_reads) values_.erase(name);
}

Operands Scope::run() {
  for (const Step& step : steps()) {
    lower(step);
    release(step);
  }
  Operands outputs;
  for (const TensorInfo& output : network_.outputs) outputs.push_back(find(output.name));
  return outputs;
}

Operands Scope::call(const Network& body, const Operands& arguments) {
  count_reads(arguments.size() + body.outputs.size());
  return Scope(emitter_, body, arguments, this).run();
}

}  // namespace besra::lowering
