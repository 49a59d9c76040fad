// The half of the tracer that turns arithmetic into formulas.

#include "heads/trace.hpp"

namespace besra::heads {
namespace {

// A head's arithmetic is small. What goes past these stays an atom.
constexpr int kMostDepth = 24;
constexpr int kMostSteps = 2000;
constexpr std::size_t kMostTerms = 16;
constexpr int64_t kMostBins = 64;

bool is_small(const Formula& formula) {
  return formula.terms().size() <= kMostTerms &&
         std::ranges::all_of(formula.terms(), [](const auto& term) {
           return term.first.size() <= 4 && std::isfinite(term.second);
         });
}

/// Finds scale * (0 p0 + 1 p1 + 2 p2...) over the whole of one softmax.
std::optional<Formula> as_mean_index(const Formula& sum) {
  if (sum.terms().empty() || sum.terms().contains({})) return std::nullopt;
  const auto& [first, scale] = *sum.terms().begin();
  Atom bin = first.front();
  if (bin.kind != Atom::kSoftmax || std::ssize(sum.terms()) != bin.count - 1) return std::nullopt;
  Atom mean = bin;
  mean.kind = Atom::kMeanIndex;
  mean.element.index -= bin.step;
  double weight = 0;
  for (const auto& [product, coefficient] : sum.terms()) {
    weight += scale;
    // Quantised weights are this far from whole numbers.
    if (product != Formula::Product{bin} || std::abs(coefficient / weight - 1) > 0.07) break;
    bin.element.index += bin.step;
    if (product != sum.terms().rbegin()->first) continue;
    return Formula(mean) * (coefficient / static_cast<double>(mean.count - 1));
  }
  return std::nullopt;
}

}  // namespace

double number_at(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kF32) return tensor.values<float>()[index];
  auto* address = static_cast<std::byte*>(tensor.data()) + index * size_of(tensor.dtype());
  return to_vector<double>(Tensor::borrow(tensor.dtype(), {}, address)).front();
}

Formula Tracer::formula(Element element) const {
  element = origin(element);
  if (const Tensor& constant = graph_.constant(element.value)) {
    return Formula(number_at(constant, element.index));
  }
  if (loosely_ && loosely_->side_inputs.contains(element.value)) {
    return Formula(number_at(loosely_->side_inputs.at(element.value), element.index));
  }
  if (depth_ == 0) steps_left_ = kMostSteps;
  std::optional<Formula> expanded;
  const Node* node = graph_.producer(element.value);
  if (node != nullptr && depth_ < kMostDepth && steps_left_-- > 0 &&
      !is_layer_result(element.value)) {
    ++depth_;
    expanded = expand(node, element);
    if (!expanded && loosely_) expanded = expand_loosely(*node, element.index);
    --depth_;
  }
  return expanded && is_small(*expanded) ? *expanded : Formula(Atom{.element = element});
}

std::optional<Formula> Tracer::expand(const Node* node, Element element) const {
  const Element input{node->inputs[0], element.index};
  if (const auto* op = node->as<op::Unary>()) return unary(*op, input);
  if (node->as<op::Binary>() != nullptr) {
    return loosely_ ? loose_binary(*node, element.index) : binary(*node, element.index);
  }
  if (node->as<op::Cast>() != nullptr && is_float(node->as<op::Cast>()->to) && !loosely_) {
    return formula(input);
  }
  if (const auto* softmax = node->as<op::Softmax>()) {
    const Shape& shape = graph_.shape(input.value);
    const int64_t count = shape[softmax->axis];
    const int64_t inner = stride_along(shape, softmax->axis);
    const int64_t position = input.index / inner % count;
    const Element first = origin({input.value, input.index - position * inner});
    const Element last = origin({input.value, input.index + (count - 1 - position) * inner});
    const int64_t step = (last.index - first.index) / std::max<int64_t>(count - 1, 1);
    const Element own = origin(input);
    if (last.value != first.value || own != Element{first.value, first.index + position * step}) {
      return Formula(Atom{Atom::kSoftmax, input, count, inner});
    }
    return Formula(Atom{Atom::kSoftmax, own, count, step});
  }
  if (const auto known = sums_.find(element); known != sums_.end()) return known->second;
  const bool nested = std::exchange(sums_bins_, true);
  std::optional<Formula> sum = weighted_sum(*node, element.index);
  sums_bins_ = nested;
  if (!sum && node->as<op::MatMul>() != nullptr) sum = mixed_columns(*node, element.index);
  if (sum) sums_.emplace(element, *sum);
  return sum;
}

