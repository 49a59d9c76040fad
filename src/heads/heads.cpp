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

namespace besra {
namespace {

using namespace heads;

Subject make_subject(const Model& model, Size size, bool named) {
  Lowered lowered = lower_for_one_image(model, size);
  Subject subject{model,
                  size,
                  named,
                  std::move(lowered.graph),
                  std::move(lowered.counts),
                  std::move(lowered.interpreted)};
  if (!model.custom_head) take_roi_maps(subject);
  return subject;
}

std::string family_names() {
  std::vector<std::string_view> names;
  for (const Family& family : families()) names.push_back(family.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe_outputs(const Subject& subject) {
  const std::vector<ValueId> values =
      subject.roi_output ? std::vector<ValueId>{} : subject.outputs();
  std::vector<std::string> parts;
  for (const TensorInfo& output : subject.model.network.outputs) {
    const Shape& shape = values.empty() ? output.shape : subject.graph.shape(values[parts.size()]);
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

Reading read_as(const std::string& name, Subject& subject) {
  if (subject.model.custom_head) return read_plugin_head(subject);
  std::optional<Reading> reading = family_named(name).read(subject);
  require(reading.has_value(), ErrorCode::kUnsupported,
          "the outputs are not those of a {} head: {}", name, describe_outputs(subject));
  return *std::move(reading);
}

Reading recognize(Subject& subject, Head& head) {
  require(!subject.model.metadata.contains(exported::kDescription), ErrorCode::kUnsupported,
          "the inputs or outputs have changed since Besra exported this model, so the head and the "
          "pre-processing that it recorded no longer hold. Name the family with --head, and set "
          "its input with --size, --resize, --color, --mean and --std");
  require(subject.metadata(kNoHead).empty(), ErrorCode::kUnsupported,
          "cannot tell what the outputs mean: {}. If it is meant so, name the family with --head, "
          "or take the bare tensors from "
          "`besra run`",
          printable(subject.metadata(kNoHead)));
  decltype(Family::read) asked = nullptr;
  for (const Family& family : families()) {
    if (std::exchange(asked, family.read) == family.read) continue;
    if (std::optional<Reading> reading = family.read(subject)) {
      head.family = reading->family.empty() ? family.name : reading->family;
      return *std::move(reading);
    }
  }
  if (subject.interpreted) {
    fail(ErrorCode::kUnsupported,
         "{}: its work depends on data in a way that cannot be planned, so only `besra run` and a "
         "Session can run it",
         describe(subject.interpreted->layers.front()));
  }
  const std::string& problem = read_outputs(subject).problem;
  require(problem.empty(), ErrorCode::kUnsupported,
          "cannot tell what the outputs mean ({}): {}. `besra run` gives the bare tensors",
          describe_outputs(subject), problem);
  fail(ErrorCode::kUnsupported,
       "cannot tell what the outputs mean: {}. Name the family with --head ({}), and set its input "
       "with --size, --resize, --color, --mean and --std. `besra run` gives the bare tensors",
       describe_outputs(subject), family_names());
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

DetectionGraph exposed(Subject subject, Decoding decoding) {
  follow_pixel_mask(subject, decoding);
  expose_fields(subject.graph, decoding);
  return {.graph = std::move(subject.graph),
          .input_size = subject.input,
          .decoding = std::move(decoding)};
}

DetectionGraph with_decoding(Graph graph, Decoding decoding, const Model& model, Size input_size) {
  add_calibration(decoding, model.head);
  return {.graph = std::move(graph),
          .input_roles = model.input_roles,
          .preprocess = *model.preprocess,
          .input_size = input_size,
          .decoding = std::move(decoding)};
}

}  // namespace

Reading read_head(const Model& model, Size size, const PreprocessOptions& chosen) {
  const auto lower_at = [&](Size at) {
    return make_subject(model, at, !model.head.family.empty());
  };
  int subjects = 0;
  Reading result = read_with_input(model, size, chosen, lower_at, [&](Subject& subject) {
    ++subjects;
    Head head = model.head;
    Reading reading = subject.named ? read_as(head.family, subject) : recognize(subject, head);
    check_fit(subject, reading);
    lift(subject, reading);
    reading.family = head.family;
    reading.lifted = std::make_shared<const DetectionGraph>(exposed(subject, reading.decoding));
    return reading;
  });
  // The graph of a second subject has been changed, and so will the network of Besra's own export.
  if (subjects > 1 || result.family == "besra") result.lifted.reset();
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
  Subject subject = make_subject(model, input_size, true);
  subject.keeps_own_selection = leaves_suppression_to_graph(model.head.defaults);
  Reading reading = read_as(model.head.family, subject);
  lift(subject, reading);
  Decoding& decoding = reading.decoding;
  // An engine may have been built when the classes of its list could not be counted.
  require(decoding.classes == model.head.classes ||
              !counts_its_classes(model.head.family, model.head.classes),
          ErrorCode::kUnsupported, "at the size {}x{} the head seems to have {} classes, not {}",
          input_size.width, input_size.height, decoding.classes, model.head.classes);
  follow_pixel_mask(subject, decoding);
  require(model.readings.empty() || are_of_one_kind(decoding, model.readings.front()->decoding),
          ErrorCode::kUnsupported,
          "at the size {}x{} the head reads otherwise than when the engine was built: build the "
          "engine from its source model again, for that size",
          input_size.width, input_size.height);
  expose_fields(subject.graph, decoding);
  return with_decoding(std::move(subject.graph), std::move(decoding), model, input_size);
}

}  // namespace besra
