#include "heads/selection.hpp"

#include "detect/nms_values.hpp"

namespace besra::heads {
namespace {

std::optional<double> attribute(const Layer& layer, std::string_view name) {
  const auto found = layer.attributes.find(name);
  if (found == layer.attributes.end()) return std::nullopt;
  if (const auto* whole = std::get_if<int64_t>(&found->second)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<float>(&found->second)) return *real;
  return std::nullopt;
}

std::optional<double> constant_input(const Network& tail, const Layer& layer, std::size_t input) {
  if (input >= layer.inputs.size()) return std::nullopt;
  const auto found = tail.weights.find(layer.inputs[input]);
  if (found == tail.weights.end() || found->second.size() != 1) return std::nullopt;
  return to_vector<double>(found->second).front();
}

Table table_input(const Subject& subject, const Layer& layer, std::size_t input) {
  const std::vector<TensorInfo>& fed = subject.tail->inputs;
  const auto found = std::ranges::find(fed, layer.inputs[input], &TensorInfo::name);
  if (found == fed.end()) return {};
  return as_table(subject.graph, subject.graph.outputs()[found - fed.begin()]).value_or(Table{});
}

void set_thresholds(Selection& selection, std::optional<double> score, std::optional<double> iou) {
  if (score > 0 && score <= 1) selection.score = static_cast<float>(*score);
  if (iou > 0 && iou <= 1) selection.iou = static_cast<float>(*iou);
}

/// Exporters write huge numbers for "no limit".
int as_limit(std::optional<double> count) {
  return count > 0 && count < 1e6 ? static_cast<int>(*count) : 0;
}

std::optional<GraphNms> find_layer(const Subject& subject, const Network& tail,
                                   Selection defaults) {
  const auto layer = std::ranges::find_if(tail.layers, [](const Layer& each) {
    return (each.type == "NonMaxSuppression" || each.type == "EfficientNMS_TRT") &&
           each.inputs.size() >= 2;
  });
  if (layer == tail.layers.end()) return std::nullopt;

  GraphNms nms{.boxes = table_input(subject, *layer, 0),
               .scores = table_input(subject, *layer, 1),
               .selection = std::move(defaults)};
  Selection& selection = nms.selection;
  selection.nms = NmsMode::kClass;
  if (layer->type == "NonMaxSuppression") {
    nms.scores = nms.scores.transposed();
    nms.center_size = attribute(*layer, "center_point_box") == 1;
    set_thresholds(selection, constant_input(tail, *layer, 4), constant_input(tail, *layer, 3));
    // Its limit is for each class, so it is one on the total only where it sees a single class.
    if (nms.scores.columns == 1)
      selection.max_detections = as_limit(constant_input(tail, *layer, 2));
  } else {
    nms.center_size = attribute(*layer, "box_coding") == 1;
    if (attribute(*layer, "score_activation") == 1) nms.squash = Field::kSigmoid;
    const double background = attribute(*layer, "background_class").value_or(-1);
    if (background >= 0 && background < 1e6) nms.background = static_cast<int>(background);
    set_thresholds(selection, attribute(*layer, "score_threshold"),
                   attribute(*layer, "iou_threshold"));
    selection.max_detections = as_limit(attribute(*layer, "max_output_boxes"));
    if (attribute(*layer, "class_agnostic") == 1) selection.nms = NmsMode::kAgnostic;
  }
  if (nms.boxes.columns != 4 || nms.boxes.rows != nms.scores.rows) nms.boxes = nms.scores = {};
  selection.multi_label = nms.scores.columns > 1;
  return nms;
}

}  // namespace

std::optional<GraphNms> find_nms(const Subject& subject, Selection defaults) {
  if (!subject.tail) return std::nullopt;
  std::optional<GraphNms> found = find_layer(subject, *subject.tail, defaults);
  const ValueId boxes = subject.find(nms::kBoxes);
  const ValueId scores = subject.find(nms::kScores);
  const NamedNms& named = subject.model.head.named_nms;
  if (boxes == kNoValue || scores == kNoValue || !(found || named.matrix)) return found;

  if (!found) found = {.selection = std::move(defaults)};
  found->boxes = as_table(subject.graph, boxes).value_or(Table{});
  found->scores = as_table(subject.graph, scores).value_or(Table{}).transposed();
  if (found->boxes.columns != 4 || found->boxes.rows != found->scores.rows) return std::nullopt;
  found->selection.matrix = named.matrix;
  if (named.counts_last_pixel) found->selection.overlap = Overlap::kIouInclusive;
  return found;
}

}  // namespace besra::heads
