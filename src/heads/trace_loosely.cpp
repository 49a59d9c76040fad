// What a loose tracer sees through. Its formulas name an element's kind, and are never computed.

#include "heads/trace.hpp"

#include "reference/reference.hpp"

namespace besra::heads {
namespace {

bool is_uniform(const Tensor& constant) {
  const std::vector<double> numbers = to_vector<double>(constant);
  return std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end();
}

bool is_zero(const Formula& formula) { return formula.terms().empty(); }

}  // namespace

bool Tracer::is_index(const Formula& formula) const {
  return !formula.is_constant() && std::ranges::all_of(formula.atoms(), [&](const Atom& atom) {
    return !is_float(graph_.type(atom.element.value).dtype) &&
           graph_.produced_by<op::Quantize>(atom.element.value) == nullptr;
  });
}

std::optional<double> Tracer::place(Element element, bool last) const {
  constexpr int kMostDepth = 200;
  while (const auto earlier = copied_from(element)) element = *earlier;
  if (const Tensor& constant = graph_.constant(element.value))
    return number_at(constant, element.index);
  const Node* node = graph_.producer(element.value);
  const auto [known, is_new] = places_.try_emplace({element, last});
  if (!is_new || node == nullptr || depth_ > kMostDepth) return known->second;

  const ValueId input = node->inputs[0];
  const Shape& from = graph_.shape(input);
  const auto found = [&](int64_t extent) { return static_cast<double>(last ? extent - 1 : 0); };
  const auto of = [&](int which) { return place(operand(*node, which, element.index), last); };
  std::optional<double>& value = known->second;
  ++depth_;
  if (const auto* top = node->as<op::TopK>()) {
    if (element.value != node->output()) value = found(from[top->axis]);
  } else if (node->as<op::Nms>() != nullptr || node->as<op::Compact>() != nullptr) {
    if (element.value == node->output()) value = found(from[from.size() / 2]);
  } else if (const auto* binary = node->as<op::Binary>()) {
    const auto a = of(0);
    const auto b = of(1);
    if (a && b) value = reference::apply(*binary, *a, *b);
    if (value && !is_float(graph_.type(input).dtype)) value = std::trunc(*value);
  } else if (node->as<op::Select>() != nullptr) {
    value = of(of(0).value_or(graph_.constant(node->inputs[1]) ? 0 : 1) != 0 ? 1 : 2);
  } else if (node->as<op::Cast>() != nullptr) {
    value = of(0);
  } else if (const auto* gather = node->as<op::Gather>()) {
    const int64_t inner = stride_along(from, gather->axis);
    const int64_t taken = graph_.type(node->inputs[1]).size();
    const double row = place({node->inputs[1], element.index / inner % taken}, last).value_or(-1);
    if (row >= 0 && row < static_cast<double>(from[gather->axis])) {
      const int64_t line =
          element.index / inner / taken * from[gather->axis] + static_cast<int64_t>(row);
      value = place({input, line * inner + element.index % inner}, last);
    }
  } else if (node->as<op::GatherElements>() != nullptr && element_count(from) == from.back()) {
    const double at = place({node->inputs[1], element.index}, last).value_or(-1);
    if (at >= 0 && at < static_cast<double>(from.back()))
      value = place({input, static_cast<int64_t>(at)}, last);
  }
  --depth_;
  return value;
}

std::optional<Pick> Tracer::picked_from_column(const Node& gather, int64_t index) const {
  const ValueId input = gather.inputs[0];
  const int64_t size = graph_.type(input).size();
  if (graph_.shape(input)[gather.as<op::Gather>()->axis] != size) return std::nullopt;
  const double low = place({gather.inputs[1], index}, false).value_or(-1);
  const double high = place({gather.inputs[1], index}, true).value_or(-1);
  if (!(low >= 0 && low < high && high < static_cast<double>(size))) return std::nullopt;
  const auto first = static_cast<int64_t>(low);
  const auto span = static_cast<int64_t>(high - low);
  // The table lies row by row, or else column by column.
  const int64_t stride = size % (size - span) == 0 ? size - span : 1;
  const int64_t rows = span / stride + 1;
  if (size % rows != 0) return std::nullopt;
  const auto row = static_cast<int64_t>(loosely_->share * static_cast<double>(rows));
  return Pick{{input, first + row * stride}, rows, stride};
}

std::optional<Pick> Tracer::picked_from(Element element) const {
  const Node* node = graph_.producer(element.value);
  if (node == nullptr || element.value != node->output()) return std::nullopt;
  const ValueId input = node->inputs[0];
  const Shape& from = graph_.shape(input);
  const Shape& shape = graph_.shape(element.value);
  const auto along = [&](int axis, int64_t taken, bool best) {
    const int64_t inner = stride_along(from, axis);
    const auto row =
        static_cast<int64_t>(best ? 0 : loosely_->share * static_cast<double>(from[axis]));
    const int64_t outer = element.index / inner / taken;
    return Pick{{input, (outer * from[axis] + row) * inner + element.index % inner},
                from[axis],
                inner,
                best};
  };
  if (element_count(from) == 0) return std::nullopt;
  if (const auto* top = node->as<op::TopK>()) return along(top->axis, top->k, top->k == 1);
  if (const auto* reduce = node->as<op::Reduce>()) {
    const bool chooses = reduce->kind == op::Reduce::kMax && reduce->axes.size() == 1;
    return chooses ? std::optional(along(reduce->axes[0], 1, true)) : std::nullopt;
  }
  // A look-up in a table of integers gives an index, and not that table's first entry.
  const Tensor& table = graph_.constant(input);
  const auto looks_up = [&] { return table && !is_float(table.dtype()) && !is_uniform(table); };
  if (const auto* gather = node->as<op::Gather>(); gather != nullptr && !looks_up()) {
    if (auto pick = picked_from_column(*node, element.index)) return pick;
    return along(gather->axis, graph_.type(node->inputs[1]).size(), false);
  }
  if (const auto* gather = node->as<op::GatherElements>(); gather != nullptr && !looks_up()) {
    const int axis = gather->axis;
    if (stride_along(shape, axis) == stride_along(from, axis))
      return along(axis, shape[axis], false);
  }
  return std::nullopt;
}

std::optional<Element> Tracer::loosely_copied_from(Element element) const {
  if (const auto pick = picked_from(element)) return pick->source;
  const Node* node = graph_.producer(element.value);
  if (node == nullptr) return std::nullopt;
  const ValueId input = node->inputs[0];
  if (node->as<op::Cast>() != nullptr && graph_.type(input).dtype != DType::kBool) {
    return Element{input, element.index};
  }
  if (node->as<op::Select>() != nullptr) {
    const auto is_filler = [&](int branch) { return !!graph_.constant(node->inputs[branch]); };
    const Tensor& condition = graph_.constant(input);
    const bool second =
        is_filler(1) || (!is_filler(2) && condition &&
                         number_at(condition, operand(*node, 0, element.index).index) == 0);
    return operand(*node, second ? 2 : 1, element.index);
  }
  if (const auto* pad = node->as<op::Pad>(); pad != nullptr && graph_.type(input).size() > 0) {
    const Shape& from = graph_.shape(input);
    const Shape& shape = graph_.shape(element.value);
    int64_t index = 0;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const int64_t at =
          element.index / stride_along(shape, axis) % shape[axis] - pad->before[axis];
      if (at < 0 || at >= from[axis]) return std::nullopt;
      index = index * from[axis] + at;
    }
    return Element{input, index};
  }
  return std::nullopt;
}

