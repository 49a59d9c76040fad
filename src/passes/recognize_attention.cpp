// Attention gets its operands through explicit transposes, which put the heads side by side in a
// row. The heads are counted so that these undo the source's own, and join_moves() drops both.
#include <cmath>
#include <map>
#include <set>

#include "graph/rewrite.hpp"
#include "passes/attention_match.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

using Step = AttentionMatch::Step;
using Matrices = AttentionMatch::Matrices;

/// x, where the value is x - max(x) along `axis`; otherwise the value itself.
ValueId before_centring(const Graph& graph, ValueId id, int axis) {
  const Node* shift = graph.producer(id);
  if (shift == nullptr || shift->op != Op(op::Binary{op::Binary::kSub})) return id;
  const Node* largest = graph.producer(shift->inputs[1]);
  const bool fits = largest != nullptr && largest->op == Op(op::Reduce{op::Reduce::kMax, {axis}}) &&
                    largest->inputs[0] == shift->inputs[0];
  return fits ? shift->inputs[0] : id;
}

/// Recognises exp(x) / sum(exp(x)), and drops a subtraction of the maximum before any softmax.
ValueId recognize_softmax(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.source();
  const auto softmax_of = [&](ValueId x, int axis) {
    return rewriter.target().add(op::Softmax{axis}, {rewriter(before_centring(graph, x, axis))},
                                 node.name);
  };
  if (const auto* softmax = node.as<op::Softmax>())
    return softmax_of(node.inputs[0], softmax->axis);
  if (node.op != Op(op::Binary{op::Binary::kDiv})) return kNoValue;
  const Node* power = graph.producer(node.inputs[0]);
  const Node* total = graph.produced_by<op::Reduce>(node.inputs[1]);
  if (power == nullptr || power->op != Op(op::Unary{op::Unary::kExp}) || total == nullptr ||
      total->inputs[0] != node.inputs[0]) {
    return kNoValue;
  }
  const op::Reduce& sum = *total->as<op::Reduce>();
  if (sum.kind != op::Reduce::kSum || sum.axes.size() != 1) return kNoValue;
  return softmax_of(power->inputs[0], sum.axes[0]);
}

/// Writes one op::Attention. Scores and what acts on them are [image, window, head, query, key].
class AttentionWriter {
 public:
  AttentionWriter(Rewriter& rewriter, const Node& product, const AttentionMatch& found,
                  const std::vector<StridedView>& layouts)
      : source_(rewriter.source()),
        rewriter_(rewriter),
        write_{rewriter.target(), product.name},
        product_(product),
        found_(found),
        layouts_(layouts) {}

  ValueId write() {
    if (!choose_axes()) return kNoValue;
    queries_ = by_head(found_.queries, found_.batch);
    for (const Step& step : found_.steps) apply(step);
    if (!std::isnormal(scale_)) return kNoValue;
    if (scale_ < 0) queries_ = write_.add(op::Unary{op::Unary::kNeg}, {queries_});

    const Shape& result = source_.shape(product_.output());
    std::vector<ValueId> inputs{
        side_by_side(queries_), side_by_side(by_head(found_.keys, found_.batch)),
        side_by_side(by_head(found_.values, {result.begin(), result.end() - 2}))};
    if (const ValueId bias = smallest_bias(); bias != kNoValue) inputs.push_back(bias);
    const op::Attention attention{.heads = static_cast<int>(scores_[2]),
                                  .scale = std::abs(scale_),
                                  .windows = static_cast<int>(scores_[1])};
    const ValueId rows = write_.add(attention, inputs);

    const bool transposed = found_.values.transposed;
    const Shape heads{scores_[0] * scores_[1], scores_[3], scores_[2],
                      result.end()[transposed ? -2 : -1]};
    const AxisOrder order = transposed ? AxisOrder{0, 2, 3, 1} : AxisOrder{0, 2, 1, 3};
    return write_.reshape(write_.transpose(rows, heads, order), result);
  }

