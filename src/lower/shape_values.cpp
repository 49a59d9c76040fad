#include "lower/shape_values.hpp"

#include <cmath>
#include <numeric>

#include "core/limits.hpp"
#include "reference/reference.hpp"

namespace besra::lowering {
namespace {

/// A list of pads is the longest that is made from a shape.
constexpr int64_t kMostElements = 2 * limits::kTensorRank;

/// Runs an operator that only moves the elements of its first `sources` inputs on their numbers.
Extents moved(const Op& op, const Operands& inputs, std::size_t sources) {
  Extents pool;
  std::vector<Tensor> numbers;
  for (const Operand& input : inputs) {
    if (numbers.size() >= sources) {
      if (!input.constant()) throw NotConstant{};
      numbers.push_back(input.constant());
      continue;
    }
    const std::optional<Extents> elements = elements_of(input);
    if (!elements) throw NotConstant{};
    const auto places = numbers.emplace_back(DType::kI64, input.shape()).values<int64_t>();
    std::iota(places.begin(), places.end(), std::ssize(pool));
    pool.insert(pool.end(), elements->begin(), elements->end());
  }
  Extents result;
  for (const int64_t place : to_vector<int64_t>(reference::evaluate(op, numbers).front()))
    result.push_back(pool[place]);
  return result;
}

Extent combined(op::Binary::Kind kind, const Extent& a, const Extent& b, DType dtype) {
  using enum op::Binary::Kind;
  if (kind == kAdd) return a + b;
  if (kind == kSub) return a - b;
  if (kind == kMul) return a * b;
  if (kind == kMin) return min(a, b);
  if (kind == kMax) return max(a, b);
  if (kind >= kEqual) return compare(kind, a, b);
  if (kind == kDiv && b.is_constant() && b.low() > 0 &&
      (!is_float(dtype) || a.is_multiple_of(b.low()))) {
    return a / b.low();
  }
  throw NotConstant{};
}

Extents follow_elements(const Op& op, const Operands& inputs, const TensorType& out) {
  if (is_any_of<op::Concat>(op)) return moved(op, inputs, inputs.size());
  if (is_any_of<op::Reshape, op::Transpose, op::Slice, op::Expand, op::Gather>(op))
    return moved(op, inputs, 1);

  const bool reduces = is_any_of<op::Reduce>(op) && out.size() == 1;
  if (!reduces && !is_any_of<op::Unary, op::Binary, op::Select, op::Cast>(op)) throw NotConstant{};
  std::vector<Extents> in;
  for (const Operand& x : inputs)
    in.push_back(moved(op::Expand{reduces ? x.shape() : out.shape}, {x}, 1));
  const DType dtype = inputs[0].dtype();
  if (reduces) {
    constexpr std::array kKinds{op::Binary::kAdd, op::Binary::kPow, op::Binary::kMax,
                                op::Binary::kMin, op::Binary::kMul};
    const op::Reduce::Kind kind = std::get<op::Reduce>(op).kind;
    if (kind == op::Reduce::kMean) throw NotConstant{};
    return {std::accumulate(in[0].begin() + 1, in[0].end(), in[0][0],
                            [&](auto a, auto b) { return combined(kKinds[kind], a, b, dtype); })};
  }
  Extents result = in[0];
  for (std::size_t i = 0; i < result.size(); ++i) {
    Extent& x = result[i];
    if (const auto* binary = std::get_if<op::Binary>(&op)) {
      x = combined(binary->kind, x, in[1][i], dtype);
    } else if (const auto* unary = std::get_if<op::Unary>(&op)) {
      using enum op::Unary::Kind;
      if (unary->kind == kNeg) {
        x = x * -1;
      } else if (unary->kind == kAbs || unary->kind == kRelu) {
        x = max(x, unary->kind == kAbs ? x * -1 : 0);
      } else if (unary->kind != kIdentity && unary->kind < kFloor) {
        throw NotConstant{};
      }
    } else if (is_any_of<op::Select>(op)) {
      x = choose(x, in[1][i], in[2][i]);
    }
  }
  return result;
}

/// Whether the type holds the number exactly.
bool holds(DType dtype, const Extent& x) {
  if (dtype == DType::kI64) return true;
  const int64_t most = dtype == DType::kBool ? 1 : size_of(dtype) < 4 ? 127 : 1 << 24;
  return x.high() <= most && x.low() >= (size_of(dtype) < 4 ? 0 : -most);
}

}  // namespace

std::optional<Extents> elements_of(const Operand& x) {
  if (!x.elements().empty()) return x.elements();
  if (!x.constant() || x.size() > kMostElements) return std::nullopt;
  const auto is_whole = [](double value) { return value == std::round(value); };
  if (!std::ranges::all_of(to_vector<double>(x.constant()), is_whole)) return std::nullopt;
  const std::vector<int64_t> numbers = to_vector<int64_t>(x.constant());
  return Extents(numbers.begin(), numbers.end());
}

Operand from_elements(Emitter& emitter, const Extents& elements, const Shape& shape) {
  if (std::ranges::all_of(elements, &Extent::is_constant)) {
    const Tensor numbers(DType::kI64, shape);
    std::ranges::transform(elements, numbers.values<int64_t>().begin(), &Extent::low);
    return emitter.constant(numbers);
  }
  Operands parts;
  for (const Extent& element : elements) parts.push_back(reshape(element.value(emitter), {1}));
  return emitter.with_elements(reshape(concat(parts, 0), shape), elements);
}

std::optional<Extents> elements_after(const Op& op, const Operands& inputs, const TensorType& out) {
  if (out.size() == 0 || out.size() > kMostElements) return std::nullopt;
  try {
    Extents elements = follow_elements(op, inputs, out);
    if (std::ranges::all_of(elements, [&](const Extent& x) { return holds(out.dtype, x); }))
      return elements;
  } catch (const NotConstant&) {
    return std::nullopt;  // The graph still computes the value. It only cannot be a shape.
  }
  return std::nullopt;
}

}  // namespace besra::lowering
