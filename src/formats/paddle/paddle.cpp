#include "formats/paddle/paddle.hpp"

#include "core/text.hpp"
#include "formats/paddle/operators.hpp"

namespace besra {
namespace paddle {

Names OpContext::all(std::string_view slot) const {
  require(has(slot), "the input {} is missing", slot);
  Names names;
  for (const std::string_view variable : op.inputs.at(slot)) {
    require(values.contains(variable), ErrorCode::kUnsupported,
            "nothing that Besra reads makes '{}'", printable(variable));
    names.push_back(values[variable]);
  }
  return names;
}

const TensorType& OpContext::type(std::string_view slot) const {
  const Slots& slots = has(slot) ? op.inputs : op.outputs;
  require(slots.contains(slot) && program.variables.contains(slots.at(slot)[0]),
          "{} is not a tensor", slot);
  return program.variables.at(slots.at(slot)[0]);
}

std::string OpContext::like_input(double value) const {
  const DType dtype = type("X").dtype;
  return w.weight(make_scalar(value).to(is_float(dtype) ? DType::kF32 : dtype));
}

std::string OpContext::list(std::string_view whole, std::string_view entries,
                            std::string_view attribute) const {
  if (!has(whole) && !has(entries)) return w.ints(op.integers(attribute));
  Names parts = all(has(entries) ? entries : whole);
  for (std::string& part : parts) part = w.reshape(w.cast(part, DType::kI64), {-1});
  return w.concat(parts, 0);
}

void OpContext::set(std::string_view slot, const Names& results) const {
  const auto variables = op.outputs.find(slot);
  require(variables != op.outputs.end() && variables->second.size() == results.size(),
          "needs {} outputs as {}", results.size(), slot);
  for (std::size_t i = 0; i < results.size(); ++i) values[variables->second[i]] = results[i];
}

namespace {

void write_operator(const OpContext& c) {
  for (const char* key : {"data_format", "data_layout"}) {
    require(c.op.text(key) != "NHWC", ErrorCode::kUnsupported, "Besra reads only the layout NCHW");
  }
  for (const auto kinds :
       {arithmetic_operators(), image_operators(), shape_operators(), detection_operators()}) {
    const auto kind = std::ranges::find(kinds, c.op.type, &OperatorKind::type);
    if (kind == kinds.end()) continue;
    Names results = kind->write(c);
    // Before version 2.5, what would be a scalar has one axis.
    const bool drops_axes = c.op.type == "slice" || c.op.type.starts_with("reduce_");
    if (drops_axes && c.type(kind->output).shape == Shape{1})
      results[0] = c.w.reshape(results[0], {1});
    return c.set(kind->output, results);
  }
  fail(ErrorCode::kUnsupported, "Besra lacks this operator");
}

Model import_program(const Program& program, const std::vector<Tensor>& parameters) {
  Model model{.format = "Paddle"};
  Writer w;
  std::map<std::string_view, std::string> values;
  for (std::size_t i = 0; i < parameters.size(); ++i)
    values[program.parameters[i]] = w.weight(parameters[i]);
  std::map<int64_t, TensorInfo> inputs;
  std::map<int64_t, std::pair<std::string, TensorInfo>> outputs;
  for (const OpDesc& op : program.operators) {
    const std::string_view name = op.outputs.empty() ? "" : op.outputs.begin()->second[0];
    w.set_scope(std::string(name));
    with_context(fmt::format("operator '{}' ({})", printable(name), printable(op.type)), [&] {
      const OpContext c{w, model, program, op, values};
      if (op.type == "feed") {
        const TensorType& type = c.type("Out");
        inputs[op.integer("col")] = {values[name] = name, type.dtype, type.shape};
      } else if (op.type == "fetch") {
        const std::string value = c.in();
        outputs[op.integer("col")] = {value,
                                      {std::string(op.inputs.at("X")[0]), c.type("X").dtype}};
      } else {
        write_operator(c);
      }
    });
  }
  require(!inputs.empty() && !outputs.empty(), "is no inference model: it has no feed or no fetch");
  const bool suppresses =
      model.head.named_nms.matrix ||
      std::ranges::count(w.network().layers, "NonMaxSuppression", &Layer::type) > 0;
  for (auto& [column, input] : inputs) {
    if (suppresses && !input.shape.empty()) input.shape[0] = 1;
    w.input(input);
  }
  for (const auto& [column, output] : outputs) w.output(output.first, output.second);
  model.network = std::move(w).finish();
  return model;
}

}  // namespace
}  // namespace paddle

Model read_paddle_model(const ModelFile& program_file, const ModelFile& parameter_file) {
  using namespace paddle;
  const Program program =
      with_context(program_file.name, [&] { return read_program(program_file.bytes.text()); });
  const std::vector<Tensor> parameters = with_context(parameter_file.name, [&] {
    refuse_placeholder(parameter_file.bytes);
    return read_parameters(parameter_file.bytes.text(), program);
  });
  return with_context(program_file.name, [&] { return import_program(program, parameters); });
}

}  // namespace besra
