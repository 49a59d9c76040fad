#include "formats/ssd/output.hpp"

#include "detect/ssd_values.hpp"
#include "network/term.hpp"

namespace besra::ssd {
namespace {

constexpr int64_t kMostDetections = 1'000'000;

std::string swap_axes(Writer& w, const std::string& boxes) {
  return w.gather(boxes, w.ints({1, 0, 3, 2}), -1);
}

/// Puts all but the best `count` in each row of `scores` [1, classes, N] below any threshold.
std::string best_of_each_class(Writer& w, const std::string& scores, int64_t count) {
  const Term all{&w, scores};
  const auto [best, places] = all.best(w.add("Min", {w.extents(scores, 2), w.ints({count})}), 2);
  const Term lowest = all.with(w.scalar(std::numeric_limits<float>::lowest()));
  return lowest.apply("Expand", {all.apply("Shape").name}).scattered(places, best, 2).name;
}

void state_head(Head& head, const Suppression& rule) {
  require(head.family.empty(), ErrorCode::kUnsupported, "a network may have only one such layer");
  require(rule.iou >= 0 && rule.iou <= 1, "the NMS threshold cannot be {}", rule.iou);
  require(rule.total <= kMostDetections, ErrorCode::kLimitExceeded,
          "{} detections are past the limit of {}", rule.total, kMostDetections);
  head.family = "ssd";
}

/// Suppresses, and shows the head "ssd" what enters.
Kept suppress_as_head(Writer& w, Head& head, const Suppression& rule, const std::string& boxes,
                      const std::string& scores) {
  state_head(head, rule);
  return suppress(w, rule, w.named(boxes, kBoxes),
                  w.named(scores, rule.background ? kScoresWithBackground : kScores));
}

std::string decode(Writer& w, const DetectionOutput& layer, std::string offsets,
                   const std::string& priors) {
  const std::string corners = w.reshape(w.slice(priors, 1, 0, 1), {-1, 4});
  offsets = w.reshape(offsets, {1, -1, 4});
  if (layer.y_first) offsets = swap_axes(w, offsets);
  if (!layer.variance_in_target) {
    offsets = w.add("Mul", {offsets, w.reshape(w.slice(priors, 1, 1, 2), {-1, 4})});
  }
  if (layer.coding == DetectionOutput::kCorner) return w.add("Add", {offsets, corners});
  const std::string low = w.slice(corners, 1, 0, 2);
  const std::string high = w.slice(corners, 1, 2, 4);
  const std::string sizes = w.add("Sub", {high, low});
  if (layer.coding == DetectionOutput::kCornerSize) {
    return w.add("Add", {w.add("Mul", {offsets, w.concat({sizes, sizes}, 1)}), corners});
  }
  return decode_center_size(w, offsets, w.affine(w.add("Add", {low, high}), 0.5F), sizes);
}

}  // namespace

Kept suppress(Writer& w, const Suppression& rule, const std::string& boxes, std::string scores) {
  if (rule.background) scores = w.slice(scores, 2, 1);
  const std::string by_class = w.transpose(
      rule.across_classes ? w.add("ReduceMax", {scores}, {{"axes", Ints{2}}}) : scores, {0, 2, 1});
  const auto limit = [&](int64_t count) { return w.ints({count > 0 ? count : kMostDetections}); };
  const std::string entering =
      rule.top_k > 0 ? best_of_each_class(w, by_class, rule.top_k) : by_class;
  const std::string measured =
      rule.counts_last_pixel ? w.add("Add", {boxes, w.floats({0, 0, 1, 1})}) : boxes;
  std::string chosen = w.add("NonMaxSuppression", {measured, entering, limit(rule.per_class),
                                                   w.floats({rule.iou}), w.floats({rule.score})});
  const std::string count = w.add("Min", {w.extents(chosen, 0, 1), limit(rule.total)});
  const Names best = w.add_many("TopK", {w.add("GatherND", {by_class, chosen}), count}, 2);
  chosen = w.gather(chosen, best[1]);
  const std::string rows = w.gather(chosen, w.integer(2), 1);
  const std::string classes =
      rule.across_classes
          ? w.gather(w.reshape(w.add("ArgMax", {scores}, {{"axis", 2}}), {-1}), rows)
          : w.gather(chosen, w.integer(1), 1);
  return {w.gather(w.squeeze(boxes, {0}), rows), best[0],
          w.affine(w.cast(classes, DType::kF32), 1, rule.background ? 1 : 0)};
}

std::string as_rows(Writer& w, const Kept& kept) {
  return w.concat({w.unsqueeze(kept.classes, {1}), w.unsqueeze(kept.scores, {1}), kept.boxes}, 1);
}

std::string decode_center_size(Writer& w, const std::string& offsets, const std::string& centres,
                               const std::string& sizes) {
  const std::string middle =
      w.add("Add", {w.add("Mul", {w.slice(offsets, 2, 0, 2), sizes}), centres});
  const std::string half =
      w.add("Mul", {w.add("Exp", {w.slice(offsets, 2, 2, 4)}), w.affine(sizes, 0.5F)});
  return w.concat({w.add("Sub", {middle, half}), w.add("Add", {middle, half})}, 2);
}

std::string write_detection_output(Writer& w, Head& head, const DetectionOutput& layer,
                                   const Names& inputs) {
  require(inputs.size() == 3, ErrorCode::kUnsupported,
          "takes offsets, scores and priors, not {} inputs", inputs.size());
  require(layer.classes > 0, "needs num_classes");
  require(layer.background <= 0 || layer.background >= layer.classes, ErrorCode::kUnsupported,
          "the background must be class 0, not {}", layer.background);
  Suppression rule = layer.suppression;
  rule.background = layer.background == 0;
  std::string boxes = decode(w, layer, inputs[0], inputs[2]);
  if (layer.clip) boxes = w.clip(boxes, 0, 1);
  const Kept kept =
      suppress_as_head(w, head, rule, boxes, w.reshape(inputs[1], {1, -1, layer.classes}));
  return w.unsqueeze(w.add("Pad", {as_rows(w, kept), w.ints({0, 1, 0, 0})}), {0, 1});
}

Names write_padded_detections(Writer& w, Head& head, const Suppression& rule,
                              const std::string& boxes, const std::string& scores) {
  require(rule.total > 0, "cannot give {} detections", rule.total);
  const Kept kept = suppress_as_head(w, head, rule, swap_axes(w, boxes), scores);
  const auto padded = [&](const std::string& rows, const Shape& shape) {
    const std::string zeros = w.add("ConstantOfShape", {w.ints(shape)});
    return w.unsqueeze(w.slice(w.concat({rows, zeros}, 0), 0, 0, rule.total), {0});
  };
  return {padded(swap_axes(w, kept.boxes), {rule.total, 4}), padded(kept.classes, {rule.total}),
          padded(kept.scores, {rule.total}), w.cast(w.add("Shape", {kept.scores}), DType::kF32)};
}

}  // namespace besra::ssd
