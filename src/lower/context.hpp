#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "lower/algebra.hpp"
#include "network/network.hpp"

namespace besra::lowering {

class Scope;

using Ints = std::vector<int64_t>;

/// One layer, as its lowering sees it. It notes which attributes are read, since one that is not
/// would be ignored in silence.
class Context {
 public:
  /// `wanted` says for each output whether anything reads it.
  Context(Scope& scope, const Layer& layer, const std::vector<bool>& wanted);

  int opset() const;
  const std::shared_ptr<const CustomOperator>& custom() const { return layer_.custom; }
  Emitter& emitter() const;
  Operand make(const Tensor& tensor) const { return emitter().constant(tensor); }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has(int index) const { return index < input_count() && inputs_[index]; }
  const Operand& operator[](int index) const;
  /// False if the input is left out.
  Operand optional(int index) const { return has(index) ? inputs_[index] : Operand(); }
  /// The inputs from `first` on.
  Operands inputs(int first = 0) const;

  bool has_counted_input() const;
  void replace(int index, const Operand& value) { inputs_.at(index) = value; }
  /// Runs the operator's lowering for fixed shapes, on the inputs as they are now.
  Operand lower_plainly();

  // These throw NotConstant unless the input is a constant.
  const Tensor& constant(int index) const;
  Ints constant_ints(int index) const;
  int64_t constant_int(int index) const;
  double constant_real(int index) const;

  bool has(std::string_view attribute) const { return layer_.attributes.contains(attribute); }
  // Without a fallback, the attribute must be there.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  float real(std::string_view name, std::optional<float> fallback = {});
  std::string text(std::string_view name, std::optional<std::string> fallback = {});
  Ints integers(std::string_view name, std::optional<Ints> fallback = {});
  std::vector<float> reals(std::string_view name);
  Tensor tensor(std::string_view name);
  const Network& network(std::string_view name);
  /// The attribute's place among `choices`, or 0 if it is absent.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// The attribute "axis", counted from the front of `rank` axes.
  int axis(int rank, std::optional<int64_t> fallback = {});
  /// A list that newer opsets take as an input and older ones as an attribute.
  std::optional<Ints> list(int index, std::string_view name);
  /// Accepts attributes that make no difference to inference in f32.
  void ignore(std::initializer_list<std::string_view> names);
  /// Accepts an attribute only with this value.
  void expect(std::string_view name, int64_t value);

  int output_count() const { return static_cast<int>(outputs_.size()); }
  bool wants(int output) const { return output < output_count() && wanted_[output]; }
  const Operand& output(int index) const { return outputs_.at(index); }
  void set_output(int index, const Operand& value);
  /// Sets every output, and returns the first.
  Operand set_outputs(const Operands& values);

  /// Lowers a subgraph in place, and returns its outputs.
  Operands call(const Network& body, const Operands& arguments) const;

  /// Checks that every attribute was read and every wanted output set, and returns the outputs.
  Operands finish();

 private:
  template <class T>
  T read(std::string_view name, std::optional<T> fallback, std::string_view kind);

  Scope& scope_;
  const Layer& layer_;
  const std::vector<bool>& wanted_;
  Operands inputs_;
  Operands outputs_;
  std::vector<std::string_view> attributes_read_;
};

/// The elements of `value`. Throws NotConstant unless it is a constant.
const Tensor& constant_of(const Operand& value);

/// Axes from a file, counted from the front. Throws if one repeats.
Axes normalize_axes(const Ints& axes, int rank);

/// A size, stride or padding from a file, if it is from `lowest` to a bound that keeps sums and
/// products of a few such numbers from overflowing.
int bounded(int64_t value, std::string_view what, int lowest);

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<const Args&...> format, const Args&... arguments) {
  fail(ErrorCode::kUnsupported, "{} is not supported",
       fmt::vformat(format, fmt::make_format_args(arguments...)));
}

}  // namespace besra::lowering
