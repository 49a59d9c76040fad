#pragma once

#include "network/writer.hpp"

namespace besra {

/// A value, mostly f32, of a network that is being written, so that formulas read as formulas.
struct Term {
  Writer* writer = nullptr;
  std::string name;

  explicit operator bool() const { return writer != nullptr; }
  /// Another value of the same network.
  Term with(std::string other) const { return {writer, std::move(other)}; }
  Term apply(std::string type, Names others = {}, Attributes attributes = {}) const {
    others.insert(others.begin(), name);
    return with(writer->add(std::move(type), std::move(others), std::move(attributes)));
  }
  Term constant(const std::vector<float>& values) const { return with(writer->floats(values)); }
  Term reshape(const Ints& shape) const { return with(writer->reshape(name, shape)); }
  /// Some of the last axis.
  Term columns(int64_t first, int64_t end) const {
    return with(writer->slice(name, -1, first, end));
  }
  Term sum(int64_t axis) const { return apply("ReduceSum", {writer->ints({axis})}); }
  Term largest(int64_t axis) const { return apply("ReduceMax", {}, {{"axes", Ints{axis}}}); }
  Term smallest(int64_t axis) const { return apply("ReduceMin", {}, {{"axes", Ints{axis}}}); }
  Term as(DType dtype) const { return with(writer->cast(name, dtype)); }
  Term at_least(const Term& bound) const { return apply("Max", {bound.name}); }
  Term at_most(const Term& bound) const { return apply("Min", {bound.name}); }
  /// These two give bools.
  Term above(const Term& bound) const { return apply("Greater", {bound.name}); }
  Term above(float bound) const { return apply("Greater", {writer->scalar(bound)}); }
  /// Zeros in this one's shape.
  Term zeros() const { return apply("Shape").apply("ConstantOfShape"); }
  /// The `count` largest along `axis` and their places, largest first, and of equals the first.
  std::pair<Term, Term> best(const std::string& count, int64_t axis = 0) const {
    const Names both = writer->add_many("TopK", {name, count}, 2, {{"axis", axis}});
    return {with(both[0]), with(both[1])};
  }
  /// With `values` put at `places` along `axis`.
  Term scattered(const Term& places, const Term& values, int64_t axis = 0) const {
    return apply("ScatterElements", {places.name, values.name}, {{"axis", axis}});
  }
  /// 0 where the bool `condition` does not hold.
  Term only_where(const Term& condition) const {
    return condition.apply("Where", {name, writer->scalar(0)});
  }
};

inline Term operator+(const Term& a, const Term& b) { return a.apply("Add", {b.name}); }
inline Term operator-(const Term& a, const Term& b) { return a.apply("Sub", {b.name}); }
inline Term operator*(const Term& a, const Term& b) { return a.apply("Mul", {b.name}); }
inline Term operator/(const Term& a, const Term& b) { return a.apply("Div", {b.name}); }
inline Term operator+(const Term& a, float b) { return a.with(a.writer->affine(a.name, 1, b)); }
inline Term operator*(const Term& a, float b) { return a.with(a.writer->affine(a.name, b)); }

inline Term join(const std::vector<Term>& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  Names names;
  for (const Term& part : parts) names.push_back(part.name);
  return parts[0].with(parts[0].writer->concat(names, axis));
}

}  // namespace besra
