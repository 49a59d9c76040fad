#include "formats/paddle/operators.hpp"

namespace besra::paddle {
namespace {

using C = const OpContext&;

Names unary(C c, const char* type, Attributes attributes = {}) {
  return {c.w.add(type, {c.in()}, std::move(attributes))};
}

/// With an axis, Y lines up with X from there on, not from the end.
Names binary(C c, const char* type) {
  std::string y = c.in("Y");
  const int64_t axis = c.op.integer("axis", -1);
  for (int64_t left = c.type("X").rank() - c.type("Y").rank(); axis >= 0 && left > axis; --left)
    y = c.w.unsqueeze(y, {-1});
  return {c.w.add(type, {c.in(), y})};
}

Names swish(C c) {
  return {c.w.add("Mul", {c.in(), c.w.add("Sigmoid", {c.w.affine(c.in(), c.op.real("beta", 1))})})};
}

Names mish(C c) {
  return {c.w.add("Mul", {c.in(), c.w.add("Tanh", {c.w.add("Softplus", {c.in()})})})};
}

Names hard_swish(C c) {
  require(
      c.op.real("threshold", 6) == 6 && c.op.real("scale", 6) == 6 && c.op.real("offset", 3) == 3,
      ErrorCode::kUnsupported, "Besra reads it only with the usual constants");
  return unary(c, "HardSwish");
}

Names scale(C c) {
  Writer& w = c.w;
  std::string y = c.in();
  const float bias = c.op.real("bias");
  const bool bias_last = c.op.flag("bias_after_scale", true);
  if (bias != 0 && !bias_last) y = w.add("Add", {y, c.like_input(bias)});
  if (c.has("ScaleTensor")) {
    y = w.add("Mul", {y, w.cast(c.in("ScaleTensor"), c.type("X").dtype)});
  } else if (c.op.real("scale", 1) != 1) {
    y = w.add("Mul", {y, c.like_input(c.op.real("scale"))});
  }
  return {bias != 0 && bias_last ? w.add("Add", {y, c.like_input(bias)}) : y};
}

Names clip(C c) {
  return {c.w.add("Clip", {c.in(), c.has("Min") ? c.in("Min") : c.like_input(c.op.real("min")),
                           c.has("Max") ? c.in("Max") : c.like_input(c.op.real("max"))})};
}

Names dropout(C c) {
  const bool scales = c.op.text("dropout_implementation") != "upscale_in_train";
  return {c.w.affine(c.in(), scales ? 1 - c.op.real("dropout_prob") : 1)};
}

Names multiply(C c) {
  const auto operand = [&](const char* slot, const char* flag, const char* old_flag) {
    const bool swapped = (c.op.flag(flag) || c.op.flag(old_flag)) && c.type(slot).rank() > 1;
    return swapped ? c.w.add("Einsum", {c.in(slot)}, {{"equation", "...ij->...ji"}}) : c.in(slot);
  };
  const std::string product = c.w.add(
      "MatMul", {operand("X", "trans_x", "transpose_X"), operand("Y", "trans_y", "transpose_Y")});
  return {c.w.affine(product, c.op.real("alpha", 1))};
}

Names reduce(C c, const std::string& type) {
  const Ints axes = c.op.flag("reduce_all") ? Ints{} : c.op.integers("dim");
  Attributes attributes{{"keepdims", c.op.integer("keep_dim")}};
  if (type == "ReduceSum") return {c.w.add(type, {c.in(), c.w.ints(axes)}, attributes)};
  if (!axes.empty()) attributes["axes"] = axes;
  return {c.w.add(type, {c.in()}, attributes)};
}

Names arg_max(C c) {
  require(!c.op.flag("flatten"), ErrorCode::kUnsupported, "needs an axis");
  const Names places =
      unary(c, "ArgMax", {{"axis", c.op.integer("axis")}, {"keepdims", c.op.integer("keepdims")}});
  return {c.w.cast(places[0], c.type("Out").dtype)};
}

}  // namespace

std::span<const OperatorKind> arithmetic_operators() {
  static constexpr OperatorKind kKinds[] = {
      {"arg_max", arg_max},
      {"assign", [](C c) { return Names{c.in()}; }},
      {"cast", [](C c) { return Names{c.w.cast(c.in(), c.type("Out").dtype)}; }},
      {"clip", clip},
      {"dropout", dropout},
      {"elementwise_add", [](C c) { return binary(c, "Add"); }},
      {"elementwise_div", [](C c) { return binary(c, "Div"); }},
      {"elementwise_max", [](C c) { return binary(c, "Max"); }},
      {"elementwise_min", [](C c) { return binary(c, "Min"); }},
      {"elementwise_mul", [](C c) { return binary(c, "Mul"); }},
      {"elementwise_pow", [](C c) { return binary(c, "Pow"); }},
      {"elementwise_sub", [](C c) { return binary(c, "Sub"); }},
      {"exp", [](C c) { return unary(c, "Exp"); }},
      {"hard_sigmoid",
       [](C c) {
         return unary(c, "HardSigmoid",
                      {{"alpha", c.op.real("slope", 0.2F)}, {"beta", c.op.real("offset", 0.5F)}});
       }},
      {"hard_swish", hard_swish},
      {"leaky_relu",
       [](C c) { return unary(c, "LeakyRelu", {{"alpha", c.op.real("alpha", 0.02F)}}); }},
      {"log", [](C c) { return unary(c, "Log"); }},
      {"matmul", multiply},
      {"matmul_v2", multiply},
      {"mish", mish},
      {"pow",
       [](C c) {
         return Names{c.w.add(
             "Pow", {c.in(), c.has("FactorTensor") ? c.in("FactorTensor")
                                                   : c.like_input(c.op.real("factor", 1))})};
       }},
      {"reduce_max", [](C c) { return reduce(c, "ReduceMax"); }},
      {"reduce_mean", [](C c) { return reduce(c, "ReduceMean"); }},
      {"reduce_sum", [](C c) { return reduce(c, "ReduceSum"); }},
      {"relu", [](C c) { return unary(c, "Relu"); }},
      {"relu6", [](C c) { return Names{c.w.clip(c.in(), 0, c.op.real("threshold", 6))}; }},
      {"scale", scale},
      {"sigmoid", [](C c) { return unary(c, "Sigmoid"); }},
      {"silu", swish},
      {"softmax", [](C c) { return Names{c.w.softmax(c.in(), c.op.integer("axis", -1))}; }},
      {"sqrt", [](C c) { return unary(c, "Sqrt"); }},
      {"swish", swish},
      {"tanh", [](C c) { return unary(c, "Tanh"); }},
  };
  return kKinds;
}

}  // namespace besra::paddle
