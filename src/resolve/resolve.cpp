#include "resolve/resolve.hpp"

#include "core/text.hpp"
#include "detect/cluster.hpp"
#include "detect/labels.hpp"
#include "detect/tiling.hpp"
#include "heads/families/families.hpp"
#include "heads/heads.hpp"
#include "heads/input_reading.hpp"
#include "heads/inputs.hpp"
#include "heads/metadata.hpp"
#include "resolve/choices.hpp"
#include "resolve/explain.hpp"
#include "text/prompts.hpp"
#include "text/specialize.hpp"

namespace besra {
namespace {

using namespace heads;

constexpr const char* kFromTheGraph = "from what the graph computes";

/// The input's size as far as it is known before the family is.
std::optional<Size> known_size(const Model& model, const ImageInput& image,
                               const PreprocessOptions& user) {
  std::optional<Size> size = user.size ? user.size : model.stated_preprocess.size;
  // An export may take any size, but resizes it to the one that its boxes are measured in.
  const bool is_export = model.head.family == "besra" && model.preprocess;
  const Size graph_size = model.preprocess ? model.preprocess->graph_size : Size{};
  const Size fixed = is_export || graph_size != Size{} ? model.preprocess->size : image.size;
  if (graph_size != Size{} && size == graph_size) size = fixed;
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
  if (!size && model.text) size = size_of_positions(model.network);
  if (size) overridden(Preprocess{}, {.size = size});  // Throws if it is out of range.
  return size && fixed == Size{} ? as_ultralytics_rounds(model, *size) : size;
}

/// Adds evidence for the settings that `options` sets and that have none yet.
void record_missing(const Options& options, const Evidence& why, Model& model) {
  EvidenceBySetting more;
  record(options, why, more);
  model.evidence.merge(more);
}

bool is_given(const Model& model, const std::string& name) {
  const auto found = model.evidence.find(name);
  return found != model.evidence.end() && found->second.source == Evidence::kGiven;
}

/// Whether a config file set it, and no flag or option did.
bool is_from_config(const Model& model, const std::string& name) {
  return model.evidence.at(name).reason != kFromTheCaller;
}

/// Records what the user and the model's files say, where opening the model has not.
void record_sources(Model& model, const Options& options) {
  EvidenceBySetting given;
  record(options, {Evidence::kGiven, kFromTheCaller}, given);
  for (const auto& [name, why] : given) {
    if (!is_given(model, name)) model.evidence[name] = why;
  }
  const Evidence stated{Evidence::kStated, "from the model's files"};
  record_missing({.head = model.head.family,
                  .anchors = model.head.anchors,
                  .preprocess = model.stated_preprocess,
                  .detect = model.head.stated},
                 stated, model);
  if (!model.preprocess) return;
  // An engine of format 1 has no evidence.
  const Options own = options_of(model);
  record_missing(model.settled ? own : Options{.preprocess = own.preprocess}, stated, model);
}

/// Ultralytics and YOLOv5 write both, and pre-process all their detectors alike.
bool names_its_framework(const Model& model) {
  return model.metadata.contains("stride") && model.metadata.contains("names");
}

/// Whatever has no evidence by now is from the family's profile.
void record_profile(Model& model) {
  const Options own = options_of(model);
  record_missing({.head = own.head}, {Evidence::kProved, kFromTheGraph}, model);
  if (names_its_framework(model)) {
    PreprocessOptions fixed = own.preprocess;
    fixed.size.reset();
    record_missing({.preprocess = fixed},
                   {Evidence::kStated, "as in the framework that the metadata names"}, model);
  }
  record_missing(own, {Evidence::kAssumed, fmt::format("usual for {}", own.head)}, model);
}

/// Another family brings its own thresholds, so what was known of the last one's no longer holds.
void forget_thresholds(Model& model, const Options& options) {
  for (const SettingText& row : written_settings(options)) {
    if (row.group == Setting::Group::kSelection && row.value.empty())
      model.evidence.erase(row.name);
  }
  model.head.stated.max_detections.reset();
}

/// The prompts become the defaults of each call, and the names of the classes.
void resolve_prompts(Model& model, const Options& options) {
  if (!model.text && std::ranges::count(model.input_roles, InputRole::kText) > 0)
    model.text = std::make_shared<const TextModel>();
  Prompts& prompts = model.head.stated.prompt;
  if (!options.detect.prompt.empty()) prompts = options.detect.prompt;
  check_prompts(model, prompts);
  if (!takes_prompts(model)) return prompts.clear();
  check_text_model(model);
  require(
      image_input(model).batch == 1, ErrorCode::kUnsupported,
      "a network that takes prompts needs a batch of 1 or a dynamic one, but this is fixed at {}",
      image_input(model).batch);
  require(options.labels.empty(), ErrorCode::kInvalidArgument,
          "the prompts name this model's classes, so give --prompt in place of --labels");
  model.label_files.clear();
  model.labels = prompts;
  model.evidence.erase("labels");
}

/// A network that fails on Besra's own examples may be no detector at all, and still runs bare.
Model outline_for_head(const Model& model, const Options& options) {
  try {
    return outline_of(model);
  } catch (const Error& error) {
    if (!model.head.stated.prompt.empty() || !options.text_model.empty()) throw;
    fail(ErrorCode::kUnsupported, "{}", error.what());
  }
}

/// Takes the head, and whatever the files leave open, from the graph and the family's profile.
/// Returns the family's names of classes.
std::vector<std::string> adopt_head(Model& model, const Options& options, std::optional<Size> size,
                                    std::shared_ptr<const DetectionGraph>* lifted) {
  Head& head = model.head;
  if (model.settled) forget_thresholds(model, options);
  model.readings.clear();
  if (!options.head.empty())
    head.family = model.custom_head ? options.head : lowercase(options.head);
  if (model.custom_head) head.family = model.custom_head->name();
  if (!options.anchors.empty()) {
    require(head.grids.empty(), "a Darknet model has its anchors in its cfg, and takes no others");
    head.anchors = options.anchors;
  }
  const ImageInput image = image_input(model);
  // A network may not take sizes beyond those that its own pre-processing makes.
  Size trial{640, 640};
  if (model.preprocess) {
    const Size own = place(*model.preprocess, trial).input;
    if (own.width < trial.width && own.height < trial.height) trial = own;
  }
  const auto read = [&](const Model& detector) {
    return read_head(detector, size.value_or(trial), options.preprocess);
  };
  HeadSpec spec = takes_prompts(model) ? read(outline_for_head(model, options)) : read(model);
  head.family = spec.family;
  require(options.anchors.empty() || spec.takes_anchors, ErrorCode::kInvalidArgument,
          "anchors are for raw heads that need them, and this {} head takes none", head.family);

  if (lifted != nullptr) *lifted = spec.lifted;
  head.classes = spec.decoding.classes;
  head.defaults.per_class.merge(spec.defaults.per_class);
  spec.defaults.per_class = std::move(head.defaults.per_class);
  head.defaults = std::move(spec.defaults);
  if (image.size != Size{} && !is_given(model, "size"))
    model.evidence["size"] = {Evidence::kProved, "the network's input is fixed"};
  // The files describe the network without the nodes that were put before it.
  for (const char* name : {"size", "color", "mean", "std"}) {
    const auto own = spec.evidence.find(name);
    if (own != spec.evidence.end() && own->second.source == Evidence::kProved &&
        !is_given(model, name)) {
      model.evidence.erase(name);
    }
  }
  model.preprocess = spec.preprocess;
  // The spec has taken these through the graph's own nodes.
  PreprocessOptions& stated = model.stated_preprocess;
  stated.color.reset();
  stated.mean = stated.std = std::nullopt;
  model.evidence.merge(spec.evidence);
  record_missing({.head = head.family}, {Evidence::kProved, kFromTheGraph}, model);
  for (const std::string& reason : spec.declined) model.evidence["head"].reason += "; " + reason;
  std::ranges::move(spec.notes, std::back_inserter(model.notes));
  return std::move(spec.labels);
}

void resolve_preprocess(Model& model, const PreprocessOptions& given, std::optional<Size> size) {
  if (model.preprocess->graph_size != Size{}) size = model.preprocess->size;
  model.preprocess = overridden(overridden(*model.preprocess, model.stated_preprocess), given);
  if (size) model.preprocess->size = *size;
  model.stated_preprocess = {};
}

void resolve_selection(Model& model, const DetectOptions& given) {
  Head& head = model.head;
  Selection& selection = head.defaults;
  // A file's thresholds are for its own measure of overlap, and leave those of its classes alone.
  const Selection own = selection;
  selection = selection_of({.defaults = own}, head.stated);
  selection.overlap = own.overlap;
  selection.per_class = own.per_class;

  const Selection stated = selection;
  selection = selection_of(head, given);
  // A drafted config repeats the model's own threshold, which must not turn its NMS into a plain
  // one.
  if (given.iou == stated.iou && is_from_config(model, "iou")) {
    selection.overlap = stated.overlap;
    selection.matrix = stated.matrix;
  }
  if (selection.nms != stated.nms && !given.nms) model.evidence["nms"] = model.evidence.at("iou");
  if (head.clustering) head.clustering = overridden(*head.clustering, given);
  check_classes(head, given);
}

void resolve_tiles(Model& model, const DetectOptions& given) {
  Head& head = model.head;
  DetectOptions tiles{
      .tile = tile_of(head, given),
      .tile_overlap = given.tile_overlap ? given.tile_overlap : head.stated.tile_overlap,
      .prompt = head.stated.prompt};
  if (is_given(model, "max-detections")) tiles.max_detections = head.defaults.max_detections;
  // A config file's overlap may wait for a flag's size.
  require(tiles.tile || !given.tile_overlap || is_from_config(model, "tile-overlap"),
          ErrorCode::kInvalidArgument, "a tile overlap needs a tile size");
  if (tiles.tile) check_tiles(*tiles.tile, tiles.tile_overlap.value_or(kTileOverlap));
  head.stated = tiles;
}

}  // namespace

void check_input_size(const Model& model, Size size) {
  known_size(model, image_input(model), {.size = size});
}

Model resolve(Model model, const Options& options, std::shared_ptr<const DetectionGraph>* lifted) {
  const Head& head = model.head;
  const bool keeps_head =
      model.settled &&
      (options.head.empty() || lowercase(options.head) == lowercase(head.family)) &&
      (options.anchors.empty() || options.anchors == head.anchors);
  if (model.input_roles.empty()) model.input_roles = find_input_roles(model.network);
  if (!keeps_head) adopt_metadata(model);
  record_sources(model, options);
  resolve_prompts(model, options);
  std::vector<std::string> usual_labels;
  std::optional<Size> size;
  if (!keeps_head || options.preprocess.size)
    size = known_size(model, image_input(model), options.preprocess);
  if (!keeps_head) usual_labels = adopt_head(model, options, size, lifted);
  if (takes_prompts(model)) model.head.classes = static_cast<int>(model.labels.size());

  resolve_preprocess(model, options.preprocess, size);
  resolve_selection(model, options.detect);
  resolve_tiles(model, options.detect);
  if (!takes_prompts(model)) settle_labels(model);
  if (model.labels.empty() && !usual_labels.empty() && std::ssize(usual_labels) == head.classes) {
    model.labels = std::move(usual_labels);
    model.evidence["labels"] = {Evidence::kAssumed, fmt::format("usual for {}", head.family)};
  }
  if (!model.labels.empty() && !takes_prompts(model))
    model.evidence.try_emplace("labels", Evidence{Evidence::kStated, "from the model's files"});
  record_profile(model);
  model.settled = true;
  return model;
}

Resolved resolve_if_detector(const Model& imported, const Options& options) {
  try {
    return {resolve(imported, options)};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported || !options.head.empty() || imported.settled) throw;
    Model model = imported;
    const Options kept =
        merged(options, {.preprocess = model.stated_preprocess, .detect = model.head.stated});
    model.stated_preprocess = kept.preprocess;
    model.head.stated = kept.detect;
    return {std::move(model), error.what()};
  }
}

}  // namespace besra
