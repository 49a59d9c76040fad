#include "lower/operators.hpp"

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

}  // namespace

Lowering find_lowering(const Layer& layer) {
  if (layer.custom) return plug_in;
  static const OperatorTable kTable = all_operators();
  const auto found =
      kTable.find(layer.domain.empty() ? layer.type : layer.domain + "." + layer.type);
  if (found == kTable.end()) unsupported("{}: the operator", describe(layer));
  return found->second;
}

}  // namespace besra::lowering
