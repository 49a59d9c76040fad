#include "resolve/resolve.hpp"

#include "core/text.hpp"
#include "detect/labels.hpp"
#include "heads/heads.hpp"
#include "heads/inputs.hpp"
#include "heads/metadata.hpp"

namespace besra {
namespace {

using namespace heads;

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

void settle_preprocess(Model& model, Preprocess own, std::optional<Size> size,
                       const PreprocessOptions& user) {
  const ImageInput image = image_input(model);
  if (model.preprocess) own = *model.preprocess;
  own.channels = image.channels;
  model.preprocess = overridden(overridden(own, model.stated_preprocess), user);
  if (size) model.preprocess->size = *size;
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
  Reading reading = read_head(model, size.value_or(Size{640, 640}));
  head.family = reading.family;
  model.evidence.merge(reading.evidence);

  require(options.anchors.empty() || reading.takes_anchors, ErrorCode::kInvalidArgument,
          "anchors are for raw heads that need them, and this {} head takes none", head.family);

  head.classes = reading.decoding.classes;
  const Overlap own_measure = reading.defaults.overlap;
  reading.defaults = selection_of({.defaults = reading.defaults}, head.stated);
  reading.defaults.overlap = own_measure;
  reading.defaults.per_class = std::move(head.defaults.per_class);
  head.defaults = std::move(reading.defaults);
  std::ranges::move(reading.notes, std::back_inserter(model.notes));
  settle_preprocess(model, reading.preprocess, size, options.preprocess);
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

}  // namespace besra
