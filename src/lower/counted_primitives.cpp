// Each primitive on counted tensors: how its result is counted, and what is masked on the way.
#include "lower/counted.hpp"

namespace besra::lowering {
namespace {

using In = const Operands&;

constexpr double kBeyondAll = std::numeric_limits<double>::infinity();

/// Emits `op` on whole capacities, and gives its results these extents.
Operands emit_with(const Op& op, Operands inputs, const Extents& extents) {
  for (Operand& input : inputs) input = uncounted(input);
  Operands results = inputs[0].emitter().emit(op, inputs);
  for (Operand& result : results) result = with_extents(result, extents);
  return results;
}

/// Gives the inputs equal extents along their first `axes` axes, but leaves those of 1.
Extents align(Operands& inputs, int axes) {
  Extents joint(axes, 1);
  for (const Operand& input : inputs) {
    require(input.rank() == inputs[0].rank(), "{} and {} differ in rank", inputs[0].type(),
            input.type());
    std::ranges::transform(joint, input.extents(), joint.begin(), broadcast_extent);
  }
  for (Operand& input : inputs) {
    Extents extents = input.extents();
    for (int axis = 0; axis < axes; ++axis) {
      if (!extents[axis].is_constant()) extents[axis] = joint[axis];
    }
    input = broadcast_to(input, extents);
  }
  return joint;
}

template <class T>
Operands count_through(const T&, In) {
  throw NotConstant{};
}

template <class T, class... Ops>
concept OneOf = (std::is_same_v<T, Ops> || ...);

template <OneOf<op::Unary, op::Binary, op::Select, op::Cast, op::Quantize, op::Dequantize> T>
Operands count_through(const T& op, In in) {
  Operands inputs = in;
  const Extents extents = align(inputs, in[0].rank());
  return emit_with(op, inputs, extents);
}

/// Whether the back end knows the count already, from a layer before on the same rows.
bool follows_counted(const Operand& x) {
  const Graph& graph = x.emitter().graph();
  for (ValueId id = x.emitter().id_of(x);;) {
    const Node* node = graph.producer(id);
    if (node == nullptr || graph.type(id).rank() == 0 || graph.shape(id)[0] != x.extent(0))
      return false;
    if (is_any_of<op::Counted, op::Conv, op::MatMul>(node->op)) return true;
    if (!is_any_of<op::Unary, op::Binary, op::Transpose, op::Reshape, op::Pool>(node->op))
      return false;
    id = node->inputs[0];
  }
}

/// For an operator that takes each row along axis 0 of its first input by itself.
Operands row_by_row(const Op& op, In in, bool is_heavy) {
  const Extent rows = in[0].extents()[0];
  Operands inputs = in;
  inputs[0] = uncounted(in[0], 0);
  if (std::ranges::any_of(inputs, &Operand::is_counted)) throw NotConstant{};
  Emitter& emitter = in[0].emitter();
  if (is_heavy && !follows_counted(inputs[0]))
    inputs[0] = emit(op::Counted{}, {inputs[0], rows.value(emitter)});
  return {with_extent(emit(op, inputs), 0, rows)};
}

template <OneOf<op::Conv, op::Pool, op::Upsample> T>
Operands count_through(const T& op, In in) {
  return row_by_row(op, in, std::is_same_v<T, op::Conv>);
}

Operands count_through(const op::LayerNorm& op, In in) {
  if (in[0].rank() < 2) throw NotConstant{};
  return row_by_row(op, in, false);
}

Operands count_through(const op::Resample& op, In in) {
  if (op.axis == 0) throw NotConstant{};
  return row_by_row(op, in, false);
}

Operands count_through(const op::GridSample& op, In in) {
  const Extent rows = in[1].extents()[0];
  return row_by_row(op, {with_extent(in[0], 0, rows), uncounted(in[1], 0)}, false);
}

Operands count_through(const op::MatMul& op, In in) {
  const int last = in[0].rank() - 1;
  if (!in[1].is_counted() && !uncounted(in[0], 0).is_counted() &&
      (last == 1 || in[1].extent(0) == 1))
    return row_by_row(op, in, true);
  const Extent depth = in[0].extents()[last];
  Operands inputs{masked(in[0], {last}, 0),
                  masked(with_extent(in[1], last - 1, depth), {last - 1}, 0)};
  Extents extents = align(inputs, last - 1);
  extents.insert(extents.end(), {in[0].extents()[last - 1], in[1].extents()[last]});
  return emit_with(op, inputs, extents);
}

Operands count_through(const op::Softmax& op, In in) {
  return emit_with(op, {masked(in[0], {op.axis}, -kBeyondAll)}, in[0].extents());
}

Operands count_through(const op::CumSum& op, In in) { return emit_with(op, in, in[0].extents()); }

Operands count_through(const op::Reduce& op, In in) {
  const Operand& x = in[0];
  Extents extents = x.extents();
  Extent number = 1;
  for (const int axis : op.axes) number = number * std::exchange(extents[axis], 1);
  if (op.kind == op::Reduce::kMean && !number.is_constant())
    return {reduce(op::Reduce::kSum, x, op.axes) / cast(number.value(x.emitter()), x.dtype())};
  const double lowest = x.dtype() == DType::kBool ? 0 : -kBeyondAll;
  const std::array neutral{0.0, 0.0, lowest, kBeyondAll, 1.0};
  return emit_with(op, {masked(x, op.axes, neutral[op.kind])}, extents);
}

Operands count_through(const op::TopK& op, In in) {
  Extents extents = in[0].extents();
  extents[op.axis] = op.k;
  return emit_with(op, {masked(in[0], {op.axis}, op.largest ? -kBeyondAll : kBeyondAll)}, extents);
}

/// The shape has the capacities. A counted axis goes to the one that has as much before it.
Operands count_through(const op::Reshape& op, In in) {
  const Operand& x = in[0];
  const Extents from = x.extents();
  const auto counted = std::ranges::count(from, false, &Extent::is_constant);
  Extents to(op.shape.begin(), op.shape.end());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (from[axis].is_constant()) continue;
    const int64_t before = extent_between(x.shape(), 0, axis);
    int target = 0;
    while (target < std::ssize(to) && extent_between(op.shape, 0, target + 1) <= before) ++target;
    if (target == std::ssize(to) || extent_between(op.shape, 0, target) != before)
      throw NotConstant{};
    const Extent scaled = from[axis] * op.shape[target];
    if (!scaled.is_multiple_of(x.extent(axis)) ||
        (counted > 1 && op.shape[target] != x.extent(axis)))
      throw NotConstant{};
    to[target] = scaled / x.extent(axis);
  }
  return emit_with(op, in, to);
}

Operands count_through(const op::Transpose& op, In in) {
  Extents extents;
  for (const int axis : op.order) extents.push_back(in[0].extents().at(axis));
  return emit_with(op, in, extents);
}

/// For an operator that gives this shape, and must leave the counted axes as they are.
Operands along_other_axes(const Op& op, In in) {
  const Operand y = emit(op, {uncounted(in[0])});
  Extents extents = in[0].extents();
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (extents[axis].is_constant()) {
      extents[axis] = y.extent(axis);
    } else if (y.extent(axis) != in[0].extent(axis)) {
      throw NotConstant{};
    }
  }
  return {with_extents(y, extents)};
}

