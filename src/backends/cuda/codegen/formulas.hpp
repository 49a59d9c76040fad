#pragma once

#include <optional>
#include <string>

#include "backends/cuda/codegen/writer.hpp"

namespace besra::cuda {

/// The body of a function of i0, i1... that returns those lanes of the node's output. There is none
/// if the lanes can only be computed one by one.
std::optional<std::string> formula(KernelWriter& writer, const Node& node, Lanes lanes);

/// What the formulas of all operators start from.
struct FormulaContext {
  KernelWriter& writer;
  const Node& node;
  Lanes lanes;

  ValueId input(int number) const { return node.inputs[number]; }
  const Shape& input_shape(int number = 0) const { return writer.shape(input(number)); }
  const TensorType& type() const { return writer.graph().type(node.output()); }
  Index index() const { return parameters(type().rank()); }
  /// The output vector whose lane `l` is `element`.
  std::string each(std::string_view element) const;
  std::string splat(std::string_view element) const;
};

using Formula = std::optional<std::string>;

/// An expression for unary(x), where `x` is a name.
std::string apply_unary(const op::Unary& unary, std::string_view x);
/// The class in kernels/math.cuh.
std::string_view reduction_name(op::Reduce::Kind kind);

// arithmetic.cpp
Formula formula_of(const op::Unary&, const FormulaContext&);
Formula formula_of(const op::Binary&, const FormulaContext&);
Formula formula_of(const op::Select&, const FormulaContext&);
Formula formula_of(const op::Cast&, const FormulaContext&);
Formula formula_of(const op::Quantize&, const FormulaContext&);
Formula formula_of(const op::Dequantize&, const FormulaContext&);
Formula formula_of(const op::Softmax&, const FormulaContext&);
Formula formula_of(const op::Reduce&, const FormulaContext&);
Formula formula_of(const op::MatMul&, const FormulaContext&);

// movement.cpp
Formula formula_of(const op::Reshape&, const FormulaContext&);
Formula formula_of(const op::Transpose&, const FormulaContext&);
Formula formula_of(const op::Slice&, const FormulaContext&);
Formula formula_of(const op::Concat&, const FormulaContext&);
Formula formula_of(const op::Expand&, const FormulaContext&);
Formula formula_of(const op::Pad&, const FormulaContext&);
Formula formula_of(const op::Gather&, const FormulaContext&);
Formula formula_of(const op::GatherElements&, const FormulaContext&);
Formula formula_of(const op::Counted&, const FormulaContext&);

// spatial.cpp
Formula formula_of(const op::Conv&, const FormulaContext&);
Formula formula_of(const op::Pool&, const FormulaContext&);
Formula formula_of(const op::Upsample&, const FormulaContext&);
Formula formula_of(const op::Resample&, const FormulaContext&);
Formula formula_of(const op::GridSample&, const FormulaContext&);
Formula formula_of(const op::RoiAlign&, const FormulaContext&);

}  // namespace besra::cuda
