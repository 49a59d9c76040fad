#include "graph/ops.hpp"

namespace besra {
namespace {

constexpr std::array<std::string_view, op::Unary::kRound + 1> kUnaryNames = {
    "Identity",    "Relu",      "LeakyRelu", "Clip",       "Sigmoid", "Silu", "Mish",
    "HardSigmoid", "HardSwish", "Gelu",      "GeluTanh",   "Elu",     "Tanh", "Softplus",
    "Exp",         "Log",       "Sqrt",      "Reciprocal", "Erf",     "Sin",  "Cos",
    "Atan",        "Neg",       "Abs",       "Sign",       "Floor",   "Ceil", "Round"};

constexpr std::array<std::string_view, op::Binary::kLessEqual + 1> kBinaryNames = {
    "Add",  "Sub", "Mul", "Div", "Pow",   "Min",  "Max",      "Mod",
    "Fmod", "And", "Or",  "Xor", "Equal", "Less", "LessEqual"};

}  // namespace

int64_t op::Window::positions(int axis, int64_t extent) const {
  require(size[axis] > 0 && stride[axis] > 0 && dilation[axis] > 0 && pad_before[axis] >= 0 &&
              pad_after[axis] >= 0,
          "a window needs a positive size, stride and dilation, and no negative padding");
  const int64_t reach = int64_t{size[axis] - 1} * dilation[axis] + 1;
  const int64_t padded = extent + pad_before[axis] + pad_after[axis];
  require(padded >= reach, "a window of {} does not fit in an extent of {}", reach, padded);
  return (padded - reach) / stride[axis] + 1;
}

std::string_view name_of(const Op& op) {
  if (const auto* unary = std::get_if<op::Unary>(&op)) return kUnaryNames[unary->kind];
  if (const auto* binary = std::get_if<op::Binary>(&op)) return kBinaryNames[binary->kind];
  if (const auto* custom = std::get_if<op::Custom>(&op)) return custom->prototype->name();
  return std::visit([](const auto& held) { return held.kName; }, op);
}

}  // namespace besra
