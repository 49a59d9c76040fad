#include "lower/context.hpp"

#include "core/text.hpp"
#include "lower/operators.hpp"
#include "lower/scope.hpp"

namespace besra::lowering {

Context::Context(Scope& scope, const Layer& layer, const std::vector<bool>& wanted)
    : scope_(scope), layer_(layer), wanted_(wanted), outputs_(layer.outputs.size()) {
  for (const std::string& name : layer.inputs) {
    inputs_.push_back(name.empty() ? Operand() : scope.find(name));
  }
}

int Context::opset() const { return scope_.opset(); }
Emitter& Context::emitter() const { return scope_.emitter(); }

const Operand& Context::operator[](int index) const {
  require(has(index), "input {} is missing", index);
  return inputs_[index];
}

Operands Context::inputs(int first) const {
  Operands result;
  for (int i = first; i < input_count(); ++i) result.push_back((*this)[i]);
  return result;
}

bool Context::has_counted_input() const {
  return std::ranges::any_of(inputs_, [](const Operand& x) { return x && x.is_counted(); });
}

Operand Context::lower_plainly() { return find_lowering(layer_)(*this); }

const Tensor& constant_of(const Operand& value) {
  require(value.items() == nullptr, "a sequence stands where a tensor is needed");
  if (!value.constant()) throw NotConstant{};
  return value.constant();
}

const Tensor& Context::constant(int index) const { return constant_of((*this)[index]); }

Ints Context::constant_ints(int index) const {
  return to_vector<int64_t>(constant_of(cast((*this)[index], DType::kI64)));
}

int64_t Context::constant_int(int index) const {
  require((*this)[index].size() == 1, "input {} is {}, not one number", index,
          inputs_[index].type());
  return constant_ints(index).front();
}

double Context::constant_real(int index) const {
  require((*this)[index].size() == 1, "input {} is {}, not one number", index,
          inputs_[index].type());
  return to_vector<double>(constant(index)).front();
}

template <class T>
T Context::read(std::string_view name, std::optional<T> fallback, std::string_view kind) {
  const auto found = layer_.attributes.find(name);
  if (found == layer_.attributes.end()) {
    require(fallback.has_value(), "the attribute '{}' is missing", name);
    return *std::move(fallback);
  }
  attributes_read_.emplace_back(found->first);
  const T* value = std::get_if<T>(&found->second);
  if (value == nullptr) fail(ErrorCode::kInvalidData, "the attribute '{}' must be {}", name, kind);
  return *value;
}

int64_t Context::integer(std::string_view name, std::optional<int64_t> fallback) {
  // TensorRT's exporters write some single numbers as lists.
  const auto found = layer_.attributes.find(name);
  const Ints* list = has(name) ? std::get_if<Ints>(&found->second) : nullptr;
  if (list != nullptr && list->size() == 1) return integers(name).front();
  return read(name, fallback, "an integer");
}

float Context::real(std::string_view name, std::optional<float> fallback) {
  return read(name, fallback, "a float");
}

std::string Context::text(std::string_view name, std::optional<std::string> fallback) {
  return read(name, std::move(fallback), "a string");
}

Ints Context::integers(std::string_view name, std::optional<Ints> fallback) {
  return read(name, std::move(fallback), "a list of integers");
}

std::vector<float> Context::reals(std::string_view name) {
  return read<std::vector<float>>(name, {}, "a list of floats");
}

Tensor Context::tensor(std::string_view name) { return read<Tensor>(name, {}, "a tensor"); }

const Network& Context::network(std::string_view name) {
  return *read<std::shared_ptr<const Network>>(name, {}, "a graph");
}

int Context::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  if (!has(name)) return 0;
  const std::string value = text(name);
  const auto* found = std::ranges::find(choices, value);
  if (found == choices.end()) unsupported("the attribute {}='{}'", name, printable(value));
  return static_cast<int>(found - choices.begin());
}

int Context::axis(int rank, std::optional<int64_t> fallback) {
  return normalize_axis(integer("axis", fallback), rank);
}

std::optional<Ints> Context::list(int index, std::string_view name) {
  if (has(index)) return constant_ints(index);
  if (has(name)) return integers(name);
  return std::nullopt;
}

void Context::ignore(std::initializer_list<std::string_view> names) {
  attributes_read_.insert(attributes_read_.end(), names);
}

void Context::expect(std::string_view name, int64_t value) {
  const int64_t given = integer(name, value);
  if (given != value) unsupported("the attribute {}={}", name, given);
}

void Context::set_output(int index, const Operand& value) {
  if (index < output_count()) outputs_[index] = value;
}

Operand Context::set_outputs(const Operands& values) {
  require(values.size() >= outputs_.size(), "has {} outputs, but gives {} values", outputs_.size(),
          values.size());
  for (int i = 0; i < output_count(); ++i) outputs_[i] = values[i];
  return values.front();
}

Operands Context::call(const Network& body, const Operands& arguments) const {
  return scope_.call(body, arguments);
}

Operands Context::finish() {
  for (const auto& [name, value] : layer_.attributes) {
    // A plug-in was given the attributes when it made its operator.
    if (layer_.custom || std::ranges::count(attributes_read_, name) > 0) continue;
    unsupported("the attribute '{}'", printable(name));
  }
  for (int i = 0; i < output_count(); ++i) {
    if (wants(i) && !outputs_[i])
      unsupported("its output {}, '{}',", i, printable(layer_.outputs[i]));
  }
  return std::move(outputs_);
}

Axes normalize_axes(const Ints& axes, int rank) {
  Axes result;
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    require(std::ranges::find(result, axis) == result.end(), "axis {} is named twice", axis);
    result.push_back(axis);
  }
  return result;
}

int bounded(int64_t value, std::string_view what, int lowest) {
  constexpr int kHighest = 1 << 24;
  require(lowest <= value && value <= kHighest, "{} is {}, outside {} to {}", what, value, lowest,
          kHighest);
  return static_cast<int>(value);
}

}  // namespace besra::lowering
