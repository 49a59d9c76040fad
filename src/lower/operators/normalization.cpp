// Operators that scale their input by statistics, stored or computed.
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

using enum op::Reduce::Kind;

Operand square_root(const Operand& x) { return unary(op::Unary::kSqrt, x); }

float read_epsilon(Context& c) {
  c.ignore({"stash_type"});
  return c.real("epsilon", 1e-5F);
}

/// x scale + bias, with one of each for a channel.
Operand per_channel(const Operand& x, const Operand& scale, const Operand& bias) {
  const int axis = x.rank() > 1 ? 1 : 0;
  require(scale.size() == x.extent(axis) && bias.size() == x.extent(axis),
          "the scale {} and bias {} do not fit the channels of {}", scale.type(), bias.type(),
          x.type());
  return x * along_axis(scale, axis, x.rank()) + along_axis(bias, axis, x.rank());
}

/// With a mean of 0 and a variance of 1 along the last axis.
Operand standardize(const Operand& x, float epsilon) {
  const Shape row{x.extent(-1)};
  return emit(op::LayerNorm{epsilon}, {x, filled(x.emitter(), DType::kF32, row, 1),
                                       filled(x.emitter(), DType::kF32, row, 0)});
}

Operand batch_norm(Context& c) {
  c.ignore({"momentum", "is_test"});
  c.expect("spatial", 1);
  c.expect("training_mode", 0);
  const Operand scale = c[1] / square_root(c[4] + read_epsilon(c));
  return per_channel(c[0], scale, c[2] - c[3] * scale);
}

Operand normalize_groups(Context& c, int64_t groups) {
  const Operand& x = c[0];
  require(groups > 0 && x.extent(1) % groups == 0, "{} does not have {} groups of channels",
          x.type(), groups);
  const Shape rows{x.extent(0), groups, extent_between(x.shape(), 1, x.rank()) / groups};
  const Operand normal = reshape(standardize(reshape(x, rows), read_epsilon(c)), x.shape());
  // Opset 18 gave a scale and a bias for each group.
  const auto for_channels = [&](const Operand& values) {
    if (values.size() != groups) return values;
    return expand(reshape(values, {groups, 1}), {groups, x.extent(1) / groups});
  };
  return per_channel(normal, for_channels(c[1]), for_channels(c[2]));
}

Operand layer_norm(Context& c) {
  const Operand& x = c[0];
  const int axis = c.axis(x.rank(), -1);
  const float epsilon = read_epsilon(c);
  if (c.wants(1) || c.wants(2)) {
    const Axes axes = axes_between(axis, x.rank());
    const Operand mean = reduce(kMean, x, axes);
    const Operand centred = x - mean;
    c.set_output(1, mean);
    c.set_output(2, like(x, 1) / square_root(reduce(kMean, centred * centred, axes) + epsilon));
  }

  const Shape block(x.shape().begin() + axis, x.shape().end());
  Shape rows(x.shape().begin(), x.shape().begin() + axis);
  rows.push_back(element_count(block));
  const Operand bias = c.has(2) ? c[2] : like(x, 0);
  if (std::max(c[1].rank(), bias.rank()) > std::ssize(block)) {
    return reshape(standardize(reshape(x, rows), epsilon), x.shape()) * c[1] + bias;
  }
  const auto as_row = [&](const Operand& v) { return reshape(expand(v, block), {rows.back()}); };
  return reshape(emit(op::LayerNorm{epsilon}, {reshape(x, rows), as_row(c[1]), as_row(bias)}),
                 x.shape());
}

Operand rms_norm(Context& c) {
  const Operand& x = c[0];
  const Axes axes = axes_between(c.axis(x.rank(), -1), x.rank());
  return x / square_root(reduce(kMean, x * x, axes) + read_epsilon(c)) * c[1];
}

Operand lp_norm(Context& c) {
  const Operand& x = c[0];
  const Axes axes{c.axis(x.rank(), -1)};
  const int64_t p = c.integer("p", 2);
  if (p != 1 && p != 2) unsupported("the attribute p={}", p);
  const Operand norm = p == 1 ? reduce(kSum, unary(op::Unary::kAbs, x), axes)
                              : square_root(reduce(kSum, x * x, axes));
  return x / select(equal(norm, like(x, 0)), like(x, 1), norm);
}

Operand mean_variance_norm(Context& c) {
  Axes axes = normalize_axes(c.integers("axes", Ints{0, 2, 3}), c[0].rank());
  std::ranges::sort(axes);
  const Operand centred = c[0] - reduce(kMean, c[0], axes);
  return centred / (square_root(reduce(kMean, centred * centred, axes)) + c.real("epsilon", 1e-9F));
}

Operand local_response_norm(Context& c) {
  const Operand& x = c[0];
  const int size = bounded(c.integer("size"), "size", 1);
  // Pooling slides over the channels when they stand where an image has its rows.
  const Shape column{x.extent(0), x.extent(1), 1, extent_between(x.shape(), 2, x.rank())};
  const op::Pool pool{
      op::Pool::kMeanWithPadding,
      {.size = {size, 1}, .pad_before = {(size - 1) / 2, 0}, .pad_after = {size / 2, 0}}};
  const Operand mean = reshape(emit(pool, {reshape(x * x, column)}), x.shape());
  const Operand base = mean * c.real("alpha", 1e-4F) + c.real("bias", 1);
  return x / binary(op::Binary::kPow, base, like(x, c.real("beta", 0.75F)));
}

}  // namespace

OperatorTable normalization_operators() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization",
       [](Context& c) { return normalize_groups(c, c.integer("num_groups")); }},
      {"InstanceNormalization", [](Context& c) { return normalize_groups(c, c[0].extent(1)); }},
      {"LRN", local_response_norm},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", rms_norm},
      {"SimplifiedLayerNormalization", rms_norm},  // ONNX Runtime writes it in ONNX's domain.
  };
}

}  // namespace besra::lowering
