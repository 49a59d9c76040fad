#include "heads/heads.hpp"

#include "core/text.hpp"
#include "detect/exported_values.hpp"
#include "detect/labels.hpp"
#include "heads/families/families.hpp"
#include "heads/first_image.hpp"
#include "heads/inputs.hpp"
#include "heads/metadata.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

using namespace heads;

constexpr std::array kFields{&Level::classes,   &Level::objectness, &Level::uncertainties,
                             &Level::class_ids, &Level::count,      &Level::boxes,
                             &Level::angles,    &Level::keypoints,  &Level::mask_weights};

Subject make_subject(const Model& model, Size size, bool named) {
  Lowered lowered = lower_for_one_image(model, size);
  return {model, size, named, std::move(lowered.graph), std::move(lowered.tail)};
}

std::string family_names() {
  std::vector<std::string_view> names;
  for (const Family& family : families()) names.push_back(family.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe_outputs(const Subject& subject) {
  const std::vector<ValueId> values = subject.outputs();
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
  fail(ErrorCode::kUnsupported,
       "cannot tell what the outputs mean: {}. Name the family with --head ({}), and set its input "
       "with --size, --resize, --color, --mean and --std. `besra run` gives the bare tensors",
       describe_outputs(subject), family_names());
}

/// The input's size as far as it is known before the family is.
std::optional<Size> known_size(const Model& model, const ImageInput& image,
                               const PreprocessOptions& user) {
  std::optional<Size> size = user.size ? user.size : model.stated_preprocess.size;
  // An export may take any size, but resizes it to the one that its boxes are measured in.
  const bool is_export = model.head.family == "besra" && model.preprocess;
  const Size fixed = is_export ? model.preprocess->size : image.size;
  if (user.size) {
    require((fixed.width == 0 || fixed.width == size->width) &&
                (fixed.height == 0 || fixed.height == size->height),
            ErrorCode::kInvalidArgument,
            "the network's input is fixed at {}x{}, so it cannot take the size {}x{}", fixed.width,
            fixed.height, size->width, size->height);
  } else if (fixed != Size{}) {
    const int side = std::max(fixed.width, fixed.height);
    size = {fixed.width > 0 ? fixed.width : side, fixed.height > 0 ? fixed.height : side};
  }
  if (!size && model.preprocess && model.preprocess->size != Size{}) size = model.preprocess->size;
  if (size) overridden(Preprocess{}, {.size = size});  // Throws if it is out of range.
  return size;
}

void settle_preprocess(Model& model, const Subject& subject, Preprocess own,
                       std::optional<Size> size, const PreprocessOptions& user) {
  const ImageInput image = image_input(model);
  if (model.preprocess) {
    own = *model.preprocess;
  } else if (scales_pixels_itself(subject.graph, image)) {
    own.mean.fill(0);
    own.std.fill(1);
    model.notes.emplace_back("pre-processing: the network scales the pixels itself");
  }
  own.channels = image.channels;
  model.preprocess = overridden(overridden(own, model.stated_preprocess), user);
  if (size) model.preprocess->size = *size;
}

/// Makes the values that the decoding reads the graph's outputs, and points the fields at those.
void expose_fields(Graph& graph, Decoding& decoding) {
  std::vector<ValueId> outputs = decoding.on_host ? graph.outputs() : std::vector<ValueId>{};
  const auto expose = [&](Field& field) {
    if (!field.exists()) return;
    const auto index = std::ranges::find(outputs, field.output) - outputs.begin();
    if (index == std::ssize(outputs)) outputs.push_back(field.output);
    field.output = static_cast<int>(index);
  };
  for (Level& level : decoding.levels) {
    for (const auto member : kFields) expose(level.*member);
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

}  // namespace

void check_input_size(const Model& model, Size size) {
  known_size(model, image_input(model), {.size = size});
}

void complete_model(Model& model, const Options& options) {
  Head& head = model.head;
  const bool keeps_head = options.head.empty() || lowercase(options.head) == lowercase(head.family);
  if (model.settled && keeps_head && options.anchors.empty()) {
    if (options.preprocess.size) check_input_size(model, *options.preprocess.size);
    model.preprocess =
        overridden(overridden(*model.preprocess, model.stated_preprocess), options.preprocess);
    head.defaults = selection_of(head, head.stated);
    return settle_labels(model);
  }
  if (model.input_roles.empty()) model.input_roles = find_input_roles(model.network);
  if (!options.head.empty())
    head.family = model.custom_head ? options.head : lowercase(options.head);
  if (model.custom_head) head.family = model.custom_head->name();
  if (!options.anchors.empty()) {
    require(head.grids.empty(), "a Darknet model has its anchors in its cfg, and takes no others");
    head.anchors = options.anchors;
  }
  adopt_metadata(model);

  const std::optional<Size> size = known_size(model, image_input(model), options.preprocess);
  Subject subject = make_subject(model, size.value_or(Size{640, 640}), !head.family.empty());
  Reading reading = subject.named ? read_as(head.family, subject) : recognize(subject, head);

  require(options.anchors.empty() || reading.takes_anchors, ErrorCode::kInvalidArgument,
          "anchors are for raw heads that need them, and this {} head takes none", head.family);

  head.classes = reading.decoding.classes;
  const Overlap own_measure = reading.defaults.overlap;
  reading.defaults = selection_of({.defaults = reading.defaults}, head.stated);
  reading.defaults.overlap = own_measure;
  reading.defaults.per_class = std::move(head.defaults.per_class);
  head.defaults = std::move(reading.defaults);
  std::ranges::move(reading.notes, std::back_inserter(model.notes));
  settle_preprocess(model, subject, reading.preprocess, size, options.preprocess);
  settle_labels(model);
  if (model.labels.empty() && std::ssize(reading.labels) == head.classes) {
    model.labels = std::move(reading.labels);
  }
}

std::string complete_if_detector(Model& model, const Options& options) {
  Model completed = model;
  try {
    complete_model(completed, options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported || !options.head.empty() || model.settled) throw;
    return error.what();
  }
  model = std::move(completed);
  return {};
}

std::string settle(Model& model, const Options& options) {
  std::string head_problem = complete_if_detector(model, options);
  if (!head_problem.empty()) return head_problem;
  model.settled = true;
  model.stated_preprocess = {};
  // All else that was stated is in the head's defaults now.
  model.head.stated = {.tile = model.head.stated.tile,
                       .tile_overlap = model.head.stated.tile_overlap};
  return {};
}

DetectionGraph make_detection_graph(const Model& model, Size input_size) {
  DetectionGraph result = read_detection_graph(model, input_size);
  result.graph = taking_pixels(result.graph, model);
  result.graph = optimize(result.graph);
  return result;
}

DetectionGraph read_detection_graph(const Model& model, Size input_size,
                                    const OpenNetwork& open_tail) {
  Subject subject = make_subject(model, input_size, true);
  subject.open_tail = open_tail;
  Decoding decoding = read_as(model.head.family, subject).decoding;
  require(decoding.classes == model.head.classes, ErrorCode::kUnsupported,
          "at the size {}x{} the head seems to have {} classes, not {}", input_size.width,
          input_size.height, decoding.classes, model.head.classes);
  expose_fields(subject.graph, decoding);
  add_host_stages(decoding, model.head);
  return {.graph = std::move(subject.graph),
          .input_roles = model.input_roles,
          .preprocess = *model.preprocess,
          .input_size = input_size,
          .decoding = std::move(decoding)};
}

}  // namespace besra
