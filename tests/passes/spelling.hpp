#pragma once

#include <limits>
#include <map>
#include <random>

#include "passes/axis_order.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra::test {

/// Builds a graph with random choices, and counts what optimize() leaves of it.
class Spelling {
 public:
  using enum op::Binary::Kind;

  explicit Spelling(unsigned seed) : random_(seed) {}

  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }
  Shape shape(ValueId id) const { return graph_.shape(id); }
  ValueId add(const Op& op, std::vector<ValueId> inputs) {
    return graph_.add(op, std::move(inputs));
  }
  ValueId input(Shape shape) { return graph_.add_input("x", {DType::kF32, std::move(shape)}); }
  ValueId constant(Tensor tensor) { return graph_.add_constant(std::move(tensor)); }
  ValueId weights(Shape shape) { return constant(random_tensor(std::move(shape), random_())); }
  ValueId number(ValueId beside, float value) {
    return constant(make_tensor<float>(Shape(shape(beside).size(), 1), {value}));
  }
  ValueId combine(op::Binary::Kind kind, ValueId a, ValueId b) {
    return add(op::Binary{kind}, {a, b});
  }
  ValueId scaled(ValueId x, float factor) { return combine(kMul, x, number(x, factor)); }
  ValueId reshape(ValueId x, Shape to) { return add(op::Reshape{std::move(to)}, {x}); }
  ValueId transpose(ValueId x, AxisOrder order) {
    return add(op::Transpose{std::move(order)}, {x});
  }
  ValueId swap_last(ValueId x) {
    AxisOrder order = identity_order(static_cast<int>(shape(x).size()));
    std::swap(order.back(), order.end()[-2]);
    return transpose(x, order);
  }
  ValueId slice(ValueId x, int axis, int64_t start, int64_t count) {
    op::Slice part{Shape(shape(x).size(), 0), Shape(shape(x).size(), 1), shape(x)};
    part.start[axis] = start;
    part.shape[axis] = count;
    return add(part, {x});
  }
  ValueId roll(ValueId x, int axis, int64_t by) {
    if (by == 0) return x;
    return add(op::Concat{axis}, {slice(x, axis, by, shape(x)[axis] - by), slice(x, axis, 0, by)});
  }
  ValueId linear(ValueId x, int64_t width) {
    Shape row(shape(x).size(), 1);
    row.back() = width;
    Shape matrix = row;
    matrix.end()[-2] = shape(x).back();
    return combine(kAdd, add(op::MatMul{}, {x, scaled(weights(matrix), 0.4F)}), weights(row));
  }
  ValueId layer_norm(ValueId x) {
    return add(op::LayerNorm{}, {x, weights({shape(x).back()}), weights({shape(x).back()})});
  }

  /// Queries, keys and values [B,H,N,D] from rows [B,N,C]: apart, packed by kind or by head.
  std::vector<ValueId> project(ValueId x, int64_t heads, int64_t depth) {
    const Shape rows = shape(x);
    const int packing = static_cast<int>(pick(3));
    Shape packed_shape{rows[0], rows[1], heads, depth};
    packed_shape.insert(packed_shape.begin() + 1 + packing, 3);
    const ValueId packed = reshape(linear(x, 3 * heads * depth), packed_shape);
    std::vector<ValueId> parts;
    for (int i = 0; i < 3; ++i) {
      const ValueId part =
          packing == 0 ? linear(x, heads * depth) : slice(packed, 1 + packing, i, 1);
      parts.push_back(transpose(reshape(part, {rows[0], rows[1], heads, depth}), {0, 2, 1, 3}));
    }
    return parts;
  }

  /// One random scale, bias or mask on scores whose axis of keys is `keys`.
  ValueId adjust(ValueId scores, int keys) {
    Shape narrow = shape(scores);
    for (int64_t& extent : narrow) extent = pick(2) == 0 ? 1 : extent;
    const ValueId other = pick(2) == 0 ? weights(narrow) : input(narrow);
    switch (pick(6)) {
      case 0:
        return combine(kDiv, scores, number(scores, 1.5F));
      case 1:
        return combine(kAdd, other, scores);
      case 2:
        return combine(kSub, scores, other);
      case 3:
        narrow[keys] = 1;
        return combine(kMul, scores, constant(random_tensor(narrow, random_(), 0.5F, 1)));
      case 4:
        return combine(kAdd, scores, add(op::Expand{shape(scores)}, {other}));
      default:
        return combine(kAdd, scores, constant(Tensor(DType::kF32, narrow)));
    }
  }

  /// Masks about half of the scores, and so some whole rows.
  ValueId mask(ValueId scores, float fill) {
    Shape narrow = shape(scores);
    for (int64_t& extent : narrow) extent = pick(3) == 0 ? 1 : extent;
    const ValueId source = pick(2) == 0 ? weights(narrow) : input(narrow);
    const ValueId flags = combine(kLess, source, number(source, 0));
    return pick(2) == 0 ? add(op::Select{}, {flags, scores, number(scores, fill)})
                        : add(op::Select{}, {flags, number(scores, fill), scores});
  }

  ValueId softmax(ValueId x, int axis) {
    if (pick(4) != 0) return add(op::Softmax{axis}, {x});
    const ValueId powers = add(op::Unary{op::Unary::kExp},
                               {combine(kSub, x, add(op::Reduce{op::Reduce::kMax, {axis}}, {x}))});
    return combine(kDiv, powers, add(op::Reduce{op::Reduce::kSum, {axis}}, {powers}));
  }

  /// From [B,H,N,D] to rows [B,N,H D].
  ValueId attend(std::vector<ValueId> parts) {
    const Shape heads = shape(parts[0]);
    const bool is_flat = pick(2) == 0;
    for (ValueId& part : parts) {
      if (is_flat) part = reshape(part, {heads[0] * heads[1], shape(part)[2], heads[3]});
      if (pick(2) == 0 && &part != &parts[2]) part = scaled(part, 0.7F);
    }
    const int last = is_flat ? 2 : 3;
    int keys = last - static_cast<int>(pick(2));
    ValueId scores = keys == last ? add(op::MatMul{}, {parts[0], swap_last(parts[1])})
                                  : add(op::MatMul{}, {parts[1], swap_last(parts[0])});
    const auto maybe_swap = [&] {
      if (pick(3) != 0) return;
      scores = swap_last(scores);
      keys = 2 * last - 1 - keys;
    };
    for (int64_t i = pick(4); i > 0; --i) {
      scores = adjust(scores, keys);
      maybe_swap();
    }
    const int64_t masking = pick(4);
    if (masking == 0) scores = mask(scores, std::numeric_limits<float>::lowest());
    if (masking == 1) scores = mask(scores, -std::numeric_limits<float>::infinity());
    scores = softmax(scores, keys);
    if (masking == 1) {
      scores = add(op::Select{}, {combine(kEqual, scores, scores), scores, number(scores, 0)});
    }
    maybe_swap();
    const ValueId result = keys == last
                               ? add(op::MatMul{}, {scores, parts[2]})
                               : swap_last(add(op::MatMul{}, {swap_last(parts[2]), scores}));
    return reshape(transpose(reshape(result, heads), {0, 2, 1, 3}),
                   {heads[0], heads[2], heads[1] * heads[3]});
  }

  /// Optimises, checks that the results stay the same, and counts the operators by name.
  std::map<std::string_view, int> optimized(std::vector<ValueId> outputs) {
    graph_.set_outputs(std::move(outputs));
    result_ = optimize(graph_);
    std::vector<Tensor> inputs;
    for (const ValueId id : graph_.inputs()) inputs.push_back(random_tensor(shape(id), random_()));
    const std::vector<Tensor> expected = reference::run(graph_, inputs);
    const std::vector<Tensor> actual = reference::run(result_, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(all_close(actual[i], expected[i], 1e-4, 1e-4)) << text();
    }
    std::map<std::string_view, int> counts;
    for (const Node& node : result_.nodes()) ++counts[name_of(node.op)];
    return counts;
  }

  const Graph& result() const { return result_; }
  std::string text() const { return to_string(graph_) + to_string(result_); }

  /// The operators that cost anything: all but reshapes and ranges of columns.
  std::vector<std::string_view> work() const {
    std::vector<std::string_view> names;
    for (const Node& node : result_.nodes()) {
      const Shape& from = result_.shape(node.inputs[0]);
      const Shape& to = result_.shape(node.output());
      const bool is_view =
          node.as<op::Slice>() != nullptr && std::equal(to.begin(), to.end() - 1, from.begin());
      if (!is_view && node.as<op::Reshape>() == nullptr) names.push_back(name_of(node.op));
    }
    return names;
  }

 private:
  std::mt19937 random_;
  Graph graph_;
  Graph result_;
};

}  // namespace besra::test
