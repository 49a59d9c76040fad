#pragma once

#include <map>
#include <string_view>

#include "lower/context.hpp"

namespace besra::lowering {

/// Emits the primitives for a layer and returns its first output.
using Lowering = Operand (*)(Context&);

/// By operator name. One from outside ONNX's own domain is "domain.Name".
using OperatorTable = std::map<std::string_view, Lowering>;

/// Throws, naming the layer, if its operator is unknown.
Lowering find_lowering(const Layer& layer);

/// Lowers the layer for fixed shapes where that will do, and with counted tensors otherwise.
/// Throws NotConstant if neither can.
Operand lower_layer(const Layer& layer, Context& c);

// One for each file in operators/. These two take the others' place where extents depend on data.
OperatorTable counted_indexing_operators();
OperatorTable counted_shape_operators();

OperatorTable attention_operators();
OperatorTable control_operators();
OperatorTable convolution_operators();
OperatorTable creation_operators();
OperatorTable elementwise_operators();
OperatorTable indexing_operators();
OperatorTable matrix_operators();
OperatorTable normalization_operators();
OperatorTable quantized_operators();
OperatorTable reduction_operators();
OperatorTable sampling_operators();
OperatorTable selection_operators();
OperatorTable shape_operators();

// What the counted operators share with their plain forms.

Operand slice_axes(const Operand& x, const Ints& starts, const Ints& ends, const Axes& axes,
                   const Ints& steps);
/// Turns the last axis of `indices`, which indexes the axes of `x` from `first` on, into one index
/// into those axes as a whole.
Operand flat_indices(const Operand& x, const Operand& indices, int first);

// What the quantised operators share with their float forms, whose attributes they have.

/// `bias` may be false.
Operand convolve(Context& c, const Operand& x, const Operand& weights, const Operand& bias);
Operand average_pool(Context& c, const Operand& x);
Operand global_pool(op::Reduce::Kind kind, const Operand& x);
/// alpha A B, with A and B transposed as the attributes say.
Operand scaled_product(Context& c, const Operand& a, const Operand& b);
/// With the meaning that `opset` gives to the attribute "axis".
Operand softmax(Context& c, const Operand& x, int64_t opset);

}  // namespace besra::lowering