Operands count_through(const op::Slice& op, In in) {
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (!in[0].extents()[axis].is_constant() && op.step[axis] != 1) throw NotConstant{};
  }
  return along_other_axes(op, in);
}

template <OneOf<op::Expand, op::Pad> T>
Operands count_through(const T& op, In in) {
  return along_other_axes(op, in);
}

Operands count_through(const op::Concat& op, In in) {
  // Along the other axes all parts are alike, so the tightest bound holds for each.
  Extents extents = in[0].extents();
  for (const Operand& part : in) {
    require(part.rank() == in[0].rank(), "cannot join {} and {}", in[0].type(), part.type());
    std::ranges::transform(extents, part.extents(), extents.begin(), [](auto a, auto b) {
      return b.is_constant() || (!a.is_constant() && b.high() < a.high()) ? b : a;
    });
  }
  Operands parts;
  Operands inside;
  Extent total = 0;
  bool has_gaps = false;
  for (const Operand& part : in) {
    const Extent own = extents[op.axis] = part.extents()[op.axis];
    has_gaps = !total.is_constant();
    total = total + own;
    parts.push_back(uncounted(with_extents(part, extents)));
    inside.push_back(less(iota(part.emitter(), part.extent(op.axis)), own.value(part.emitter())));
  }
  Operand joined = emit(op, parts);
  if (has_gaps)
    joined = emit(op::Gather{op.axis}, {joined, uncounted(true_places(concat(inside, 0)))});
  extents[op.axis] = total;
  return {with_extents(joined, extents)};
}

/// Negative indices into a counted axis have been resolved.
Operands count_through(const op::Gather& op, In in) {
  Extents extents = in[0].extents();
  const Extents inner = in[1].extents();
  extents.insert(extents.erase(extents.begin() + op.axis), inner.begin(), inner.end());
  return emit_with(op, in, extents);
}

Operands count_through(const op::GatherElements& op, In in) {
  Operand x = uncounted(in[0]);
  for (int axis = 0; axis < std::min(x.rank(), in[1].rank()); ++axis) {
    if (axis != op.axis)
      x = pad(x, axis, 0, std::max<int64_t>(in[1].extent(axis) - x.extent(axis), 0));
  }
  return emit_with(op, {x, in[1]}, in[1].extents());
}

}  // namespace

Operands emit_counted(const Op& op, const Operands& inputs) {
  return std::visit([&](const auto& held) { return count_through(held, inputs); }, op);
}

}  // namespace besra::lowering
