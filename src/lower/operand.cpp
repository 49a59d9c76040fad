#include "lower/operand.hpp"

#include "core/limits.hpp"
#include "lower/counted.hpp"
#include "lower/shape_values.hpp"
#include "reference/reference.hpp"

namespace besra::lowering {

struct Operand::State {
  Emitter* emitter = nullptr;
  TensorType type;
  Tensor constant;
  ValueId id = kNoValue;
  std::string name;
  std::optional<std::vector<Operand>> items;
  Operand float_form;
  Extents counts;
  Extents elements;

  ~State() {
    // The graph keeps a constant that it has taken.
    if (constant && id == kNoValue) emitter->bytes_left_ += constant.byte_size();
  }
};

Operand::Operand(const Operand&) = default;
Operand& Operand::operator=(const Operand&) = default;
Operand::~Operand() = default;

const TensorType& Operand::type() const {
  require(!state_->items, ErrorCode::kUnsupported, "a sequence stands where a tensor is needed");
  return state_->type;
}
int64_t Operand::extent(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }
bool Operand::is_counted() const { return !state_->counts.empty(); }
Extents Operand::extents() const {
  return is_counted() ? state_->counts : Extents(shape().begin(), shape().end());
}
const Extents& Operand::elements() const { return state_->elements; }
const Tensor& Operand::constant() const { return state_->constant; }
const std::vector<Operand>* Operand::items() const {
  return state_->items ? &*state_->items : nullptr;
}
Emitter& Operand::emitter() const { return *state_->emitter; }
const Operand& Operand::float_form() const { return state_->float_form; }
void Operand::set_float_form(const Operand& value) const { state_->float_form = value; }

int normalize_axis(int64_t axis, int rank) {
  require(-rank <= axis && axis < rank, "axis {} is outside a tensor of {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

namespace {

/// Roughly the arithmetic that evaluating `op` takes.
double count_operations(const Op& op, std::span<const TensorType> inputs, const TensorType& out) {
  if (std::holds_alternative<op::Reshape>(op)) return 1;
  int64_t depth = 1;
  if (std::holds_alternative<op::Conv>(op)) depth = extent_between(inputs[1].shape, 1, 4);
  if (std::holds_alternative<op::MatMul>(op)) depth = inputs[0].shape.back();
  if (std::holds_alternative<op::Resample>(op)) depth = inputs[1].shape.back();
  if (const auto* nms = std::get_if<op::Nms>(&op)) depth = inputs[1].shape.back() + nms->limit;
  if (const auto* pool = std::get_if<op::Pool>(&op)) {
    depth = int64_t{pool->window.size[0]} * pool->window.size[1];
  }
  double total = static_cast<double>(depth) * static_cast<double>(out.size());
  if (std::holds_alternative<op::Slice>(op)) return total;
  for (const TensorType& input : inputs) total += static_cast<double>(input.size());
  return total;
}

}  // namespace

Operand Emitter::make(TensorType type, ValueId id) {
  Operand operand;
  operand.state_ = std::make_shared<Operand::State>();
  operand.state_->emitter = this;
  operand.state_->type = std::move(type);
  operand.state_->id = id;
  return operand;
}

Operand Emitter::input(std::string name, TensorType type) {
  type.dtype = computed_type(type.dtype);
  const Operand operand = make(type, graph_.add_input(name, type));
  operand.state_->name = std::move(name);
  return operand;
}

Operand Emitter::constant(const Tensor& tensor) {
  require(static_cast<bool>(tensor), ErrorCode::kInvalidArgument, "a tensor has no data");
  const TensorType type{computed_type(tensor.dtype()), tensor.shape()};
  expect_room(type);
  const Operand operand = make(type, kNoValue);
  operand.state_->constant = tensor.to(type.dtype);
  bytes_left_ -= static_cast<int64_t>(type.byte_size());
  return operand;
}

Operand Emitter::sequence(std::vector<Operand> items) {
  spend(64.0 * static_cast<double>(items.size()));
  const Operand operand = make({}, kNoValue);
  operand.state_->items = std::move(items);
  return operand;
}

void Emitter::expect_room(const TensorType& type) const {
  require(type.rank() <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "{} axes are past the limit of {}", type.rank(), limits::kTensorRank);
  require(static_cast<int64_t>(type.byte_size()) <= bytes_left_, ErrorCode::kLimitExceeded,
          "working out {} would pass the limit on memory for constants", type);
}

Tensor Emitter::allocate(DType dtype, Shape shape) {
  expect_room({dtype, shape});
  spend(static_cast<double>(element_count(shape)));
  return {dtype, std::move(shape)};
}

void Emitter::spend(double operations) {
  operations_left_ -= operations;
  require(operations_left_ >= 0, ErrorCode::kLimitExceeded,
          "the model is past the limit on arithmetic with constants");
}

ValueId Emitter::id_of(const Operand& value) {
  Operand::State& state = *value.state_;
  require(!state.items, ErrorCode::kUnsupported, "a sequence stands where a tensor is needed");
  if (state.id == kNoValue) {
    state.id = graph_.add_constant(state.constant);
    graph_.set_name(state.id, state.name);
  }
  return state.id;
}

std::vector<Operand> Emitter::fold(const Op& op, const std::vector<Operand>& inputs) {
  std::vector<TensorType> types;
  std::vector<Tensor> tensors;
  for (const Operand& input : inputs) {
    types.push_back(input.type());
    tensors.push_back(input.constant());
  }
  const std::vector<TensorType> results = infer_types(op, types);
  for (const TensorType& result : results) expect_room(result);
  spend(count_operations(op, types, results.front()));
  std::vector<Operand> outputs;
  for (const Tensor& tensor : reference::evaluate(op, tensors)) outputs.push_back(constant(tensor));
  return outputs;
}

std::vector<Operand> Emitter::emit(const Op& op, const std::vector<Operand>& inputs) {
  if (std::ranges::any_of(inputs, &Operand::is_counted)) return emit_counted(op, inputs);
  // A plug-in's operator may have state, so it is folded only where there is no graph to run.
  const bool may_fold = !std::holds_alternative<op::Custom>(op) || graph_.inputs().empty();
  if (may_fold &&
      std::ranges::all_of(inputs, [](const Operand& x) { return bool{x.constant()}; })) {
    return fold(op, inputs);
  }
  std::vector<ValueId> ids;
  ids.reserve(inputs.size());
  for (const Operand& input : inputs) ids.push_back(id_of(input));
  graph_.add(op, std::move(ids), layer_name_);
  std::vector<Operand> outputs;
  for (const ValueId id : graph_.nodes().back().outputs) outputs.push_back(operand(id));
  if (std::ranges::any_of(inputs, [](const Operand& x) { return !x.elements().empty(); })) {
    if (std::optional<Extents> elements = elements_after(op, inputs, outputs[0].type()))
      outputs[0] = with_elements(outputs[0], *std::move(elements));
  }
  return outputs;
}

Operand Emitter::with_counts(const Operand& value, Extents extents) {
  const Operand result = operand(id_of(value));
  result.state_->counts = std::move(extents);
  return result;
}

Operand Emitter::with_elements(const Operand& value, Extents elements) {
  if (std::ranges::all_of(elements, &Extent::is_constant)) {
    std::vector<int64_t> numbers;
    for (const Extent& element : elements) numbers.push_back(element.low());
    return constant(make_tensor(value.shape(), numbers).to(value.dtype()));
  }
  const Operand result = operand(id_of(value));
  result.state_->elements = std::move(elements);
  return result;
}

Operand Emitter::named(const Operand& value, const std::string& name) {
  // A counted value is not the one that the network knows by that name: it has more rows.
  if (value.items() != nullptr || value.is_counted() || value.state_->name == name) return value;
  Operand result = value;
  const ValueId id = value.state_->id;
  if (!value.state_->name.empty() || (id != kNoValue && !graph_.value(id).name.empty())) {
    result = value.constant() ? constant(value.constant()) : emit(op::Unary{}, {value}).front();
  }
  result.state_->name = name;
  if (result.state_->id != kNoValue) graph_.set_name(result.state_->id, name);
  return result;
}

Graph Emitter::finish(const std::vector<Operand>& outputs) {
  std::vector<ValueId> ids;
  ids.reserve(outputs.size());
  for (const Operand& output : outputs) ids.push_back(id_of(output));
  graph_.set_outputs(std::move(ids));
  return std::move(graph_);
}

}  // namespace besra::lowering
