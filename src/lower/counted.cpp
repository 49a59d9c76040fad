#include "lower/counted.hpp"

namespace besra::lowering {
namespace {

/// Past this, room for the most would cost more than working at the true size, layer by layer.
constexpr double kLargestCapacity = 1 << 27;

/// A counted axis has room for two at least, so that it is never taken for one that broadcasts.
int64_t capacity_for(const Extent& extent) {
  return extent.is_constant() ? extent.low() : std::max<int64_t>(extent.high(), 2);
}

Shape capacities_for(const Extents& extents) {
  Shape shape;
  double size = 1;
  for (const Extent& extent : extents) {
    shape.push_back(capacity_for(extent));
    size *= static_cast<double>(shape.back());
  }
  const bool is_counted = !std::ranges::all_of(extents, &Extent::is_constant);
  if (is_counted && size > kLargestCapacity) throw NotConstant{};
  return shape;
}

/// Whether, with these extents and others, each element that counts lies in the same place.
bool lie_alike(const Extents& a, const Extents& b) {
  // The numbers of elements before the first counted axis, between those, and after the last.
  const auto outline = [](const Extents& extents) {
    Extents runs{1};
    for (const Extent& extent : extents) {
      if (extent.is_constant()) {
        runs.back() = runs.back() * extent;
      } else {
        runs.insert(runs.end(), {extent, 1});
      }
    }
    if (runs.size() != 3 || runs[1].high() < 2) return runs;
    return Extents{runs[0], runs[1] * runs[2]};
  };
  return outline(a) == outline(b);
}

bool is_all_zeros(const Tensor& tensor) {
  return tensor &&
         std::ranges::all_of(std::span(static_cast<const char*>(tensor.data()), tensor.byte_size()),
                             [](char byte) { return byte == 0; });
}

/// All elements that count, side by side.
Operand packed(const Operand& x) {
  const Extents extents = x.extents();
  const Extents flat{product(extents)};
  const Operand all = reshape(uncounted(x), {x.size()});
  if (lie_alike(extents, flat) || !x.is_counted()) return with_extents(all, flat);
  Emitter& emitter = x.emitter();
  Operand rest = iota(emitter, x.size());
  Operand places = like(rest, 0);
  const Shape strides = dense_strides(x.shape());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Operand extent = max(extents[axis], 1).value(emitter);
    places = places + binary(op::Binary::kMod, rest, extent) * static_cast<double>(strides[axis]);
    rest = rest / extent;
  }
  return with_extents(emit(op::Gather{0}, {all, places}), flat);
}

}  // namespace

Operand uncounted(const Operand& x) { return x.is_counted() ? x.emitter().with_counts(x, {}) : x; }

Operand uncounted(const Operand& x, int axis) { return with_extent(x, axis, x.extent(axis)); }

Operand with_extents(const Operand& x, const Extents& extents) {
  const Shape shape = capacities_for(extents);
  Operand fitted = uncounted(x);
  for (int axis = 0; axis < x.rank(); ++axis)
    fitted = pad(fitted, axis, 0, shape[axis] - x.extent(axis));
  if (std::ranges::all_of(extents, &Extent::is_constant)) return fitted;
  return x.emitter().with_counts(fitted, extents);
}

Operand with_extent(const Operand& x, int axis, const Extent& extent) {
  Extents extents = x.extents();
  extents[axis] = extent;
  return with_extents(x, extents);
}

Operand within_extents(const Operand& x, const Axes& axes) {
  Emitter& emitter = x.emitter();
  const Extents extents = x.extents();
  Operand inside;
  for (const int axis : axes) {
    if (extents[axis].is_constant()) continue;
    const Operand along = along_axis(
        less(iota(emitter, x.extent(axis)), extents[axis].value(emitter)), axis, x.rank());
    inside = inside ? binary(op::Binary::kAnd, inside, along) : along;
  }
  return inside ? inside : filled(emitter, DType::kBool, Shape(x.rank(), 1), 1);
}

Operand masked(const Operand& x, const Axes& axes, double value) {
  Extents extents = x.extents();
  for (const int axis : axes) extents[axis] = x.extent(axis);
  if (extents == x.extents()) return x;
  return with_extents(select(within_extents(x, axes), uncounted(x), like(x, value)), extents);
}

