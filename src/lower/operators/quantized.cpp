// Quantised operators. Each is its float form between Dequantize and Quantize, so that it runs on
// the tuned float kernels.
#include "lower/operators.hpp"
#include "network/element_types.hpp"

namespace besra::lowering {
namespace {

/// A scale and a zero point that broadcast against the value that they describe.
struct Scaling {
  Operand scale;
  Operand zero;
};

/// One number, or one for each index of `axis`, or one for each `block` indices of it.
Operand spread(const Operand& parameter, const Operand& x, int64_t axis, int64_t block) {
  if (parameter.size() == 1) return reshape(parameter, Shape(x.rank(), 1));
  const int along = normalize_axis(axis, x.rank());
  if (block > 0) {
    const Operand places = iota(x.emitter(), x.extent(along));
    return emit(op::Gather{along}, {parameter, places / like(places, block)});
  }
  return parameter.rank() == 1 ? along_axis(parameter, along, x.rank())
                               : with_rank(parameter, x.rank());
}

/// A missing scale is 1, and a missing zero point a 0 of `dtype`.
Scaling scaling_for(const Operand& x, const Operand& scale, const Operand& zero, DType dtype,
                    int64_t axis = 1, int64_t block = 0) {
  Emitter& emitter = x.emitter();
  return {spread(scale ? cast(scale, DType::kF32) : filled(emitter, DType::kF32, {}, 1), x, axis,
                 block),
          spread(zero ? zero : filled(emitter, dtype, {}, 0), x, axis, block)};
}

Operand quantize(const Operand& x, const Scaling& scaling) {
  return emit(op::Quantize{}, {cast(x, DType::kF32), scaling.scale, scaling.zero});
}

Operand dequantize(const Operand& q, const Operand& scale, const Operand& zero, int64_t axis = 1,
                   int64_t block = 0) {
  const Scaling scaling = scaling_for(q, scale, zero, q.dtype(), axis, block);
  return emit(op::Dequantize{}, {q, scaling.scale, scaling.zero});
}

/// The input at `index`, by the scale and zero point that follow it.
Operand real_input(Context& c, int index, int64_t axis = 1) {
  return dequantize(c[index], c[index + 1], c.optional(index + 2), axis);
}

/// `y`, by the scale at `index` and the zero point after it. The first input gives the type.
Operand quantized_output(Context& c, const Operand& y, int index) {
  return quantize(y, scaling_for(y, c[index], c.optional(index + 1), c[0].dtype()));
}

Operand quantize_linear(Context& c) {
  c.ignore({"saturate", "precision"});
  const int64_t stated = c.integer("output_dtype", 0);
  return quantize(c[0], scaling_for(c[0], c[1], c.optional(2),
                                    stated == 0 ? DType::kU8 : dtype_from_onnx(stated),
                                    c.integer("axis", 1), c.integer("block_size", 0)));
}

Operand dequantize_linear(Context& c) {
  c.ignore({"output_dtype"});  // One of the floating-point types.
  return dequantize(c[0], c[1], c.optional(2), c.integer("axis", 1), c.integer("block_size", 0));
}

/// Fits the range of `x`, with 0 in it, to u8.
Scaling measure(const Operand& x) {
  const Axes all = axes_between(0, x.rank());
  const Operand low = binary(op::Binary::kMin, reduce(op::Reduce::kMin, x, all), like(x, 0));
  const Operand high = binary(op::Binary::kMax, reduce(op::Reduce::kMax, x, all), like(x, 0));
  const Operand scale = select(equal(high, low), like(x, 1), (high - low) / like(x, 255));
  return {scale, quantize(unary(op::Unary::kNeg, low), scaling_for(low, scale, {}, DType::kU8))};
}

Operand dynamic_quantize(Context& c) {
  const Scaling scaling = measure(c[0]);
  return c.set_outputs(
      {quantize(c[0], scaling), reshape(scaling.scale, {}), reshape(scaling.zero, {})});
}

/// Sums of integers, made in f32, as i32. Models cast them straight back, and then get `sums`.
Operand as_integers(const Operand& sums) {
  Operand integers = cast(unary(op::Unary::kRound, sums), DType::kI32);
  integers.set_float_form(sums);
  return integers;
}

Operand integer_convolution(Context& c) {
  const Operand x = dequantize(c[0], {}, c.optional(2));
  return as_integers(convolve(c, x, dequantize(c[1], {}, c.optional(3), 0), {}));
}

Operand integer_matmul(Context& c) {
  const Operand a = dequantize(c[0], {}, c.optional(2), -2);
  return as_integers(matmul(a, dequantize(c[1], {}, c.optional(3), -1)));
}

Operand linear_convolution(Context& c) {
  const Operand bias = c.has(8) ? dequantize(c[8], c[1] * c[4], {}, 0) : Operand();
  const Operand x = real_input(c, 0);
  return quantized_output(c, convolve(c, x, real_input(c, 3, 0), bias), 6);
}

Operand linear_matmul(Context& c) {
  const Operand a = real_input(c, 0, -2);
  return quantized_output(c, matmul(a, real_input(c, 3, -1)), 6);
}

Operand linear_gemm(Context& c) {
  const Operand a = real_input(c, 0);
  Operand y = scaled_product(c, a, real_input(c, 3, c.flag("transB") ? 0 : 1));
  if (c.has(6)) y = y + cast(c[6], DType::kF32) * (c[1] * c[4] * c.real("alpha", 1));
  return c.has(7) ? quantized_output(c, y, 7) : y;
}

Operand dynamic_matmul(Context& c) {
  const Scaling scaling = measure(c[0]);
  const Operand a = dequantize(quantize(c[0], scaling), scaling.scale, scaling.zero);
  const Operand y = matmul(a, real_input(c, 1, -1));
  return c.has(4) ? y + c[4] : y;
}

Operand integer_matmul_to_float(Context& c) {
  const Operand a = dequantize(c[0], c[2], c.optional(4), -2);
  const Operand y = matmul(a, dequantize(c[1], c[3], c.optional(5), -1));
  return c.has(6) ? y + c[6] : y;
}

Operand linear_binary(Context& c, op::Binary::Kind kind) {
  const Operand a = real_input(c, 0);
  return quantized_output(c, binary(kind, a, real_input(c, 3)), 6);
}

Operand linear_unary(Context& c, op::Unary::Kind kind, float alpha = 0) {
  return quantized_output(c, unary(kind, real_input(c, 0), alpha), 3);
}

Operand linear_concat(Context& c) {
  Operands parts;
  for (int i = 2; i < c.input_count(); i += 3) parts.push_back(real_input(c, i));
  const Operand y = concat(parts, c.axis(c[2].rank()));
  return quantize(y, scaling_for(y, c[0], c[1], c[2].dtype()));
}

Operand linear_where(Context& c) {
  const Operand a = real_input(c, 1);
  return quantized_output(c, select(c[0], a, real_input(c, 4)), 7);
}

Operand linear_pool(Context& c, bool global) {
  c.expect("channels_last", 0);
  const Operand x = real_input(c, 0);
  return quantized_output(c, global ? global_pool(op::Reduce::kMean, x) : average_pool(c, x), 3);
}

Operand linear_softmax(Context& c) {
  return quantized_output(c, softmax(c, real_input(c, 0), c.integer("opset")), 3);
}

}  // namespace

OperatorTable quantized_operators() {
  return {
      {"ConvInteger", integer_convolution},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize},
      {"MatMulInteger", integer_matmul},
      {"QLinearConv", linear_convolution},
      {"QLinearMatMul", linear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", integer_matmul_to_float},
      {"com.microsoft.QGemm", linear_gemm},
      {"com.microsoft.QLinearAdd", [](Context& c) { return linear_binary(c, op::Binary::kAdd); }},
      {"com.microsoft.QLinearAveragePool", [](Context& c) { return linear_pool(c, false); }},
      {"com.microsoft.QLinearConcat", linear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", [](Context& c) { return linear_pool(c, true); }},
      {"com.microsoft.QLinearLeakyRelu",
       [](Context& c) { return linear_unary(c, op::Unary::kLeakyRelu, c.real("alpha", 0.01F)); }},
      {"com.microsoft.QLinearMul", [](Context& c) { return linear_binary(c, op::Binary::kMul); }},
      {"com.microsoft.QLinearSigmoid",
       [](Context& c) { return linear_unary(c, op::Unary::kSigmoid); }},
      {"com.microsoft.QLinearSoftmax", linear_softmax},
      {"com.microsoft.QLinearWhere", linear_where},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace besra::lowering
