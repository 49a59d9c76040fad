#include "export/raise_functions.hpp"

#include <numbers>

#include "network/term.hpp"

namespace besra {

std::string write_function(Writer& w, const op::Unary& function, const std::string& x,
                           DType dtype) {
  using enum op::Unary::Kind;
  const auto [kind, alpha, beta] = function;
  const Term t{&w, x};
  const auto bound = [&](float value) { return w.weight(make_scalar(value).to(dtype)); };
  switch (kind) {
    case kIdentity:
      return x;
    case kLeakyRelu:
    case kElu:
      return w.add(kind == kElu ? "Elu" : "LeakyRelu", {x}, {{"alpha", alpha}});
    case kClip:
      return w.add("Clip", {x, bound(alpha), bound(beta)});
    case kHardSigmoid:
      return w.add("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}});
    case kSilu:
      return (t * t.apply("Sigmoid")).name;
    case kMish:
      return (t * t.apply("Softplus").apply("Tanh")).name;
    case kGelu:
      return (t * ((t * (1 / std::numbers::sqrt2_v<float>)).apply("Erf") + 1) * 0.5F).name;
    case kGeluTanh: {
      const Term inner = (t + t * t * t * 0.044715F) * std::sqrt(2 / std::numbers::pi_v<float>);
      return (t * (inner.apply("Tanh") + 1) * 0.5F).name;
    }
    default:  // ONNX has the rest under the same names.
      return w.add(std::string(name_of(function)), {x});
  }
}

std::string write_function(Writer& w, const op::Binary& function, const Names& operands,
                           DType dtype) {
  using enum op::Binary::Kind;
  const op::Binary::Kind kind = function.kind;
  require(dtype == DType::kBool || (kind != kAnd && kind != kOr && kind != kXor),
          ErrorCode::kUnsupported, "bitwise operators on integers cannot be exported");
  if (kind == kMod && is_float(dtype)) {
    const Term a{&w, operands[0]};
    const Term b{&w, operands[1]};
    return (a - (a / b).apply("Floor") * b).name;
  }
  if (kind == kFmod) return w.add("Mod", operands, {{"fmod", int64_t{1}}});
  return w.add(kind == kLessEqual ? "LessOrEqual" : std::string(name_of(function)), operands);
}

}  // namespace besra
