// Operators that work element by element: arithmetic, logic, activations and casts.
#include <cmath>
#include <limits>
#include <numbers>

#include "lower/counted.hpp"
#include "lower/operators.hpp"
#include "network/element_types.hpp"

namespace besra::lowering {
namespace {

using enum op::Unary::Kind;
using enum op::Binary::Kind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <op::Unary::Kind kKind>
Operand plain(Context& c) {
  return unary(kKind, c[0]);
}

template <op::Binary::Kind kKind>
Operand pairwise(Context& c) {
  return binary(kKind, c[0], c[1]);
}

Operand combine_all(Context& c, op::Binary::Kind kind) {
  Operand result = c[0];
  for (const Operand& next : c.inputs(1)) result = binary(kind, result, next);
  return result;
}

Operand logical_not(const Operand& x) { return equal(x, like(x, 0)); }
Operand is_negative(const Operand& x) { return less(x, like(x, 0)); }

Operand power(Context& c) {
  if (is_float(c[0].dtype()) || !is_float(c[1].dtype())) {
    return binary(kPow, c[0], cast(c[1], c[0].dtype()));
  }
  return cast(binary(kPow, cast(c[0], DType::kF32), c[1]), c[0].dtype());
}

Operand clip(Context& c) {
  const Operand& x = c[0];
  const Operand low = c.has("min") ? like(x, c.real("min")) : c.optional(1);
  const Operand high = c.has("max") ? like(x, c.real("max")) : c.optional(2);
  const auto known = [](const Operand& bound, float absent) {
    if (!bound) return absent;
    return bound.constant() && bound.size() == 1 ? to_vector<float>(bound.constant()).front() : NAN;
  };
  const float alpha = known(low, -kInfinity);
  const float beta = known(high, kInfinity);
  if (is_float(x.dtype()) && alpha <= beta) return unary(kClip, x, alpha, beta);
  const Operand raised = low ? binary(kMax, x, low) : x;
  return high ? binary(kMin, raised, high) : raised;
}

Operand parametric_relu(Context& c) {
  const Operand& x = c[0];
  // Before opset 7 the slope had one value for each channel.
  const Operand slope = c.opset() < 7 && c[1].rank() == 1 ? along_axis(c[1], 1, x.rank()) : c[1];
  if (slope.size() == 1 && slope.constant() && is_float(x.dtype())) {
    return unary(kLeakyRelu, x, to_vector<float>(slope.constant()).front());
  }
  return unary(kRelu, x) + binary(kMin, x, like(x, 0)) * slope;
}

Operand selu(Context& c) {
  return unary(kElu, c[0], c.real("alpha", 1.6732632F)) * c.real("gamma", 1.050701F);
}

Operand celu(Context& c) {
  const Operand alpha = like(c[0], c.real("alpha", 1));
  return select(is_negative(c[0]), (unary(kExp, c[0] / alpha) + -1) * alpha, c[0]);
}

Operand shrink(Context& c) {
  const Operand x = cast(c[0], DType::kF32);
  const Operand outside = less(like(x, c.real("lambd", 0.5F)), unary(kAbs, x));
  return cast(select(outside, x - unary(kSign, x) * c.real("bias", 0), like(x, 0)), c[0].dtype());
}

Operand swish(const Operand& x, float alpha) {
  return alpha == 1 ? unary(kSilu, x) : x * unary(kSigmoid, x * alpha);
}

Operand gelu(Context& c) {
  return unary(c.choice("approximate", {"none", "tanh"}) == 0 ? kGelu : kGeluTanh, c[0]);
}

Operand arc_sine(const Operand& x) {
  return unary(kAtan, x / unary(kSqrt, (like(x, 1) - x) * (x + 1)));
}

/// (e^x + sign e^-x) / 2
Operand hyperbolic(const Operand& x, int sign) {
  return (unary(kExp, x) + unary(kExp, x * -1) * sign) * 0.5;
}

Operand area_sine(Context& c) {
  const Operand& x = c[0];
  return unary(kSign, x) * unary(kLog, unary(kAbs, x) + unary(kSqrt, x * x + 1));
}

Operand is_infinite(Context& c) {
  const auto matches = [&](std::string_view attribute, float infinity) {
    return equal(c[0], like(c[0], c.flag(attribute, true) ? infinity : NAN));
  };
  const Operand positive = matches("detect_positive", kInfinity);
  return binary(kOr, positive, matches("detect_negative", -kInfinity));
}

Operand bitwise_not(Context& c) {
  return binary(kXor, c[0], c.make(make_scalar<int64_t>(-1).to(c[0].dtype())));
}

Operand convert(Context& c, DType dtype) {
  c.ignore({"saturate", "round_mode"});  // Only for 8-bit floats.
  return cast(c[0], dtype);
}

Operand dropout(Context& c) {
  c.ignore({"ratio", "seed", "is_test"});
  if (c.has(2) && c.constant_int(2) != 0 && (!c.has(1) || c.constant_real(1) != 0)) {
    unsupported("training mode");
  }
  if (c.wants(1)) c.set_output(1, broadcast_to(c.make(make_scalar(true)), c[0].extents()));
  return c[0];
}

}  // namespace

OperatorTable elementwise_operators() {
  return {
      {"Abs", plain<kAbs>},
      {"Acos", [](Context& c) { return arc_sine(c[0]) * -1 + std::numbers::pi / 2; }},
      {"Acosh", [](Context& c) { return unary(kLog, c[0] + unary(kSqrt, c[0] * c[0] + -1)); }},
      {"Add", pairwise<kAdd>},
      {"And", pairwise<kAnd>},
      {"Asin", [](Context& c) { return arc_sine(c[0]); }},
      {"Asinh", area_sine},
      {"Atan", plain<kAtan>},
      {"Atanh", [](Context& c) { return unary(kLog, (c[0] + 1) / (c[0] * -1 + 1)) * 0.5; }},
      {"BitwiseAnd", pairwise<kAnd>},
      {"BitwiseNot", bitwise_not},
      {"BitwiseOr", pairwise<kOr>},
      {"BitwiseXor", pairwise<kXor>},
      {"Cast", [](Context& c) { return convert(c, dtype_from_onnx(c.integer("to"))); }},
      {"CastLike", [](Context& c) { return convert(c, c[1].dtype()); }},
      {"Ceil", plain<kCeil>},
      {"Celu", celu},
      {"Clip", clip},
      {"Cos", plain<kCos>},
      {"Cosh", [](Context& c) { return hyperbolic(c[0], 1); }},
      {"Div", pairwise<kDiv>},
      {"Dropout", dropout},
      {"Elu", [](Context& c) { return unary(kElu, c[0], c.real("alpha", 1)); }},
      {"Equal", pairwise<kEqual>},
      {"Erf", plain<kErf>},
      {"Exp", plain<kExp>},
      {"Floor", plain<kFloor>},
      {"Gelu", gelu},
      {"Greater", [](Context& c) { return less(c[1], c[0]); }},
      {"GreaterOrEqual", [](Context& c) { return binary(kLessEqual, c[1], c[0]); }},
      {"HardSigmoid",
       [](Context& c) {
         return unary(kHardSigmoid, c[0], c.real("alpha", 0.2F), c.real("beta", 0.5F));
       }},
      {"HardSwish", plain<kHardSwish>},
      {"Identity", [](Context& c) { return c[0]; }},
      {"IsInf", is_infinite},
      {"IsNaN", [](Context& c) { return logical_not(equal(c[0], c[0])); }},
      {"LeakyRelu", [](Context& c) { return unary(kLeakyRelu, c[0], c.real("alpha", 0.01F)); }},
      {"Less", pairwise<kLess>},
      {"LessOrEqual", pairwise<kLessEqual>},
      {"Log", plain<kLog>},
      {"Max", [](Context& c) { return combine_all(c, kMax); }},
      {"Mean", [](Context& c) { return combine_all(c, kAdd) / like(c[0], c.input_count()); }},
      {"Min", [](Context& c) { return combine_all(c, kMin); }},
      {"Mish", plain<kMish>},
      {"Mod", [](Context& c) { return binary(c.flag("fmod") ? kFmod : kMod, c[0], c[1]); }},
      {"Mul", pairwise<kMul>},
      {"Neg", plain<kNeg>},
      {"Not", [](Context& c) { return logical_not(c[0]); }},
      {"Or", pairwise<kOr>},
      {"PRelu", parametric_relu},
      {"Pow", power},
      {"Reciprocal", plain<kReciprocal>},
      {"Relu", plain<kRelu>},
      {"Round", plain<kRound>},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", plain<kSigmoid>},
      {"Sign", plain<kSign>},
      {"Sin", plain<kSin>},
      {"Sinh", [](Context& c) { return hyperbolic(c[0], -1); }},
      {"Softplus", plain<kSoftplus>},
      {"Softsign", [](Context& c) { return c[0] / (unary(kAbs, c[0]) + 1); }},
      {"Sqrt", plain<kSqrt>},
      {"Sub", pairwise<kSub>},
      {"Sum", [](Context& c) { return combine_all(c, kAdd); }},
      {"Swish", [](Context& c) { return swish(c[0], c.real("alpha", 1)); }},
      {"Tan", [](Context& c) { return unary(kSin, c[0]) / unary(kCos, c[0]); }},
      {"Tanh", plain<kTanh>},
      {"ThresholdedRelu",
       [](Context& c) {
         return select(less(like(c[0], c.real("alpha", 1)), c[0]), c[0], like(c[0], 0));
       }},
      {"Where", [](Context& c) { return select(c[0], c[1], c[2]); }},
      {"Xor", pairwise<kXor>},
      {"com.microsoft.BiasGelu", [](Context& c) { return unary(kGelu, c[0] + c[1]); }},
      {"com.microsoft.FastGelu",
       [](Context& c) { return unary(kGeluTanh, c.has(1) ? c[0] + c[1] : c[0]); }},
      {"com.microsoft.Gelu", plain<kGelu>},
      {"com.microsoft.QuickGelu", [](Context& c) { return swish(c[0], c.real("alpha", 1.702F)); }},
  };
}

}  // namespace besra::lowering
