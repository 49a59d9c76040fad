#include "lower/operators.hpp"

#include "lower/counted.hpp"
#include "lower/lower.hpp"
#include "network/order.hpp"

namespace besra::lowering {
namespace {

OperatorTable joined(std::initializer_list<OperatorTable (*)()> parts) {
  OperatorTable table;
  for (const auto part : parts) table.merge(part());
  return table;
}

std::string qualified_type(const Layer& layer) {
  return layer.domain.empty() ? layer.type : layer.domain + "." + layer.type;
}

/// Whether the plain lowering is right for these counted inputs: it must never take a capacity for
/// an extent. The primitives that it emits then see to the counts.
bool takes_counted(const std::string& type, const Context& c) {
  static const OperatorTable kAlongAnyAxis =
      joined({control_operators, elementwise_operators, reduction_operators, selection_operators});
  static const OperatorTable kAsBatch = joined(
      {convolution_operators, normalization_operators, quantized_operators, sampling_operators});
  constexpr std::array<std::string_view, 8> kOthers{"Concat", "Gemm", "MatMul",    "OneHot",
                                                    "Shape",  "Size", "Transpose", "Unsqueeze"};
  if (type == "Hardmax") return false;
  if (kAlongAnyAxis.contains(type) || std::ranges::count(kOthers, type) > 0) return true;
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.has(i) && c[i].is_counted() && uncounted(c[i], 0).is_counted()) return false;
  }
  return kAsBatch.contains(type);
}

Operand plug_in(Context& c) {
  return c.set_outputs(c.emitter().emit(op::Custom{c.custom()}, c.inputs()));
}

Lowering lowering_if_any(const Layer& layer) {
  if (layer.custom) return plug_in;
  static const OperatorTable kTable =
      joined({attention_operators, control_operators, convolution_operators, creation_operators,
              elementwise_operators, indexing_operators, matrix_operators, normalization_operators,
              quantized_operators, reduction_operators, sampling_operators, selection_operators,
              shape_operators});
  const auto found = kTable.find(qualified_type(layer));
  return found == kTable.end() ? Lowering{} : found->second;
}

}  // namespace

Lowering find_lowering(const Layer& layer) {
  const Lowering found = lowering_if_any(layer);
  if (found == nullptr) unsupported("{}: the operator", describe(layer));
  return found;
}

Operand lower_layer(const Layer& layer, Context& c) {
  static const OperatorTable kCounted =
      joined({counted_indexing_operators, counted_shape_operators});
  const std::string type = layer.custom ? "" : qualified_type(layer);
  const auto counted = kCounted.find(type);
  if (counted == kCounted.end()) {
    if (c.has_counted_input() && !takes_counted(type, c)) throw NotConstant{};
    return c.lower_plainly();
  }
  if (c.has_counted_input()) return counted->second(c);
  try {
    return c.lower_plainly();
  } catch (const NotConstant&) {
    return counted->second(c);
  }
}

}  // namespace besra::lowering

bool besra::is_known(const Layer& layer) { return lowering::lowering_if_any(layer) != nullptr; }