std::optional<Formula> Tracer::unary(const op::Unary& unary, Element input) const {
  const auto of = [&](Atom::Kind kind) { return Formula(Atom{kind, origin(input)}); };
  switch (unary.kind) {
    case op::Unary::kSigmoid:
      return of(Atom::kSigmoid);
    case op::Unary::kExp:
      return of(Atom::kExp);
    case op::Unary::kSin:
      return of(Atom::kSin);
    case op::Unary::kCos:
      return of(Atom::kCos);
    case op::Unary::kNeg:
      return formula(input) * -1;
    default:
      return std::nullopt;
  }
}

std::optional<Formula> Tracer::binary(const Node& node, int64_t index) const {
  const op::Binary::Kind kind = node.as<op::Binary>()->kind;
  if (kind > op::Binary::kPow || graph_.type(node.output()).dtype != DType::kF32) {
    return std::nullopt;
  }
  const Formula a = formula(operand(node, 0, index));
  const Formula b = formula(operand(node, 1, index));
  if (kind == op::Binary::kAdd) return a + b;
  if (kind == op::Binary::kSub) return a - b;
  if (kind == op::Binary::kMul) return a * b;
  if (!b.is_constant()) return std::nullopt;
  if (kind == op::Binary::kDiv) return a * (1 / b.constant());
  return b.constant() == 2 ? std::optional(a * a) : std::nullopt;
}

bool Tracer::averages_bins(const Node& conv) const {
  const Shape& weights = graph_.shape(conv.inputs[1]);
  if (weights[0] != 1 || weights[1] > kMostBins || weights[2] * weights[3] != 1) return false;
  return graph_.produced_by<op::Softmax>(origin({conv.inputs[0], 0}).value) != nullptr;
}

std::optional<Formula> Tracer::weighted_sum(const Node& node, int64_t index) const {
  const ValueId input = node.inputs[0];
  const Shape& from = graph_.shape(input);
  Formula sum;
  if (node.as<op::Conv>() != nullptr && averages_bins(node)) {
    if (node.as<op::Conv>()->window != op::Window{}) return std::nullopt;
    sum = formula({node.inputs[2], 0});
    for (int64_t i = 0; i < from[3]; ++i) {
      sum = sum + formula({input, index * from[3] + i}) * formula({node.inputs[1], i});
    }
  } else if (node.as<op::MatMul>() != nullptr) {
    const int64_t bins = from.back();
    if (bins > kMostBins || graph_.type(node.inputs[1]).size() != bins) return std::nullopt;
    for (int64_t i = 0; i < bins; ++i) {
      sum = sum + formula({input, index * bins + i}) * formula({node.inputs[1], i});
    }
  } else if (const auto* reduce = node.as<op::Reduce>()) {
    if (reduce->kind != op::Reduce::kSum || reduce->axes.size() != 1) return std::nullopt;
    const int64_t bins = from[reduce->axes[0]];
    const int64_t inner = stride_along(from, reduce->axes[0]);
    if (bins > kMostBins) return std::nullopt;
    for (int64_t i = 0; i < bins; ++i) {
      sum = sum + formula({input, (index / inner * bins + i) * inner + index % inner});
    }
  }
  return as_mean_index(sum);
}

std::optional<Formula> Tracer::mixed_columns(const Node& product, int64_t index) const {
  const Tensor& matrix = graph_.constant(product.inputs[1]);
  const int64_t depth = graph_.shape(product.inputs[0]).back();
  const int64_t columns = graph_.shape(product.output()).back();
  if (!matrix || matrix.size() != depth * columns) return std::nullopt;
  Formula sum;
  for (int64_t i = 0; i < depth; ++i) {
    const double factor = number_at(matrix, i * columns + index % columns);
    if (factor == 0) continue;
    const Formula term = formula({product.inputs[0], index / columns * depth + i});
    // A product with features is a layer, and no part of the head's arithmetic.
    const bool is_feature = std::ranges::any_of(term.atoms(), [&](const Atom& atom) {
      return atom.kind == Atom::kPlain && (depth > 4 || !pixel(atom.element));
    });
    if (is_feature) return std::nullopt;
    if (sum.terms().size() < kMostTerms || !loosely_) sum = sum + term * factor;
  }
  return sum;
}

}  // namespace besra::heads
