#include "formats/tflite/tflite.hpp"

#include "core/text.hpp"
#include "formats/tflite/builtins.hpp"
#include "formats/tflite/metadata.hpp"
#include "formats/tflite/post_process.hpp"

namespace besra {
namespace tflite {
namespace {

using tensorflow::Operation;
using Indices = std::vector<int>;

constexpr int kCustom = 32;

class Importer {
 public:
  Importer(std::string_view file, const schema::Model& root, const schema::SubGraph& subgraph)
      : file_(file),
        root_(root),
        subgraph_(subgraph),
        codes_(tables_of(root.operator_codes())),
        tensors_(w_, file, root, subgraph) {}

  Model run() && {
    for (const int input : numbers_of(subgraph_.inputs())) tensors_.add_input(input);
    int index = 0;
    for (const schema::Operator* entry : tables_of(subgraph_.operators())) {
      with_context(fmt::format("operator {}", index++), [&] { add_operator(*entry); });
    }
    for (const int output : numbers_of(subgraph_.outputs())) tensors_.add_output(output);
    model_.network = std::move(w_).finish();
    require(!model_.network.inputs.empty() && !model_.network.outputs.empty(),
            "has no input or no output");
    if (Shape& shape = model_.network.inputs[0].shape;
        !model_.head.family.empty() && !shape.empty()) {
      shape[0] = 1;
    }
    adopt_metadata(model_, root_, file_, own_nms_);
    return std::move(model_);
  }

 private:
  void add_operator(const schema::Operator& entry) {
    const std::size_t index = entry.code_index();
    require(index < codes_.size(), "there is no operator code {}", index);
    const schema::OperatorCode& codes = *codes_[index];
    const int code = std::max<int>(codes.short_code(), codes.code());
    const Indices inputs = numbers_of(entry.inputs());
    const Indices outputs = numbers_of(entry.outputs());
    require(!inputs.empty() && !outputs.empty(), ErrorCode::kUnsupported,
            "has no input or no output");
    w_.set_scope(tensors_.name(outputs[0]));
    if (code != kCustom) {
      const Builtin& builtin = builtin_of(code);
      return with_context(builtin.type, [&] { add_builtin(builtin, entry, inputs, outputs); });
    }
    const std::string_view name = view_of(codes.custom_code());
    require(name != "edgetpu-custom-op", ErrorCode::kUnsupported,
            "the model is compiled for an Edge TPU. Name the file that it was compiled from");
    require(name == "TFLite_Detection_PostProcess", ErrorCode::kUnsupported,
            "Besra lacks the custom operator '{}'", printable(name));
    with_context(name, [&] {
      const auto [results, rule] =
          write_post_process(w_, model_.head, tensors_, inputs, view_of(entry.custom_options()));
      define(outputs, results, false);
      own_nms_ = rule;
    });
  }

  void define(const Indices& outputs, const Names& values, bool exact) {
    require(values.size() == outputs.size(), "has {} outputs, not {}", outputs.size(),
            values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      translator_.follow(tensors_.define(outputs[i], values[i], exact), values[i]);
    }
  }

  void add_builtin(const Builtin& builtin, const schema::Operator& entry, const Indices& inputs,
                   const Indices& outputs) {
    if (builtin.type == "Cast" &&
        (tensors_.is_quantised(inputs[0]) || tensors_.is_quantised(outputs[0]))) {
      return tensors_.cast(inputs[0], outputs[0]);
    }
    Operation operation{
        std::string(builtin.type), {}, attributes_of(entry), tensors_.real_dtype(outputs[0])};
    const int64_t activation = operation.integer("activation");
    const bool filtered = builtin.type.find("Conv") != std::string_view::npos;
    if ((filtered || builtin.type == "FullyConnected") && inputs.size() >= 2) {
      tensors_.note_filter(inputs[1], inputs[0]);
    }
    for (const int input : inputs) {
      const bool is_filter = filtered && operation.inputs.size() == 1;
      operation.inputs.push_back(is_filter ? "" : tensors_.real(input));
    }
    Names results = filtered ? Names{convolve(operation, inputs)} : compute(operation, inputs);
    if (activation != 0) {
      constexpr const char* kActivations[] = {"Relu", "ReluN1To1", "Relu6", "Tanh"};
      require(activation <= std::ssize(kActivations), ErrorCode::kUnsupported,
              "Besra lacks the fused activation {}", activation);
      results = translator_.translate({kActivations[activation - 1], results});
    }
    const auto coded_alike = [&](int other) {
      return other < 0 || !is_float(tensors_.real_dtype(other)) ||
             tensors_.coded_alike(other, outputs[0]);
    };
    define(outputs, results,
           builtin.moves && activation == 0 && std::ranges::all_of(inputs, coded_alike) &&
               std::ranges::all_of(outputs, coded_alike));
  }