 private:
  int64_t heads_of(const Matrices& matrices) const {
    const Shape& shape = source_.shape(matrices.id);
    const int64_t rows = shape.end()[matrices.transposed ? -1 : -2];
    const int64_t columns = shape.end()[matrices.transposed ? -2 : -1];
    const int64_t count = element_count(found_.batch);
    if (element_count(shape) != count * rows * columns) return 1;
    return count_heads(source_, layouts_[matrices.id], count, rows, columns, matrices.transposed);
  }

  /// The size of the bias for scores of this shape, if each operand can be cut along its axes.
  std::optional<int64_t> bias_size(const Shape& scores) const {
    Shape bias(scores.size(), 1);
    for (const Step& step : found_.steps) {
      if (step.kind == Step::kScale) continue;
      const auto axes = split_by_axes(step.operand.modes, scores);
      if (!axes || !plan_operand(step.operand, *axes)) return std::nullopt;
      for (std::size_t axis = 0; axis < scores.size(); ++axis) {
        if (varies((*axes)[axis])) bias[axis] = scores[axis];
      }
    }
    return element_count(bias);
  }

  /// The matrices that are not heads are images, unless windows make the bias smaller.
  bool choose_axes() {
    const int64_t most =
        std::max({heads_of(found_.values), heads_of(found_.keys), heads_of(found_.queries)});
    for (const int64_t heads : {most, int64_t{1}}) {
      const int64_t groups = element_count(found_.batch) / heads;
      std::set<int64_t> image_counts{groups};
      for (const Step& step : found_.steps) {
        if (!step.operand.modes.empty()) image_counts.insert(step.operand.modes[0].extent);
      }
      std::optional<int64_t> least;
      for (const int64_t images : image_counts) {
        if (groups % images != 0) continue;
        const Shape scores{images, groups / images, heads, found_.query_count, found_.key_count};
        const std::optional<int64_t> size = bias_size(scores);
        if (!size || (least && *size > *least)) continue;
        least = size;
        scores_ = scores;
      }
      if (least) return true;
    }
    return false;
  }

  /// Leaves out the axes along which the operand only repeats.
  std::optional<Moves> plan_operand(StridedView view, std::vector<Modes> axes) const {
    std::erase_if(axes, std::not_fn(varies));
    view.modes = joined(axes);
    return plan_moves(view, source_.type(view.root).size());
  }

