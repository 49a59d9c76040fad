// Formulas that compute: element by element, along a short line, and a matrix product's plain loop.
#include "backends/cuda/codegen/formulas.hpp"

namespace besra::cuda {
namespace {

/// With {0} for x, {1} for alpha and {2} for beta.
std::string_view pattern_of(op::Unary::Kind kind) {
  using enum op::Unary::Kind;
  // clang-format off
  switch (kind) {
    case kIdentity: return "{0}";
    case kRelu: return "({0} < 0 ? 0 : {0})";
    case kLeakyRelu: return "({0} < 0 ? {1} * {0} : {0})";
    case kClip: return "clip({0}, {1}, {2})";
    case kSigmoid: return "sigmoid({0})";
    case kSilu: return "{0} * sigmoid({0})";
    case kMish: return "{0} * tanhf(softplus({0}))";
    case kHardSigmoid: return "clip({1} * {0} + {2}, 0, 1)";
    case kHardSwish: return "{0} * clip({0} * (1.0F / 6) + 0.5F, 0, 1)";
    case kGelu: return "gelu({0})";
    case kGeluTanh: return "gelu_tanh({0})";
    case kElu: return "({0} < 0 ? {1} * expm1f({0}) : {0})";
    case kTanh: return "tanhf({0})";
    case kSoftplus: return "softplus({0})";
    case kExp: return "expf({0})";
    case kLog: return "logf({0})";
    case kSqrt: return "sqrtf({0})";
    case kReciprocal: return "1 / {0}";
    case kErf: return "erff({0})";
    case kSin: return "sinf({0})";
    case kCos: return "cosf({0})";
    case kAtan: return "atanf({0})";
    case kNeg: return "-{0}";
    case kAbs: return "({0} <= 0 ? 0 - {0} : {0})";
    case kSign: return "sign({0})";
    case kFloor: return "floorf({0})";
    case kCeil: return "ceilf({0})";
    case kRound: return "rintf({0})";
  }
  // clang-format on
  return {};
}

std::string_view pattern_of(op::Binary::Kind kind) {
  using enum op::Binary::Kind;
  // clang-format off
  switch (kind) {
    case kAdd: return "{} + {}";
    case kSub: return "{} - {}";
    case kMul: return "{} * {}";
    case kDiv: return "quotient({}, {})";
    case kPow: return "power({}, {})";
    case kMin: return "smaller({}, {})";
    case kMax: return "larger({}, {})";
    case kMod: return "modulo({}, {})";
    case kFmod: return "rest({}, {})";
    case kAnd: return "{} & {}";
    case kOr: return "{} | {}";
    case kXor: return "{} ^ {}";
    case kEqual: return "{} == {}";
    case kLess: return "{} < {}";
    case kLessEqual: return "{} <= {}";
  }
  // clang-format on
  return {};
}

/// `element` may use x0[l], x1[l] and so on for the inputs.
std::string elementwise(const FormulaContext& c, std::string_view element) {
  std::string body;
  for (int i = 0; i < std::ssize(c.node.inputs); ++i) {
    body += fmt::format("const auto x{} = {}; ", i,
                        c.writer.read_broadcast(c.input(i), c.index(), c.lanes));
  }
  return fmt::format("{}return {};", body, c.each(element));
}

std::string working_value(const FormulaContext& c, int input) {
  return fmt::format("static_cast<{}>(x{}[l])",
                     working_type(c.writer.graph().type(c.input(input)).dtype), input);
}

std::string whole_line(const FormulaContext& c, int axis) {
  Index start = c.index();
  start[axis] = "0U";
  return c.writer.read(c.input(0), start, lanes_along(axis, c.input_shape()[axis]));
}

}  // namespace

std::string apply_unary(const op::Unary& unary, std::string_view x) {
  return fmt::format(fmt::runtime(pattern_of(unary.kind)), x, literal(unary.alpha),
                     literal(unary.beta));
}

std::string_view reduction_name(op::Reduce::Kind kind) {
  constexpr std::array<std::string_view, 5> kNames{"Sum", "Sum", "Max", "Min", "Product"};
  return kNames[kind];
}

Formula formula_of(const op::Unary& unary, const FormulaContext& c) {
  const bool is_whole = !is_float(c.type().dtype) && unary.kind >= op::Unary::kFloor;
  return elementwise(c, apply_unary(is_whole ? op::Unary{} : unary, working_value(c, 0)));
}

Formula formula_of(const op::Binary& binary, const FormulaContext& c) {
  return elementwise(c, fmt::format(fmt::runtime(pattern_of(binary.kind)), working_value(c, 0),
                                    working_value(c, 1)));
}

Formula formula_of(const op::Select&, const FormulaContext& c) {
  return elementwise(c, "x0[l] ? x1[l] : x2[l]");
}

Formula formula_of(const op::Cast& cast, const FormulaContext& c) {
  return elementwise(c, fmt::format("convert<{}>(x0[l])", name_of(cast.to)));
}

Formula formula_of(const op::Quantize&, const FormulaContext& c) {
  return elementwise(c, "quantize(x0[l], x1[l], x2[l])");
}

Formula formula_of(const op::Dequantize&, const FormulaContext& c) {
  // Converting 64 bits is many times slower.
  const bool is_narrow = size_of(c.writer.graph().type(c.input(0)).dtype) <= 2;
  return elementwise(c, fmt::format("static_cast<f32>(static_cast<{}>(x0[l]) - x2[l]) * x1[l]",
                                    is_narrow ? "i32" : "i64"));
}

Formula formula_of(const op::Softmax& softmax, const FormulaContext& c) {
  if (c.lanes.width > 1 && c.lanes.axis != softmax.axis) return std::nullopt;
  const bool wants_all = c.lanes.width == c.input_shape()[softmax.axis];
  return fmt::format("const auto line = {}; return softmax(line, {});", whole_line(c, softmax.axis),
                     wants_all ? "line" : c.writer.read(c.input(0), c.index(), c.lanes));
}

Formula formula_of(const op::Reduce& reduce, const FormulaContext& c) {
  if (c.lanes.width > 1) return std::nullopt;
  const int axis = reduce.axes[0];
  return fmt::format(
      "return {};",
      c.splat(fmt::format("reduce_lanes<{}, {}>({}) / {}", reduction_name(reduce.kind),
                          working_type(c.type().dtype), whole_line(c, axis),
                          reduce.kind == op::Reduce::kMean ? c.input_shape()[axis] : 1)));
}

Formula formula_of(const op::MatMul&, const FormulaContext& c) {
  const int last = c.type().rank() - 1;
  Index left = c.index();
  Index right = c.index();
  left[last] = right[last - 1] = "k";
  const std::string a =
      c.writer.read_broadcast(c.input(0), left, c.lanes.axis == last ? Lanes{} : c.lanes);
  const std::string b =
      c.writer.read_broadcast(c.input(1), right, c.lanes.axis == last - 1 ? Lanes{} : c.lanes);
  return fmt::format(
      "auto sum = {}; for (int k = 0; k < {}; ++k) {{ const auto x0 = {}; const auto x1 = {}; "
      "sum = {}; }} return sum;",
      c.splat("0"), c.input_shape()[last], a, b,
      c.each(fmt::format("sum[l] + {} * x1[l]", working_value(c, 0))));
}

}  // namespace besra::cuda
