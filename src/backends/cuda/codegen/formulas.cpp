#include "backends/cuda/codegen/formulas.hpp"

namespace besra::cuda {

std::string FormulaContext::each(std::string_view element) const {
  return fmt::format("each<{}, {}>([&](int l) {{ return {}; }})", name_of(type().dtype),
                     lanes.width, element);
}

std::string FormulaContext::splat(std::string_view element) const {
  return fmt::format("splat<{}, {}>({})", name_of(type().dtype), lanes.width, element);
}

Formula formula(KernelWriter& writer, const Node& node, Lanes lanes) {
  const FormulaContext context{writer, node, lanes};
  return std::visit(
      [&](const auto& op) -> Formula {
        if constexpr (requires { formula_of(op, context); }) return formula_of(op, context);
        return std::nullopt;
      },
      node.op);
}

}  // namespace besra::cuda