  ValueId operand(const StridedView& view) {
    const std::vector<Modes> axes = split_by_axes(view.modes, scores_).value();
    Shape shape = scores_;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!varies(axes[axis])) shape[axis] = 1;
    }
    return write_.apply(plan_operand(view, axes).value(), rewriter_(view.root), shape);
  }

  ValueId number(float value) {
    return write_.graph.add_constant(make_tensor<float>(Shape(scores_.size(), 1), {value}));
  }

  void apply(const Step& step) {
    using enum op::Binary::Kind;
    const ValueId other = step.kind == Step::kScale ? number(step.number) : operand(step.operand);
    const auto combine = [&](op::Binary::Kind kind, ValueId id) {
      return id == kNoValue ? id : write_.add(op::Binary{kind}, {id, other});
    };
    const ValueId so_far = bias_ != kNoValue ? bias_ : number(0);
    switch (step.kind) {
      case Step::kScale:
        scale_ *= step.number;
        bias_ = combine(kMul, bias_);
        break;
      case Step::kMultiply:
      case Step::kDivide:
        queries_ = combine(step.kind == Step::kMultiply ? kMul : kDiv, queries_);
        bias_ = combine(step.kind == Step::kMultiply ? kMul : kDiv, bias_);
        break;
      case Step::kAdd:
        bias_ = bias_ == kNoValue ? other : combine(kAdd, bias_);
        break;
      case Step::kSubtract:
        bias_ = combine(kSub, so_far);
        break;
      case Step::kKeepWhere:
        bias_ = write_.add(op::Select{}, {other, so_far, number(step.number)});
        break;
      case Step::kMaskWhere:
        bias_ = write_.add(op::Select{}, {other, number(step.number), so_far});
        break;
    }
  }

  /// None if it is all zeros.
  ValueId smallest_bias() {
    if (bias_ == kNoValue || !write_.graph.constant(bias_)) return bias_;
    const ValueId bias = write_.graph.add_constant(without_repeats(write_.graph.constant(bias_)));
    return scalar_constant(write_.graph, bias) == 0 ? kNoValue : bias;
  }

  /// As [image, window, head, row, column], once broadcast to the leading axes `batch`.
  ValueId by_head(const Matrices& matrices, Shape batch) {
    const Shape& own = source_.shape(matrices.id);
    batch.insert(batch.end(), own.end() - 2, own.end());
    const Shape shape{scores_[0], scores_[1], scores_[2], own.end()[-2], own.back()};
    return write_.transpose(write_.expand(rewriter_(matrices.id), batch), shape,
                            matrices.transposed ? AxisOrder{0, 1, 2, 4, 3} : identity_order(5));
  }

  ValueId side_by_side(ValueId id) {
    const Shape shape = write_.graph.shape(id);
    return write_.reshape(write_.transpose(id, shape, {0, 1, 3, 2, 4}),
                          {shape[0], shape[1] * shape[3], shape[2] * shape[4]});
  }

  const Graph& source_;
  Rewriter& rewriter_;
  MoveWriter write_;
  const Node& product_;
  const AttentionMatch& found_;
  const std::vector<StridedView>& layouts_;
  Shape scores_;
  float scale_ = 1;
  ValueId queries_ = kNoValue;
  ValueId bias_ = kNoValue;
};

/// Moves the numbers that scale the queries and the keys into op::Attention::scale.
Graph absorb_scales(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::map<ValueId, float> scales;
  std::map<ValueId, ValueId> unscaled;
  for (const Node& node : graph.nodes()) {
    if (node.as<op::Attention>() == nullptr) continue;
    float& scale = scales[node.output()] = node.as<op::Attention>()->scale;
    for (ValueId id : {node.inputs[0], node.inputs[1]}) {
      while (uses[id] == 1 && graph.producer(id) != nullptr) {
        const Node& before = *graph.producer(id);
        const std::optional<Scaling> scaling = match_scaling(graph, before);
        if (scaling && scaling->factor > 0 && std::isnormal(scale * scaling->factor)) {
          scale *= scaling->factor;
          id = unscaled[id] = scaling->x;
        } else if (is_strided_move(before)) {
          id = before.inputs[0];
        } else {
          break;
        }
      }
    }
  }
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (unscaled.contains(node.output())) return rewriter(unscaled[node.output()]);
    if (node.as<op::Attention>() == nullptr) return kNoValue;
    op::Attention attention = *node.as<op::Attention>();
    attention.scale = scales[node.output()];
    return rewriter.target().add(attention, rewriter(node.inputs), node.name);
  });
}

Graph replace_attention(const Graph& graph, Declined* declined) {
  const std::vector<int> uses = graph.use_counts();
  const std::vector<StridedView> views = find_views(graph);
  const std::vector<StridedView> layouts = find_layouts(graph);
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.as<op::MatMul>() == nullptr) return kNoValue;
    const auto found = match_attention(graph, uses, views, node, declined);
    return found ? AttentionWriter(rewriter, node, *found, layouts).write() : kNoValue;
  });
}

}  // namespace

Graph recognize_attention(const Graph& graph, Declined* declined) {
  // Reasons go by the ids of `graph`, which a first rewrite would change.
  if (declined != nullptr) return replace_attention(graph, declined);
  return absorb_scales(replace_attention(rewrite(graph, recognize_softmax), nullptr));
}

}  // namespace besra
