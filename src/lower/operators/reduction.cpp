// Operators that sum, rank or otherwise combine the elements along axes.
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

using enum op::Reduce::Kind;

/// Reduces `axes`, keeping them with an extent of 1.
using Reducer = Operand (*)(const Operand& x, const Axes& axes);

template <op::Reduce::Kind kKind>
Operand plain(const Operand& x, const Axes& axes) {
  return reduce(kKind, x, axes);
}

Operand sum_of_magnitudes(const Operand& x, const Axes& axes) {
  return reduce(kSum, unary(op::Unary::kAbs, x), axes);
}

Operand sum_of_squares(const Operand& x, const Axes& axes) { return reduce(kSum, x * x, axes); }

Operand euclidean_norm(const Operand& x, const Axes& axes) {
  return cast(unary(op::Unary::kSqrt, sum_of_squares(cast(x, DType::kF32), axes)), x.dtype());
}

Operand log_sum(const Operand& x, const Axes& axes) {
  return cast(unary(op::Unary::kLog, reduce(kSum, cast(x, DType::kF32), axes)), x.dtype());
}

Operand log_sum_exp(const Operand& x, const Axes& axes) {
  const Operand real = cast(x, DType::kF32);
  // The largest element is taken out so that nothing overflows; an infinite one would give NaN.
  const Operand peak = unary(op::Unary::kClip, reduce(kMax, real, axes), -3e38F, 3e38F);
  return cast(log_sum(unary(op::Unary::kExp, real - peak), axes) + peak, x.dtype());
}

Operand reduce_axes(Context& c, Reducer reducer) {
  const bool keep = c.flag("keepdims", true);
  const bool none_means_all = !c.flag("noop_with_empty_axes");
  Axes axes = normalize_axes(c.list(1, "axes").value_or(Ints{}), c[0].rank());
  if (axes.empty() && none_means_all) axes = axes_between(0, c[0].rank());
  std::ranges::sort(axes);
  const Operand result = reducer(c[0], axes);
  return keep ? result : squeeze(result, axes);
}

template <Reducer kReducer>
Operand reducing(Context& c) {
  return reduce_axes(c, kReducer);
}

Operand index_of_extreme(Context& c, bool largest) {
  const int axis = c.axis(c[0].rank(), 0);
  const bool last = c.flag("select_last_index");
  Operand index = c.emitter().emit(op::TopK{axis, 1, largest}, {last ? flip(c[0], axis) : c[0]})[1];
  if (last) index = like(index, c[0].extent(axis) - 1) - index;
  return c.flag("keepdims", true) ? index : squeeze(index, {axis});
}

Operand top_k(Context& c) {
  c.ignore({"sorted"});  // Unsorted means in any order.
  const op::TopK top{c.axis(c[0].rank(), -1), c.has(1) ? c.constant_int(1) : c.integer("k"),
                     c.flag("largest", true)};
  return c.set_outputs(c.emitter().emit(top, {c[0]}));
}

Operand cumulative_sum(Context& c) {
  const int axis = normalize_axis(c.constant_int(1), c[0].rank());
  const bool reverse = c.flag("reverse");
  Operand x = reverse ? flip(c[0], axis) : c[0];
  if (c.flag("exclusive") && x.size() > 0) x = pad(x, axis, 1, -1);
  x = emit(op::CumSum{axis}, {x});
  return reverse ? flip(x, axis) : x;
}

/// Runs `along` on the axis that the layer names. Before opset 13, that axis and all those after it
/// counted as one.
Operand over_rows(Context& c, const Operand& x, int64_t opset,
                  Operand (*along)(const Operand&, int)) {
  const int axis = c.axis(x.rank(), opset < 13 && x.rank() > 1 ? 1 : -1);
  if (opset >= 13 || extent_between(x.shape(), axis + 1, x.rank()) == 1) return along(x, axis);
  return reshape(along(flatten(x, axis), 1), x.shape());
}

Operand log_softmax(const Operand& x, int axis) {
  const Operand shifted = x - reduce(kMax, x, {axis});
  return shifted - log_sum(unary(op::Unary::kExp, shifted), {axis});
}

Operand hardmax(const Operand& x, int axis) {
  const Operand best = x.emitter().emit(op::TopK{axis, 1, true}, {x})[1];
  const Operand places = along_axis(iota(x.emitter(), x.extent(axis)), axis, x.rank());
  return cast(equal(best, places), x.dtype());
}

}  // namespace

Operand softmax(Context& c, const Operand& x, int64_t opset) {
  return over_rows(c, x, opset,
                   [](const Operand& rows, int axis) { return emit(op::Softmax{axis}, {rows}); });
}

OperatorTable reduction_operators() {
  return {
      {"ArgMax", [](Context& c) { return index_of_extreme(c, true); }},
      {"ArgMin", [](Context& c) { return index_of_extreme(c, false); }},
      {"CumSum", cumulative_sum},
      {"Hardmax", [](Context& c) { return over_rows(c, c[0], c.opset(), hardmax); }},
      {"LogSoftmax", [](Context& c) { return over_rows(c, c[0], c.opset(), log_softmax); }},
      {"ReduceL1", reducing<sum_of_magnitudes>},
      {"ReduceL2", reducing<euclidean_norm>},
      {"ReduceLogSum", reducing<log_sum>},
      {"ReduceLogSumExp", reducing<log_sum_exp>},
      {"ReduceMax", reducing<plain<kMax>>},
      {"ReduceMean", reducing<plain<kMean>>},
      {"ReduceMin", reducing<plain<kMin>>},
      {"ReduceProd", reducing<plain<kProduct>>},
      {"ReduceSum", reducing<plain<kSum>>},
      {"ReduceSumSquare", reducing<sum_of_squares>},
      {"Softmax", [](Context& c) { return softmax(c, c[0], c.opset()); }},
      {"TopK", top_k},
  };
}

}  // namespace besra::lowering
