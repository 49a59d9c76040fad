#include "heads/heads.hpp"

#include "core/text.hpp"
#include "detect/exported_values.hpp"
#include "detect/labels.hpp"
#include "heads/families/families.hpp"
#include "heads/first_image.hpp"
#include "heads/fit.hpp"
#include "heads/input_reading.hpp"
#include "heads/inputs.hpp"
#include "heads/lift.hpp"
#include "heads/read.hpp"
#include "heads/second_stage.hpp"
#include "heads/stored.hpp"
#include "network/order.hpp"
#include "passes/passes.hpp"
#include "text/text_model.hpp"

namespace besra {
namespace {

using namespace heads;

LoweredModel lower_model(const Model& model, Size size, bool named) {
  Lowered plain = lower_for_one_image(model, size);
  LoweredModel lowered{model,
                       size,
                       named,
                       std::move(plain.graph),
                       std::move(plain.counts),
                       std::move(plain.interpreted)};
  if (!model.custom_head) take_roi_maps(lowered);
  return lowered;
}

std::string family_names() {
  std::vector<std::string_view> names;
  for (const Family& family : families()) names.push_back(family.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe_outputs(const LoweredModel& lowered) {
  const std::vector<ValueId> values =
      lowered.roi_output ? std::vector<ValueId>{} : lowered.outputs();
  std::vector<std::string> parts;
  for (const TensorInfo& output : lowered.model.network.outputs) {
    const Shape& shape = values.empty() ? output.shape : lowered.graph.shape(values[parts.size()]);
    parts.push_back(fmt::format("{} {}", printable(output.name), TensorType{output.dtype, shape}));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

const Family& family_named(std::string_view name) {
  const auto family = std::ranges::find(families(), name, &Family::name);
  require(family != families().end(), ErrorCode::kInvalidArgument,
          "there is no head '{}': choose from {}", printable(name), family_names());
  return *family;
}

HeadSpec read_as(const std::string& name, LoweredModel& lowered) {
  if (lowered.model.custom_head) return read_plugin_head(lowered);
  std::optional<HeadSpec> spec = family_named(name).read(lowered);
  require(spec.has_value(), ErrorCode::kUnsupported, "the outputs are not those of a {} head: {}",
          name, describe_outputs(lowered));
  return *std::move(spec);
}

HeadSpec recognize(LoweredModel& lowered, std::string& name) {
  require(!lowered.model.metadata.contains(exported::kDescription), ErrorCode::kUnsupported,
          "the inputs or outputs have changed since Besra exported this model, so the head and the "
          "pre-processing that it recorded no longer hold. Name the family with --head, and set "
          "its input with --size, --resize, --color, --mean and --std");
  require(lowered.metadata(kNoHead).empty(), ErrorCode::kUnsupported,
          "cannot tell what the outputs mean: {}. If it is meant so, name the family with --head, "
          "or take the bare tensors from "
          "`besra run`",
          printable(lowered.metadata(kNoHead)));
  decltype(Family::read) asked = nullptr;
  for (const Family& family : families()) {
    if (std::exchange(asked, family.read) == family.read) continue;
    if (std::optional<HeadSpec> spec = family.read(lowered)) {
      name = spec->family.empty() ? family.name : spec->family;
      return *std::move(spec);
    }
  }
  if (lowered.interpreted) {
    fail(ErrorCode::kUnsupported,
         "{}: its work depends on data in a way that cannot be planned, so only `besra run` and a "
         "Session can run it",
         describe(lowered.interpreted->layers.front()));
  }
  const std::string& problem = read_outputs(lowered).problem;
  require(problem.empty(), ErrorCode::kUnsupported,
          "cannot tell what the outputs mean ({}): {}. `besra run` gives the bare tensors",
          describe_outputs(lowered), problem);
  fail(ErrorCode::kUnsupported,
       "cannot tell what the outputs mean: {}. Name the family with --head ({}), and set its input "
       "with --size, --resize, --color, --mean and --std. `besra run` gives the bare tensors",
       describe_outputs(lowered), family_names());
}

/// Makes the values that the decoding reads the graph's outputs, and points the fields at those.
void expose_fields(Graph& graph, Decoding& decoding) {
  std::vector<ValueId> outputs;
  const auto expose = [&](Field& field) {
    if (!field.exists()) return;
    const auto index = std::ranges::find(outputs, field.output) - outputs.begin();
    if (index == std::ssize(outputs)) outputs.push_back(field.output);
    field.output = static_cast<int>(index);
  };
  for (Level& level : decoding.levels) {
    for (const auto member : kLevelFields) expose(level.*member);
  }
  expose(decoding.prototypes.field);

  std::vector<int64_t> sizes;
  for (ValueId& id : outputs) {
    sizes.push_back(graph.type(id).size());
    if (graph.type(id).dtype != DType::kF32) id = graph.add(op::Cast{DType::kF32}, {id}, "output");
  }
  check_bounds(decoding, sizes);
  graph.set_outputs(std::move(outputs));
}

DetectionGraph exposed(LoweredModel lowered, Decoding decoding) {
  follow_pixel_mask(lowered, decoding);
  expose_fields(lowered.graph, decoding);
  return {.graph = std::move(lowered.graph),
          .input_size = lowered.input,
          .decoding = std::move(decoding)};
}

DetectionGraph with_decoding(Graph graph, Decoding decoding, const Model& model, Size input_size) {
  add_calibration(decoding, model.head);
  return {.graph = std::move(graph),
          .input_roles = model.input_roles,
          .preprocess = *model.preprocess,
          .input_size = input_size,
          .decoding = std::move(decoding),
          .text = text_values_of(model)};
}

}  // namespace

HeadSpec read_head(const Model& model, Size size, const PreprocessOptions& chosen) {
  const auto lower_at = [&](Size at) { return lower_model(model, at, !model.head.family.empty()); };
  int lowerings = 0;
  HeadSpec result = read_with_input(model, size, chosen, lower_at, [&](LoweredModel& lowered) {
    ++lowerings;
    std::string family = model.head.family;
    HeadSpec spec = lowered.named ? read_as(family, lowered) : recognize(lowered, family);
    check_fit(lowered, spec);
    lift(lowered, spec);
    keep_prompted_classes(lowered, spec.decoding);
    spec.family = family;
    spec.lifted = std::make_shared<const DetectionGraph>(exposed(lowered, spec.decoding));
    return spec;
  });
  // The graph of a second lowering has been changed, and so will the network of Besra's own export.
  if (lowerings > 1 || result.family == "besra") result.lifted.reset();
  return result;
}

DetectionGraph make_detection_graph(const Model& model, Size input_size,
                                    const DetectionGraph* lifted) {
  DetectionGraph result = read_detection_graph(model, input_size, lifted);
  result.graph = taking_pixels(result.graph, model);
  result.graph = optimize(result.graph);
  return result;
}

DetectionGraph read_detection_graph(const Model& model, Size input_size,
                                    const DetectionGraph* lifted) {
  for (const auto& stored : model.readings) {
    if (stored->size == input_size)
      return with_decoding(lower_as_stored(model, *stored), stored->decoding, model, input_size);
  }
  if (lifted != nullptr && lifted->input_size == input_size)
    return with_decoding(lifted->graph, lifted->decoding, model, input_size);
  LoweredModel lowered = lower_model(model, input_size, true);
  lowered.keeps_own_selection = leaves_suppression_to_graph(model.head.defaults);
  HeadSpec spec = read_as(model.head.family, lowered);
  lift(lowered, spec);
  keep_prompted_classes(lowered, spec.decoding);
  DetectionGraph result = exposed(std::move(lowered), std::move(spec.decoding));
  const Decoding& decoding = result.decoding;
  // An engine may have been built when the classes of its list could not be counted.
  require(decoding.classes == model.head.classes ||
              !counts_its_classes(model.head.family, model.head.classes),
          ErrorCode::kUnsupported, "at the size {}x{} the head seems to have {} classes, not {}",
          input_size.width, input_size.height, decoding.classes, model.head.classes);
  require(model.readings.empty() || are_of_one_kind(decoding, model.readings.front()->decoding),
          ErrorCode::kUnsupported,
          "at the size {}x{} the head reads otherwise than when the engine was built: build the "
          "engine from its source model again, for that size",
          input_size.width, input_size.height);
  return with_decoding(std::move(result.graph), std::move(result.decoding), model, input_size);
}

}  // namespace besra
