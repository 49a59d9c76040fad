#include "lower/operators.hpp"

#include "lower/lower.hpp"
#include "network/order.hpp"

namespace besra::lowering {
namespace {

OperatorTable all_operators() {
  OperatorTable table;
  for (const auto part :
       {control_operators, convolution_operators, creation_operators, elementwise_operators,
        indexing_operators, matrix_operators, normalization_operators, quantized_operators,
        reduction_operators, sampling_operators, selection_operators, shape_operators}) {
    table.merge(part());
  }
  return table;
}

Operand plug_in(Context& c) {
  return c.set_outputs(c.emitter().emit(op::Custom{c.custom()}, c.inputs()));
}

Lowering lowering_if_any(const Layer& layer) {
  if (layer.custom) return plug_in;
  static const OperatorTable kTable = all_operators();
  const auto found =
      kTable.find(layer.domain.empty() ? layer.type : layer.domain + "." + layer.type);
  return found == kTable.end() ? Lowering{} : found->second;
}

}  // namespace

Lowering find_lowering(const Layer& layer) {
  const Lowering found = lowering_if_any(layer);
  if (found == nullptr) unsupported("{}: the operator", describe(layer));
  return found;
}

}  // namespace besra::lowering

bool besra::is_known(const Layer& layer) { return lowering::lowering_if_any(layer) != nullptr; }
