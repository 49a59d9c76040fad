#include "export/export.hpp"

#include "core/log.hpp"
#include "export/detector.hpp"
#include "formats/onnx/description.hpp"
#include "formats/onnx/onnx.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"
#include "network/order.hpp"
#include "resolve/explain.hpp"
#include "resolve/resolve.hpp"
#include "text/text_model.hpp"

namespace besra {
namespace {

std::vector<TensorType> output_types(const Network& network, const std::vector<Shape>& inputs) {
  const Lowered lowered = lower(network, inputs);
  std::vector<TensorType> types = lowered.graph.types(lowered.graph.outputs());
  if (lowered.has_fixed_outputs()) return types;
  std::vector<Tensor> zeros;
  for (const TensorType& type : std::exchange(types, {}))
    zeros.emplace_back(type.dtype, type.shape);
  for (const Tensor& result : lowered.finish(zeros))
    types.push_back({result.dtype(), Shape(result.rank(), -1)});
  return types;
}

/// ONNX wants at least the rank of each output, which not every format states.
void state_output_shapes(Model& model) {
  Network& network = model.network;
  if (std::ranges::count(network.outputs, Shape{}, &TensorInfo::shape) == 0) return;
  const bool is_fixed = std::ranges::all_of(network.inputs, [](const TensorInfo& input) {
    return std::ranges::count(input.shape, -1) == 0;
  });
  constexpr int kAnyExtent = 64;
  std::vector<Shape> shapes;
  for (const TensorInfo& input : network.inputs) {
    std::ranges::replace(shapes.emplace_back(input.shape), -1, kAnyExtent);
  }
  if (model.settled) shapes = input_shapes(model, place(*model.preprocess, {640, 640}).input);
  const std::vector<TensorType> types = output_types(network, shapes);
  for (std::size_t i = 0; i < types.size(); ++i) {
    TensorInfo& output = network.outputs[i];
    if (output.shape.empty()) output.shape = is_fixed ? types[i].shape : Shape(types[i].rank(), -1);
  }
}

void warn_of_other_domains(const Network& network) {
  const auto layer = std::ranges::find_if(network.layers, [](const Layer& candidate) {
    return !candidate.domain.empty() || candidate.custom || candidate.type.ends_with("_TRT");
  });
  if (layer != network.layers.end())
    warn("{} is not one of ONNX's own operators, so other runtimes may lack it", describe(*layer));
}

}  // namespace

std::string export_onnx(const OpenedModel& opened, const ExportOptions& with) {
  return with_context(opened.name, [&] {
    const Options& options = opened.config.options;
    check_operators(opened.model.network);
    Resolved resolved = resolve_if_detector(opened.model, options);
    const std::string& head_problem = resolved.head_problem;
    Engine engine{.model = std::move(resolved.model), .inputs = opened.inputs, .options = options};
    engine.options.batch = {};
    Model& model = engine.model;
    const bool adds = with.decoding || with.nms || with.preprocess;
    if (head_problem.empty()) {
      const InputOptions fixed = opened.image_options(model);
      model.preprocess = overridden(*model.preprocess, fixed.preprocess);
      require(!with.preprocess || !fixed.crop, ErrorCode::kUnsupported,
              "the engine's crop cannot go into the graph: leave out --with-preprocess");
      require(!with.preprocess || !options.levels, ErrorCode::kUnsupported,
              "levels apply as a picture's file is read, so they cannot go into the graph: give "
              "--levels auto, or leave out --with-preprocess");
      require(!adds || !takes_prompts(model), ErrorCode::kInvalidArgument,
              "decoding is written for known classes: give --prompt for each");
      if (adds) model = as_whole_detector(model, with);
      engine.inputs.clear();
      const auto image = std::ranges::min_element(model.input_roles) - model.input_roles.begin();
      if (fixed.crop) engine.inputs[model.network.inputs[image].name].crop = fixed.crop;
    } else {
      require(!adds && !has_callers_thresholds(model), ErrorCode::kUnsupported, "{}", head_problem);
      warn("the export will give bare tensors only: {}", head_problem);
    }
    if (model.text && model.text->encoder) model.text.reset();  // It is a model of its own.
    model.network = without_unused(std::move(model.network));
    state_output_shapes(model);
    warn_of_other_domains(model.network);
    return write_onnx(model.network, with_description(engine));
  });
}

}  // namespace besra
