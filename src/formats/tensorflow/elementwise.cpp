#include <numbers>

#include "formats/tensorflow/operation.hpp"

namespace besra::tensorflow {
namespace {

/// Those that differ from ONNX's in their name at most.
const std::map<std::string_view, const char*>& renamed() {
  static const std::map<std::string_view, const char*> kRenamed{{"Abs", "Abs"},
                                                                {"Add", "Add"},
                                                                {"AddN", "Sum"},
                                                                {"AddV2", "Add"},
                                                                {"Atan", "Atan"},
                                                                {"BiasAdd", "Add"},
                                                                {"Ceil", "Ceil"},
                                                                {"Cos", "Cos"},
                                                                {"Div", "Div"},
                                                                {"Elu", "Elu"},
                                                                {"Equal", "Equal"},
                                                                {"Erf", "Erf"},
                                                                {"Exp", "Exp"},
                                                                {"Floor", "Floor"},
                                                                {"Greater", "Greater"},
                                                                {"GreaterEqual", "GreaterOrEqual"},
                                                                {"HardSwish", "HardSwish"},
                                                                {"Less", "Less"},
                                                                {"LessEqual", "LessOrEqual"},
                                                                {"Log", "Log"},
                                                                {"LogicalAnd", "And"},
                                                                {"LogicalNot", "Not"},
                                                                {"LogicalOr", "Or"},
                                                                {"Maximum", "Max"},
                                                                {"Minimum", "Min"},
                                                                {"Mul", "Mul"},
                                                                {"Neg", "Neg"},
                                                                {"Pow", "Pow"},
                                                                {"Prelu", "PRelu"},
                                                                {"RealDiv", "Div"},
                                                                {"Reciprocal", "Reciprocal"},
                                                                {"Relu", "Relu"},
                                                                {"Round", "Round"},
                                                                {"SelectV2", "Where"},
                                                                {"Selu", "Selu"},
                                                                {"Sigmoid", "Sigmoid"},
                                                                {"Sign", "Sign"},
                                                                {"Sin", "Sin"},
                                                                {"Softplus", "Softplus"},
                                                                {"Sqrt", "Sqrt"},
                                                                {"Sub", "Sub"},
                                                                {"Tanh", "Tanh"}};
  return kRenamed;
}

std::string squared(Writer& w, const std::string& x) { return w.add("Mul", {x, x}); }

std::string floor_div(Translator& t, const Operation& op) {
  Writer& w = t.w;
  if (is_float(op.dtype)) return w.add("Floor", {w.add("Div", op.inputs)});
  return w.add("Div", {w.add("Sub", {op[0], w.add("Mod", op.inputs)}), op[1]});
}

std::string floor_mod(Translator& t, const Operation& op) {
  if (!is_float(op.dtype)) return t.w.add("Mod", op.inputs);
  return t.w.add("Sub", {op[0], t.w.add("Mul", {floor_div(t, op), op[1]})});
}

/// A condition of fewer axes than the values belongs to their first ones.
std::string select(Translator& t, const Operation& op) {
  Writer& w = t.w;
  const std::string ones = w.add("Pow", {w.add("Shape", {op[1]}), w.integer(0)});
  const std::string own = w.add("Shape", {op[0]});
  const std::string rest = w.add("Slice", {ones, w.add("Shape", {own}), w.ints({Writer::kEnd})});
  return w.add("Where", {w.add("Reshape", {op[0], w.concat({own, rest}, 0)}), op[1], op[2]});
}

std::string gelu(Translator& t, const Operation& op) {
  Writer& w = t.w;
  const std::string& x = op[0];
  const std::string curve =
      op.flag("approximate")
          ? w.add("Tanh",
                  {w.add("Mul", {x, w.affine(squared(w, x), 0.0356774081F, 0.7978845608F)})})
          : w.add("Erf", {w.add("Div", {x, w.scalar(std::numbers::sqrt2_v<float>)})});
  return w.affine(w.add("Mul", {x, w.affine(curve, 1, 1)}), 0.5F);
}

std::string batch_norm(Translator& t, const Operation& op) {
  Writer& w = t.w;
  require(!op.flag("is_training"), ErrorCode::kUnsupported,
          "is in training mode. Freeze the graph with is_training=False");
  const std::string deviation = w.add("Sqrt", {w.affine(op[4], 1, op.real("epsilon", 1e-4F))});
  const std::string scale = w.add("Div", {op[1], deviation});
  const std::string shift = w.add("Sub", {op[2], w.add("Mul", {op[3], scale})});
  return w.add("Add", {w.add("Mul", {op[0], scale}), shift});
}

/// The bounds of a range that the operation has as attributes or as its inputs 1 and 2.
std::array<float, 2> range_of(const Translator& t, const Operation& op) {
  if (op.inputs.size() == 1) return {op.real("min", -6), op.real("max", 6)};
  const std::vector<float> low = to_vector<float>(t.constant(op[1]));
  const std::vector<float> high = to_vector<float>(t.constant(op[2]));
  require(low.size() == 1 && high.size() == 1, ErrorCode::kUnsupported,
          "needs one range for the whole tensor");
  return {low[0], high[0]};
}

/// Rounds as the 8-bit model will, over a range that is nudged to make 0 exact.
std::string fake_quantize(Translator& t, const Operation& op) {
  Writer& w = t.w;
  require(op.integer("num_bits", 8) == 8, ErrorCode::kUnsupported, "Besra reads only 8 bits");
  const auto [low, high] = range_of(t, op);
  require(low < high && std::isfinite(high - low), "cannot have the range {} to {}", low, high);
  const float first = op.flag("narrow_range") ? 1 : 0;
  const float scale = (high - low) / (255 - first);
  const float zero = std::round(std::clamp(first - low / scale, first, 255.0F));
  const std::string x =
      first == 0 ? op[0] : w.clip(op[0], (1 - zero) * scale, (255 - zero) * scale);
  const std::string step = w.scalar(scale);
  const std::string origin = w.weight(make_scalar(static_cast<std::uint8_t>(zero)));
  return w.add("DequantizeLinear", {w.add("QuantizeLinear", {x, step, origin}), step, origin});
}

/// The 8-bit weights that the graph transform quantize_weights leaves.
std::string dequantize(Translator& t, const Operation& op) {
  const Tensor codes = t.constant(op[0]);
  const std::string mode = op.text("mode", "MIN_COMBINED");
  require(codes.dtype() == DType::kU8 && mode.starts_with("MIN_"), ErrorCode::kUnsupported,
          "Besra reads only quint8 in the modes MIN_FIRST and MIN_COMBINED");
  auto [low, high] = range_of(t, op);
  const float scale = (high - low) / 255;
  if (mode == "MIN_FIRST" && scale != 0) low = std::round(low / scale) * scale;
  Tensor values = codes.to(DType::kF32);
  for (float& value : values.values<float>()) value = low + value * scale;
  return t.w.weight(std::move(values));
}

}  // namespace

std::optional<std::string> write_elementwise(Translator& translator, const Operation& operation) {
  using T = Translator&;
  using Op = const Operation&;
  using Write = std::string (*)(T, Op);
  const Write same = [](T, Op op) { return op[0]; };
  static const std::map<std::string_view, Write> kComposed{
      {"Cast", [](T t, Op op) { return t.w.cast(op[0], op.dtype); }},
      {"CheckNumerics", same},
      {"ClipByValue",
       [](T t, Op op) { return t.w.add("Max", {t.w.add("Min", {op[0], op[2]}), op[1]}); }},
      {"Dequantize", dequantize},
      {"FakeQuantWithMinMaxArgs", fake_quantize},
      {"FakeQuantWithMinMaxVars", fake_quantize},
      {"FloorDiv", floor_div},
      {"FloorMod", floor_mod},
      {"FusedBatchNorm", batch_norm},
      {"FusedBatchNormV2", batch_norm},
      {"FusedBatchNormV3", batch_norm},
      {"Gelu", gelu},
      {"Identity", same},
      {"LeakyRelu",
       [](T t, Op op) {
         return t.w.add("LeakyRelu", {op[0]}, {{"alpha", op.real("alpha", 0.2F)}});
       }},
      {"NotEqual", [](T t, Op op) { return t.w.add("Not", {t.w.add("Equal", op.inputs)}); }},
      {"PlaceholderWithDefault", same},
      {"Relu0To1", [](T t, Op op) { return t.w.clip(op[0], 0, 1); }},
      {"Relu6", [](T t, Op op) { return t.w.clip(op[0], 0, 6); }},
      {"ReluN1To1", [](T t, Op op) { return t.w.clip(op[0], -1, 1); }},
      {"Rsqrt", [](T t, Op op) { return t.w.add("Reciprocal", {t.w.add("Sqrt", {op[0]})}); }},
      {"Select", select},
      {"Square", [](T t, Op op) { return squared(t.w, op[0]); }},
      {"SquaredDifference", [](T t, Op op) { return squared(t.w, t.w.add("Sub", op.inputs)); }},
      {"StopGradient", same},
  };
  if (const auto name = renamed().find(operation.type); name != renamed().end()) {
    return translator.w.add(name->second, operation.inputs);
  }
  const auto composed = kComposed.find(operation.type);
  if (composed == kComposed.end()) return std::nullopt;
  return composed->second(translator, operation);
}

}  // namespace besra::tensorflow