  std::string convolve(const Operation& op, const Indices& inputs) {
    require(inputs.size() >= 2, "needs a filter");
    require(op.has("strides"), "lacks its options");
    const bool transposed = op.type == "TransposeConv";
    const std::size_t bias_input = transposed ? 3 : 2;
    const std::string bias = bias_input < inputs.size() ? op.inputs[bias_input] : "";
    if (transposed)
      return translator_.deconvolve(op, op[2], tensors_.transposed(inputs[1], {3, 0, 1, 2}), bias);
    const Shape image = tensors_.shape(inputs[0]);
    const Shape filter = tensors_.shape(inputs[1]);
    require(filter.size() == 4 && filter[3] > 0, "cannot have a filter of the shape {}", filter);
    const bool depthwise = op.type == "DepthwiseConv2D";
    // A tensor that follows a computed shape may not know its channels.
    const int64_t channels = image.size() == 4 ? image[3] : filter[3];
    return translator_.convolve(
        op, tensors_.transposed(inputs[1], depthwise ? Ints{3, 0, 1, 2} : Ints{0, 3, 1, 2}), bias,
        depthwise ? channels : std::max<int64_t>(channels / filter[3], 1));
  }

  Names compute(Operation& op, const Indices& inputs) {
    if (op.type == "FullyConnected") return {fully_connected(op, inputs)};
    if (op.type == "ConcatV2") op.inputs.push_back(w_.integer(op.integer("axis")));
    // Old converters give the shape as an option, with or without an input that is no list.
    if (op.type == "Reshape" &&
        (inputs.size() < 2 || inputs[1] < 0 || tensors_.shape(inputs[1]).size() != 1)) {
      op.inputs = {op[0], w_.ints(op.integers("new_shape"))};
    }
    return translator_.translate(op);
  }

  std::string fully_connected(const Operation& op, const Indices& inputs) {
    require(!op.flag("shuffled"), ErrorCode::kUnsupported, "Besra lacks shuffled weights");
    const std::string matrix = w_.transpose(op[1], {1, 0});
    const Shape shape = tensors_.shape(inputs[1]);
    require(shape.size() == 2, "cannot have weights of the shape {}", shape);
    const std::string x = op.flag("keep_dims") ? op[0] : w_.reshape(op[0], {-1, shape[1]});
    const std::string y = w_.add("MatMul", {x, matrix});
    return inputs.size() > 2 && inputs[2] >= 0 ? w_.add("Add", {y, op[2]}) : y;
  }

  std::string_view file_;
  const schema::Model& root_;
  const schema::SubGraph& subgraph_;
  std::vector<const schema::OperatorCode*> codes_;
  Model model_{.format = "TFLite"};
  std::optional<ssd::Suppression> own_nms_;
  Writer w_;
  Tensors tensors_;
  tensorflow::Translator translator_{w_, model_.head};
};

}  // namespace
}  // namespace tflite

Model read_tflite(const Bytes& bytes) {
  using namespace tflite;
  const auto& root = verified_root<schema::Model>(bytes.text());
  const auto version = root.version();
  require(version == 3, ErrorCode::kUnsupported, "has version {} of TFLite's schema, not 3",
          version);
  const auto subgraphs = tables_of(root.subgraphs());
  require(!subgraphs.empty(), "holds no graph");
  return Importer(bytes.text(), root, *subgraphs[0]).run();
}

}  // namespace besra
