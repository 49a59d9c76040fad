#pragma once

// Extents that depend on data, such as the number of boxes that pass a threshold.

#include "graph/graph.hpp"

namespace besra::lowering {

class Emitter;
class Operand;

/// Thrown, as no error, when a layer needs a number that is only known at run time.
struct NotConstant {};

/// A whole number, scale x base + offset, where the base is an i64 scalar of the graph that has
/// known bounds. In this form n + (300 - n) is seen to be 300, and 91 n / 91 to be n.
class Extent {
 public:
  Extent(int64_t constant = 0) : offset_(constant) {}  // NOLINT(google-explicit-constructor)
  /// One integer that lies from `low` to `high`.
  Extent(const Operand& number, int64_t low, int64_t high);

  bool is_constant() const { return scale_ == 0; }
  int64_t low() const { return offset_ + scale_ * (scale_ > 0 ? base_low_ : base_high_); }
  int64_t high() const { return offset_ + scale_ * (scale_ > 0 ? base_high_ : base_low_); }
  /// As an i64 scalar.
  Operand value(Emitter& emitter) const;
  /// Whether it is a multiple of `divisor` whatever its base is.
  bool is_multiple_of(int64_t divisor) const {
    return scale_ % divisor == 0 && offset_ % divisor == 0;
  }

  // These throw NotConstant where a bound would grow past all use.
  friend Extent operator+(const Extent& a, const Extent& b);
  friend Extent operator-(const Extent& a, const Extent& b) { return a + b * -1; }
  friend Extent operator*(const Extent& a, const Extent& b);
  /// Rounds towards zero. `divisor` is positive.
  friend Extent operator/(const Extent& a, int64_t divisor);
  friend Extent min(const Extent& a, const Extent& b);
  friend Extent max(const Extent& a, const Extent& b);
  /// 1 or 0, for kEqual, kLess or kLessEqual.
  friend Extent compare(op::Binary::Kind kind, const Extent& a, const Extent& b);
  /// `a` where `condition` is 1, and `b` where it is 0.
  friend Extent choose(const Extent& condition, const Extent& a, const Extent& b);

  auto operator<=>(const Extent&) const = default;

 private:
  /// A new base, or the one that the same question got before, so that equal extents look equal.
  static Extent computed(op::Binary::Kind kind, const Extent& a, const Extent& b, int64_t low,
                         int64_t high);
  /// The least and the most that a - b can be.
  static std::pair<double, double> gap(const Extent& a, const Extent& b);

  Emitter* emitter_ = nullptr;
  ValueId base_ = kNoValue;
  int64_t base_low_ = 0;
  int64_t base_high_ = 0;
  int64_t scale_ = 0;
  int64_t offset_ = 0;
};

using Extents = std::vector<Extent>;

Extent product(const Extents& extents);

}  // namespace besra::lowering
