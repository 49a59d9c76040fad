// The operators that only move elements, or make them up.

#include "core/numbers.hpp"
#include "formats/paddle/operators.hpp"
#include "network/split.hpp"

namespace besra::paddle {
namespace {

using C = const OpContext&;

int64_t axis_of(C c) {
  require(!c.has("AxisTensor") && !c.has("Axis"), ErrorCode::kUnsupported,
          "Besra lacks an axis that is computed");
  return c.op.integer("axis");
}

std::string constant(C c, const Tensor& values) {
  const DType dtype = c.type("Out").dtype;
  return c.w.weight(values.to(is_float(dtype) ? DType::kF32 : dtype));
}

std::string filling(C c) {
  const std::string_view text = c.op.text("str_value");
  constexpr double kAny = std::numeric_limits<double>::infinity();
  const double number = text.empty() ? c.op.real("value") : parse_number(text, -kAny, kAny);
  return c.has("ValueTensor") ? c.w.reshape(c.in("ValueTensor"), {})
                              : constant(c, make_scalar(number));
}

Names fill(C c) {
  const std::string shape =
      c.has("X") ? c.w.add("Shape", {c.in()}) : c.list("ShapeTensor", "ShapeTensorList", "shape");
  return {c.w.add("Expand", {filling(c), shape})};
}

/// One extent of the shape is taken from the input.
Names fill_like_batch(C c) {
  Writer& w = c.w;
  const std::string shape = w.ints(c.op.integers("shape"));
  const int64_t from = c.op.integer("input_dim_idx");
  const int64_t to = c.op.integer("output_dim_idx");
  const Names extents{w.slice(shape, 0, 0, to), w.extents(c.in("Input"), from, from + 1),
                      w.slice(shape, 0, to + 1, Writer::kEnd)};
  return {w.add("Expand", {filling(c), w.concat(extents, 0)})};
}

Names assign_value(C c) {
  for (const char* key : {"fp32_values", "int32_values", "int64_values", "fp64_values"}) {
    const std::vector<double> values = c.op.numbers(key);
    if (!values.empty())
      return {c.w.reshape(constant(c, make_vector(values)), c.op.integers("shape"))};
  }
  fail(ErrorCode::kUnsupported, "has no values that Besra reads");
}

Names split(C c) {
  Writer& w = c.w;
  const int64_t axis = axis_of(c);
  const auto count =
      static_cast<int>(c.op.outputs.contains("Out") ? c.op.outputs.at("Out").size() : 0);
  if (c.op.integer("num") > 0) return w.add_many("Split", {c.in()}, count, {{"axis", axis}});
  return split_by_sizes(w, c.in(), axis, c.list("", "SectionsTensorList", "sections"), count);
}

Names slice(C c) {
  Writer& w = c.w;
  const std::string y =
      w.add("Slice",
            {c.in("Input"), c.list("StartsTensor", "StartsTensorList", "starts"),
             c.list("EndsTensor", "EndsTensorList", "ends"), w.ints(c.op.integers("axes")),
             c.op.type == "slice" ? "" : c.list("StridesTensor", "StridesTensorList", "strides")});
  const Ints dropped = c.op.integers("decrease_axis");
  return {dropped.empty() ? y : w.squeeze(y, dropped)};
}

/// Paddle passes over an axis that is longer than 1.
Names squeeze(C c) {
  const Shape& shape = c.type("X").shape;
  Ints axes = c.op.integers("axes");
  if (axes.empty()) return {c.w.add("Squeeze", {c.in()})};
  std::erase_if(
      axes, [&](int64_t axis) { return shape.at(axis < 0 ? axis + std::ssize(shape) : axis) > 1; });
  return {axes.empty() ? c.in() : c.w.squeeze(c.in(), axes)};
}

Names unsqueeze(C c) {
  require(!c.has("AxesTensor") && !c.has("AxesTensorList"), ErrorCode::kUnsupported,
          "Besra lacks axes that are computed");
  std::string y = c.in();
  for (const int64_t axis : c.op.integers("axes")) y = c.w.unsqueeze(y, {axis});
  return {y};
}

Names flatten(C c) {
  Writer& w = c.w;
  const int64_t last = c.op.integer("stop_axis");
  const std::string shape =
      w.concat({w.extents(c.in(), 0, c.op.integer("start_axis")), w.ints({-1}),
                w.extents(c.in(), last == -1 ? Writer::kEnd : last + 1)},
               0);
  return {w.add("Reshape", {c.in(), shape})};
}

Names stack(C c) {
  Names parts = c.all("X");
  for (std::string& part : parts) part = c.w.unsqueeze(part, {axis_of(c)});
  return {c.w.concat(parts, axis_of(c))};
}

/// An extent of -1 stays as it is.
Names expand(C c) {
  const std::string shape = c.list("Shape", "expand_shapes_tensor", "shape");
  return {c.w.add("Expand", {c.in(), c.w.add("Abs", {shape})})};
}

Names mesh(C c) {
  Writer& w = c.w;
  Names grids = c.all("X");
  Names extents;
  for (const std::string& line : grids) extents.push_back(w.add("Shape", {line}));
  for (std::size_t i = 0; i < grids.size(); ++i) {
    Ints along(grids.size() - i, 1);
    along[0] = -1;
    grids[i] = w.add("Expand", {w.reshape(grids[i], along), w.concat(extents, 0)});
  }
  return grids;
}

Names range(C c) {
  Writer& w = c.w;
  return {w.add("Range", {w.reshape(c.in("Start"), {}), w.reshape(c.in("End"), {}),
                          w.reshape(c.in("Step"), {})})};
}

}  // namespace

std::span<const OperatorKind> shape_operators() {
  static constexpr OperatorKind kKinds[] = {
      {"assign_value", assign_value},
      {"concat", [](C c) { return Names{c.w.concat(c.all("X"), axis_of(c))}; }},
      {"expand_v2", expand},
      {"fill_any_like", fill},
      {"fill_constant", fill},
      {"fill_constant_batch_size_like", fill_like_batch},
      {"flatten_contiguous_range", flatten},
      {"gather",
       [](C c) { return Names{c.w.gather(c.in(), c.w.reshape(c.in("Index"), {-1}), axis_of(c))}; }},
      {"meshgrid", mesh},
      {"range", range},
      {"reshape2",
       [](C c) {
         return Names{c.w.add("Reshape", {c.in(), c.list("Shape", "ShapeTensor", "shape")})};
       }},
      {"shape",
       [](C c) { return Names{c.w.cast(c.w.add("Shape", {c.in("Input")}), c.type("Out").dtype)}; }},
      {"slice", slice},
      {"split", split},
      {"squeeze2", squeeze},
      {"stack", stack, "Y"},
      {"strided_slice", slice},
      {"transpose2", [](C c) { return Names{c.w.transpose(c.in(), c.op.integers("axis"))}; }},
      {"unsqueeze2", unsqueeze},
  };
  return kKinds;
}

}  // namespace besra::paddle
