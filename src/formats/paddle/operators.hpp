#pragma once

#include "detect/model.hpp"
#include "formats/paddle/program.hpp"

namespace besra::paddle {

/// What one operator is written from.
struct OpContext {
  Writer& w;
  Model& model;
  const Program& program;
  const OpDesc& op;
  std::map<std::string_view, std::string>& values;  ///< By variable.

  bool has(std::string_view slot) const { return op.inputs.contains(slot); }
  Names all(std::string_view slot) const;
  std::string in(std::string_view slot = "X") const { return all(slot)[0]; }
  /// What the program declares of a slot's first variable, among the inputs or else the outputs.
  const TensorType& type(std::string_view slot) const;
  /// A number in the type of the input X.
  std::string like_input(double value) const;
  /// A list of 64-bit integers that is given whole, entry by entry, or else as an attribute.
  std::string list(std::string_view whole, std::string_view entries,
                   std::string_view attribute) const;
  void set(std::string_view slot, const Names& results) const;
};

struct OperatorKind {
  std::string_view type;
  /// Returns the values of the slot `output`.
  Names (*write)(const OpContext&);
  std::string_view output = "Out";
};

std::span<const OperatorKind> arithmetic_operators();
std::span<const OperatorKind> image_operators();
std::span<const OperatorKind> shape_operators();
std::span<const OperatorKind> detection_operators();

}  // namespace besra::paddle
