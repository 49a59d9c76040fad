#include "lower/extent.hpp"

#include <cmath>
#include <numeric>

#include "lower/algebra.hpp"

namespace besra::lowering {
namespace {

double magnitude(const Extent& extent) {
  return std::max(std::abs(static_cast<double>(extent.low())),
                  std::abs(static_cast<double>(extent.high())));
}

void expect_no_overflow(double magnitude) {
  if (magnitude > 0x1p48) throw NotConstant{};
}

}  // namespace

Extent::Extent(const Operand& number, int64_t low, int64_t high) : offset_(low) {
  if (number.constant()) {
    offset_ = to_vector<int64_t>(number.constant()).front();
  } else if (low < high) {
    emitter_ = &number.emitter();
    base_ = emitter_->id_of(reshape(cast(number, DType::kI64), {}));
    base_low_ = low;
    base_high_ = high;
    scale_ = 1;
    offset_ = 0;
  }
}

Operand Extent::value(Emitter& emitter) const {
  if (is_constant()) return emitter.constant(make_scalar(offset_));
  return emitter.operand(base_) * static_cast<double>(scale_) + static_cast<double>(offset_);
}

Extent Extent::computed(op::Binary::Kind kind, const Extent& a, const Extent& b, int64_t low,
                        int64_t high) {
  Emitter& emitter = *(a.is_constant() ? b : a).emitter_;
  const auto [entry, is_new] = emitter.computed_extents.try_emplace({kind, a, b});
  if (is_new) entry->second = {binary(kind, a.value(emitter), b.value(emitter)), low, high};
  return entry->second;
}

std::pair<double, double> Extent::gap(const Extent& a, const Extent& b) {
  const auto real = [](int64_t x) { return static_cast<double>(x); };
  if (a.is_constant() || a.base_ != b.base_)
    return {real(a.low()) - real(b.high()), real(a.high()) - real(b.low())};
  const Extent difference = a - b;
  return {real(difference.low()), real(difference.high())};
}

Extent operator+(const Extent& a, const Extent& b) {
  expect_no_overflow(magnitude(a) + magnitude(b));
  if (!a.is_constant() && !b.is_constant() && a.base_ != b.base_)
    return Extent::computed(op::Binary::kAdd, a, b, a.low() + b.low(), a.high() + b.high());
  Extent sum = a.is_constant() ? b : a;
  sum.scale_ = a.scale_ + b.scale_;
  sum.offset_ = a.offset_ + b.offset_;
  return sum.is_constant() ? sum.offset_ : sum;
}

Extent operator*(const Extent& a, const Extent& b) {
  expect_no_overflow(magnitude(a) * magnitude(b));
  if (!a.is_constant() && !b.is_constant()) {
    const auto [low, high] = std::minmax(
        {a.low() * b.low(), a.low() * b.high(), a.high() * b.low(), a.high() * b.high()});
    return Extent::computed(op::Binary::kMul, a, b, low, high);
  }
  Extent scaled = a.is_constant() ? b : a;
  const int64_t factor = a.is_constant() ? a.offset_ : b.offset_;
  scaled.scale_ *= factor;
  scaled.offset_ *= factor;
  return scaled.is_constant() ? scaled.offset_ : scaled;
}

Extent product(const Extents& extents) {
  return std::accumulate(extents.begin(), extents.end(), Extent(1), std::multiplies());
}

Extent operator/(const Extent& a, int64_t divisor) {
  if (!a.is_constant() && !a.is_multiple_of(divisor))
    return Extent::computed(op::Binary::kDiv, a, divisor, a.low() / divisor, a.high() / divisor);
  Extent quotient = a;
  quotient.scale_ /= divisor;
  quotient.offset_ /= divisor;
  return quotient;
}

Extent min(const Extent& a, const Extent& b) {
  const auto [least, most] = Extent::gap(a, b);
  if (most <= 0 || least >= 0) return most <= 0 ? a : b;
  return Extent::computed(op::Binary::kMin, std::min(a, b), std::max(a, b),
                          std::min(a.low(), b.low()), std::min(a.high(), b.high()));
}

Extent max(const Extent& a, const Extent& b) {
  const auto [least, most] = Extent::gap(a, b);
  if (most <= 0 || least >= 0) return most <= 0 ? b : a;
  return Extent::computed(op::Binary::kMax, std::min(a, b), std::max(a, b),
                          std::max(a.low(), b.low()), std::max(a.high(), b.high()));
}

Extent compare(op::Binary::Kind kind, const Extent& a, const Extent& b) {
  const auto [least, most] = Extent::gap(a, b);
  if (most < 0) return int64_t{kind != op::Binary::kEqual};
  if (least > 0 || (least == 0 && kind == op::Binary::kLess)) return 0;
  if (most == 0 && (least == 0 || kind == op::Binary::kLessEqual)) return 1;
  return Extent::computed(kind, a, b, 0, 1);
}

Extent choose(const Extent& condition, const Extent& a, const Extent& b) {
  if (condition.is_constant() || a == b) return condition.low() != 0 ? a : b;
  Emitter& emitter = *condition.emitter_;
  const auto says = [&](op::Binary::Kind kind, const Extent& left, const Extent& right) {
    const auto found = emitter.computed_extents.find({kind, left, right});
    return found != emitter.computed_extents.end() && found->second == condition;
  };
  // Exporters spell min(k, n) as "k if k < n else n", and only the minimum has a tight bound.
  for (const auto kind : {op::Binary::kLess, op::Binary::kLessEqual}) {
    if (says(kind, a, b)) return min(a, b);
    if (says(kind, b, a)) return max(a, b);
  }
  const auto [low, high] = std::minmax({a.low(), a.high(), b.low(), b.high()});
  expect_no_overflow(std::max(magnitude(a), magnitude(b)));
  return {select(cast(condition.value(emitter), DType::kBool), a.value(emitter), b.value(emitter)),
          low, high};
}

}  // namespace besra::lowering