Extent broadcast_extent(const Extent& a, const Extent& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_constant()) return b;
  if (a.is_constant()) return a;
  return choose(compare(op::Binary::kEqual, a, 1), b, a);
}

Operand broadcast_to(const Operand& x, const Extents& extents) {
  Emitter& emitter = x.emitter();
  const Operand aligned = with_rank(x, static_cast<int>(extents.size()));
  const Extents own = aligned.extents();
  const Shape shape = capacities_for(extents);
  Operand y = uncounted(aligned);
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (own[axis] == extents[axis] || own[axis] == 1) continue;
    if (own[axis].is_constant()) {
      y = pad(y, axis, 0, shape[axis] - y.extent(axis));
    } else {
      // The two extents are equal at run time, or this one is 1 there.
      const Operand last = (own[axis] - 1).value(emitter);
      y = emit(op::Gather{axis}, {y, binary(op::Binary::kMin, iota(emitter, shape[axis]), last)});
    }
  }
  // A constant would be folded at the whole capacity.
  if (y.constant() && !std::ranges::all_of(extents, &Extent::is_constant))
    y = emitter.operand(emitter.id_of(y));
  return with_extents(expand(y, shape), extents);
}

Operand reshape_to(const Operand& x, const Extents& extents) {
  const Shape shape = capacities_for(extents);
  if (lie_alike(x.extents(), extents) && element_count(shape) == x.size())
    return with_extents(reshape(uncounted(x), shape), extents);
  const Operand flat = uncounted(packed(x));
  if (lie_alike({product(extents)}, extents))
    return with_extents(reshape(pad(flat, 0, 0, element_count(shape) - flat.size()), shape),
                        extents);
  Emitter& emitter = x.emitter();
  const auto rank = static_cast<int>(shape.size());
  Operand places = filled(emitter, DType::kI64, Shape(rank, 1), 0);
  for (int axis = 0; axis < rank; ++axis)
    places =
        places * extents[axis].value(emitter) + along_axis(iota(emitter, shape[axis]), axis, rank);
  return with_extents(emit(op::Gather{0}, {flat, places}), extents);
}

bool holds_places(const Operand& x) {
  if (x.constant()) return false;
  const Graph& graph = x.emitter().graph();
  ValueId id = x.emitter().id_of(x);
  while (const Node* node = graph.producer(id)) {
    if (node->as<op::Compact>() != nullptr || node->as<op::Nms>() != nullptr) return true;
    if (node->as<op::TopK>() != nullptr) return id != node->output();
    const auto* unary = node->as<op::Unary>();
    const bool copies =
        is_any_of<op::Reshape, op::Transpose, op::Slice, op::Expand, op::Gather>(node->op) ||
        (unary != nullptr && unary->kind == op::Unary::kIdentity);
    // NonMaxSuppression's rows are zeros and then a place.
    const bool follows_zeros = node->as<op::Concat>() != nullptr && node->inputs.size() == 2 &&
                               is_all_zeros(graph.constant(node->inputs[0]));
    if (!copies && !follows_zeros) break;
    id = follows_zeros ? node->inputs[1] : node->inputs[0];
  }
  return false;
}

Operand before_expand(const Operand& x) {
  Emitter& emitter = x.emitter();
  if (x.constant()) return is_all_zeros(x.constant()) ? with_rank(like(x, 0), x.rank()) : x;
  const Node* node = emitter.graph().producer(emitter.id_of(x));
  while (node != nullptr && node->op == Op(op::Unary{}))
    node = emitter.graph().producer(node->inputs[0]);
  return node != nullptr && node->as<op::Expand>() != nullptr ? emitter.operand(node->inputs[0])
                                                              : x;
}

Operand true_places(const Operand& flags) {
  const Operand all = masked(cast(flags, DType::kBool), axes_between(0, flags.rank()), 0);
  if (all.size() == 0) return filled(flags.emitter(), DType::kI64, {0}, 0);
  const Operands found = flags.emitter().emit(op::Compact{}, {reshape(all, {all.size()})});
  return with_extents(found[0], {Extent(found[1], 0, product(flags.extents()).high())});
}

}  // namespace besra::lowering