std::vector<Pick> Tracer::picks(Element element) const {
  std::vector<Pick> found;
  while (true) {
    auto earlier = copied_from(element);
    if (!earlier) {
      if (const auto pick = picked_from(element)) found.push_back(*pick);
      earlier = loosely_copied_from(element);
    }
    if (!earlier) return found;
    element = *earlier;
  }
}

std::optional<Formula> Tracer::expand_loosely(const Node& node, int64_t index) const {
  const ValueId input = node.inputs[0];
  // These are what origin() leaves: a mask that was made of a condition, and the padding itself.
  if (node.as<op::Cast>() != nullptr) return Formula(1);
  if (const auto* pad = node.as<op::Pad>()) return Formula(pad->value);

  if (const auto* unary = node.as<op::Unary>()) {
    using enum op::Unary::Kind;
    const auto is_one_of = [&](std::initializer_list<op::Unary::Kind> kinds) {
      return std::ranges::count(kinds, unary->kind) > 0;
    };
    const bool keeps_any = is_one_of({kClip, kRelu, kAbs, kFloor, kCeil, kRound});
    if (!keeps_any && !is_one_of({kSqrt, kTanh, kHardSigmoid})) return std::nullopt;
    Formula x = formula({input, index});
    if (keeps_any || x.is_squashed()) return x;
  }
  if (const auto* reduce = node.as<op::Reduce>(); reduce != nullptr && reduce->axes.size() == 1) {
    // The sum or the mean of some classes is a class.
    const Shape& from = graph_.shape(input);
    const int64_t inner = stride_along(from, reduce->axes[0]);
    if (element_count(from) == 0) return std::nullopt;
    Formula first = formula({input, index / inner * inner * from[reduce->axes[0]] + index % inner});
    if (first.is_squashed()) return first;
  }
  return std::nullopt;
}

std::optional<Formula> Tracer::loose_binary(const Node& node, int64_t index) const {
  using enum op::Binary::Kind;
  const op::Binary::Kind kind = node.as<op::Binary>()->kind;
  if (kind > kFmod) return std::nullopt;
  const Formula a = formula(operand(node, 0, index));
  const Formula b = formula(operand(node, 1, index));
  for (const auto& [one, other] : {std::tie(a, b), std::tie(b, a)}) {
    if (is_index(one) && (other.is_constant() || is_index(other)))
      return Formula(one.atoms().front());
    // A class that is switched off stays a class, but the first bin of a distribution counts 0.
    if (kind == kMul && is_zero(other) && one.is_squashed() && !sums_bins_) return one;
  }
  switch (kind) {
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kDiv:
      if (b.is_constant()) return a * (1 / b.constant());
      return a.is_squashed() && b.is_squashed() ? std::optional(a) : std::nullopt;
    case kPow:
      if (!b.is_constant()) return std::nullopt;
      if (b.constant() == 2) return a * a;
      return a.is_squashed() && b.constant() > 0 ? std::optional(a) : std::nullopt;
    case kMin:
    case kMax:
      if (a.is_constant() != b.is_constant()) return a.is_constant() ? b : a;
      return ((a - b).weight() >= 0) == (kind == kMax) ? a : b;
    default:
      return std::nullopt;
  }
}

}  // namespace besra::heads
