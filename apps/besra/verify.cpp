#include "backends/registry/registry.hpp"
#include "besra/image.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/device.hpp"
#include "core/text.hpp"
#include "eval/drift.hpp"
#include "formats/open.hpp"
#include "heads/heads.hpp"
#include "image/folder.hpp"
#include "lower/lower.hpp"
#include "made_up.hpp"
#include "plan/host_pipeline.hpp"
#include "quantize/quantize.hpp"
#include "runtime/prompt_encoder.hpp"
#include "survey.hpp"

namespace besra::cli {
namespace {

/// What rounding alone comes to over a deep network, with room to spare.
double usual_tolerance(const Options& options) {
  const bool on_gpu = parse_device(options.device).has_value();
  if (options.precision == Precision::kBf16) return 0.1;
  return on_gpu && options.precision != Precision::kFp32 ? 0.03 : 0.001;
}

std::vector<Drift> drift_on_image(const Model& model, const Image& image, Backend& backend) {
  const PlacedImage placed = place(*model.preprocess, Frame{image});
  DetectionGraph graph = read_detection_graph(model, placed.placement.input);
  graph.graph = taking_pixels(graph.graph, model);
  std::vector<Tensor> inputs = allocate(graph.graph.types(graph.graph.inputs()));
  ThreadPool pool(1);
  fill_inputs(graph, placed, inputs, pool);
  return measure_drift(graph.graph, inputs, backend);
}

std::vector<Drift> drift_on_images(const Model& model, const std::vector<std::string>& inputs,
                                   const Options& options, Backend& backend) {
  if (inputs.empty()) return drift_on_image(model, made_up_picture(), backend);
  std::vector<fs::path> paths;
  for (const std::string& input : inputs)
    std::ranges::move(list_images(input, options.recursive.value_or(false)),
                      std::back_inserter(paths));
  ProgressBar progress(paths.size());
  std::vector<Drift> worst;
  for (const fs::path& path : paths) {
    keep_worst(worst, drift_on_image(model, read_image(path, {options.levels}), backend));
    progress.advance();
  }
  return worst;
}

std::vector<Drift> drift_on_tensors(const Survey& found, Backend& backend) {
  require(found.input_shapes.has_value(), ErrorCode::kInvalidArgument,
          "the input's size is not fixed: give --size");
  const Graph graph = lower(found.model.network, *found.input_shapes).graph;
  std::vector<Tensor> inputs = made_up_inputs(found.model.network, *found.input_shapes, 1);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = inputs[i].to(graph.type(graph.inputs()[i]).dtype);
  return measure_drift(graph, inputs, backend);
}

}  // namespace

ExitStatus verify(const Arguments& arguments) {
  const OpenedModel opened = open_model(arguments.model, arguments.options);
  const Options& options = opened.config.options;
  const std::unique_ptr<Backend> backend = make_backend(options);
  const Survey found = survey(opened.model, options, {640, 480});
  const std::vector<Drift> drifts = with_context(opened.name, [&] {
    check_precision(opened.model.network, options.precision);
    if (found.head_problem.empty())
      return drift_on_images(specialized_for_defaults(found.model, options), arguments.inputs,
                             options, *backend);
    require(arguments.inputs.empty(), ErrorCode::kUnsupported, "{}", found.head_problem);
    return drift_on_tensors(found, *backend);
  });

  const double tolerance = arguments.tolerance.value_or(usual_tolerance(options));
  // In a whole run of a quantised model, numbers that round the other way add up.
  const double output_tolerance =
      arguments.tolerance.value_or(is_quantized(opened.model.network) ? 0.15 : tolerance);
  const auto limit_of = [&](const Drift& drift) {
    return drift.operation == "output" ? output_tolerance : tolerance;
  };
  const auto is_past = [&](const Drift& drift) { return drift.error > limit_of(drift); };
  print(fmt::format("  {:>8}  {:<14} {:<24} layer\n", "error", "operation", "output"));
  for (const Drift& drift : drifts) {
    print(fmt::format("{} {:8.1e}  {:<14} {:<24} {}\n", is_past(drift) ? '!' : ' ', drift.error,
                      drift.operation, to_string(drift.type), printable(drift.layer)));
  }
  const auto first = std::ranges::find_if(drifts, is_past);
  if (first != drifts.end()) {
    print_message(
        "error: ",
        fmt::format("the first layer that drifts is '{}' ({}): its error of {:.2g} is past {:g}",
                    first->layer, first->operation, first->error, limit_of(*first)));
    return kFailure;
  }
  print(fmt::format("Every layer is within {:g} of the reference; the largest error is {:.2g}.\n",
                    output_tolerance, std::ranges::max(drifts, {}, &Drift::error).error));
  return kSuccess;
}

}  // namespace besra::cli
