// Branches, loops and sequences. None reaches a back end: they are unrolled, or left to interpret.
#include <limits>

#include "core/limits.hpp"
#include "lower/counted.hpp"
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

bool is_true(const Operand& condition) {
  require(condition.size() == 1, "the condition is {}, not one value", condition.type());
  return to_vector<double>(constant_of(condition)).front() != 0;
}

Operand stack(Operands parts, int axis) {
  for (Operand& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

/// `a` where the condition is 1 and `b` where it is 0, though their extents differ.
Operand either(const Extent& condition, const Operand& a, const Operand& b) {
  if (a.items() != nullptr || b.items() != nullptr || a.dtype() != b.dtype() ||
      a.rank() != b.rank())
    throw NotConstant{};
  Extents extents = a.extents();
  for (int axis = 0; axis < a.rank(); ++axis)
    extents[axis] = choose(condition, extents[axis], b.extents()[axis]);
  if (a.size() == 0 || b.size() == 0) return with_extents(a.size() == 0 ? b : a, extents);
  const auto fitted = [&](const Operand& x) { return uncounted(with_extents(x, extents)); };
  const Operand takes_a = cast(condition.value(a.emitter()), DType::kBool);
  return with_extents(select(takes_a, fitted(a), fitted(b)), extents);
}

Operand branch(Context& c) {
  const Network& then_branch = c.network("then_branch");
  const Network& else_branch = c.network("else_branch");
  if (c[0].constant() || c[0].size() != 1)
    return c.set_outputs(c.call(is_true(c[0]) ? then_branch : else_branch, {}));
  // The data decides, so the graph has both branches.
  const Operand flag = cast(c[0], DType::kBool);
  const Extent condition = flag.elements().empty() ? Extent(flag, 0, 1) : flag.elements().front();
  Operands results;
  Operands others;
  try {
    results = c.call(then_branch, {});
    others = c.call(else_branch, {});
  } catch (const Error&) {
    throw NotConstant{};  // It may be a branch that is never taken.
  }
  require(results.size() == others.size(), "its branches give {} and {} values", results.size(),
          others.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = either(condition, results[i], others[i]);
  return c.set_outputs(results);
}

/// What a loop that never ran has collected for `output` of its body.
Operand no_rounds(Context& c, const TensorInfo& output) {
  Shape shape{0};
  for (const int64_t extent : output.shape) shape.push_back(std::max<int64_t>(extent, 0));
  return filled(c.emitter(), output.dtype, shape, 0);
}

Operand loop(Context& c) {
  const Network& body = c.network("body");
  require(c.has(0) || c.has(1), "the loop has neither a count nor a condition, so it never ends");
  const int64_t rounds = c.has(0) ? c.constant_int(0) : std::numeric_limits<int64_t>::max();
  require(c.has(1) || rounds <= limits::kUnrolledReads, ErrorCode::kLimitExceeded,
          "{} rounds are past the limit of {}", rounds, limits::kUnrolledReads);
  // The condition, then the values that one round hands to the next.
  Operands state = c.inputs(2);
  state.insert(state.begin(), c.has(1) ? c[1] : c.make(make_scalar(true)));
  const std::size_t carried = state.size();
  require(body.outputs.size() >= carried, "the body has too few outputs");

  std::vector<Operands> collected(body.outputs.size() - carried);
  for (int64_t round = 0; round < rounds && (!c.has(1) || is_true(state.front())); ++round) {
    state.insert(state.begin(), c.make(make_scalar(round)));
    state = c.call(body, state);
    for (std::size_t i = 0; i < collected.size(); ++i) collected[i].push_back(state[carried + i]);
    state.resize(carried);
  }
  state.erase(state.begin());
  for (std::size_t i = 0; i < collected.size(); ++i) {
    state.push_back(collected[i].empty() ? no_rounds(c, body.outputs[carried + i])
                                         : stack(collected[i], 0));
  }
  return c.set_outputs(state);
}

const Operands& sequence_input(Context& c) {
  require(c[0].items() != nullptr, "input 0 is a tensor, not a sequence");
  return *c[0].items();
}

Operand make_sequence(Context& c, Operands items) {
  require(std::ranges::none_of(items, &Operand::items), "a sequence cannot hold a sequence");
  return c.emitter().sequence(std::move(items));
}

/// The position that input `index` gives, or else `last`, which is also the highest allowed.
int64_t position(Context& c, int index, int64_t last) {
  const int64_t count = std::ssize(sequence_input(c));
  const int64_t given = c.has(index) ? c.constant_int(index) : last;
  require(-count <= given && given <= last, "position {} is outside a sequence of {}", given,
          count);
  return given < 0 ? given + count : given;
}

Operand sequence_at(Context& c) {
  const Operands& items = sequence_input(c);
  return items[position(c, 1, std::ssize(items) - 1)];
}

Operand sequence_insert(Context& c) {
  Operands items = sequence_input(c);
  items.insert(items.begin() + position(c, 2, std::ssize(items)), c[1]);
  return make_sequence(c, std::move(items));
}

Operand sequence_erase(Context& c) {
  Operands items = sequence_input(c);
  items.erase(items.begin() + position(c, 1, std::ssize(items) - 1));
  return make_sequence(c, std::move(items));
}

Operand sequence_empty(Context& c) {
  c.ignore({"dtype"});
  return make_sequence(c, {});
}

Operand concat_sequence(Context& c) {
  const Operands& items = sequence_input(c);
  require(!items.empty(), "the sequence is empty");
  const int rank = items.front().rank();
  return c.flag("new_axis") ? stack(items, c.axis(rank + 1)) : concat(items, c.axis(rank));
}

Operand split_to_sequence(Context& c) {
  const Operand& x = c[0];
  const int axis = c.axis(x.rank(), 0);
  const int64_t extent = x.extent(axis);
  const bool keep_axis = c.flag("keepdims", true) || c.has(1);
  const bool listed = c.has(1) && c[1].rank() > 0;
  const Ints sizes = c.has(1) ? c.constant_ints(1) : Ints{1};
  Operands items;
  int64_t start = 0;
  while (listed ? items.size() < sizes.size() : start < extent) {
    require(std::ssize(items) < limits::kNodes, ErrorCode::kLimitExceeded,
            "the sequence is past the limit of {} tensors", limits::kNodes);
    const int64_t size = listed ? sizes[items.size()] : std::min(sizes.front(), extent - start);
    const Operand part = slice(x, axis, start, bounded(size, "a part's size", listed ? 0 : 1));
    items.push_back(keep_axis ? part : squeeze(part, {axis}));
    start += size;
  }
  require(start == extent, "the parts cover {} of axis {} of {}", start, axis, x.type());
  return make_sequence(c, std::move(items));
}

}  // namespace

OperatorTable control_operators() {
  return {
      {"ConcatFromSequence", concat_sequence},
      {"If", branch},
      {"Loop", loop},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", [](Context& c) { return make_sequence(c, c.inputs()); }},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength",
       [](Context& c) { return c.make(make_scalar<int64_t>(std::ssize(sequence_input(c)))); }},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace besra::lowering
