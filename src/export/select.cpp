#include "export/select.hpp"

#include <numeric>

#include "core/log.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

/// For a model that sets no limit of its own.
constexpr int64_t kUsualCapacity = 300;

void warn_of_differences(const Head& head) {
  const Selection& selection = head.defaults;
  const bool varies_by_class = std::ranges::any_of(selection.per_class, [](const auto& entry) {
    return entry.second.iou || entry.second.top_k;
  });
  if (head.clustering || varies_by_class)
    warn("the export has one plain NMS in place of the DeepStream config's clustering");
  if (selection.nms != NmsMode::kNone && selection.overlap != Overlap::kIou)
    warn("the export's NMS measures plain IoU, so it may keep other boxes than the model's own");
}

/// Zeroes the scores, [N, classes], that are no candidates.
Term passing(const Decoded& decoded, const Selection& selection) {
  Writer& w = *decoded.scores.writer;
  Term scores = decoded.scores.reshape({decoded.count, decoded.classes});
  const auto at_least = [&](const Term& bound) {
    return scores.only_where(scores.apply("GreaterOrEqual", {bound.name}));
  };
  if (!selection.multi_label && decoded.classes > 1) {
    // Not a comparison with the largest: quantised scores often tie.
    Ints ids(decoded.classes);
    std::iota(ids.begin(), ids.end(), 0);
    const Term best = scores.apply("ArgMax", {}, {{"axis", int64_t{1}}});
    scores = scores.only_where(best.apply("Equal", {w.ints(ids)}));
  }
  scores = scores.only_where(
      scores.apply("Greater", {w.floats(score_thresholds(selection, decoded.classes))}));
  // A limit for each level only saves time, which a graph of fixed shapes cannot.
  if (selection.top_k > 0 && !selection.top_k_per_level &&
      selection.top_k < decoded.count * (selection.multi_label ? decoded.classes : 1)) {
    const Term pool = selection.multi_label ? scores : scores.largest(1);
    const Names best = w.add_many("TopK", {pool.reshape({-1}).name, w.ints({selection.top_k})}, 2);
    scores = at_least(scores.with(best[0]).columns(selection.top_k - 1, selection.top_k));
  }
  return scores;
}

/// The places in the flattened `scores` that NMS keeps. Their number depends on the data.
std::string survivors(const Decoded& decoded, const Term& scores, const Selection& selection,
                      int64_t capacity) {
  Writer& w = *scores.writer;
  const bool by_class = selection.nms == NmsMode::kClass;
  const std::string rivals =
      w.unsqueeze(w.transpose(by_class ? scores.name : scores.largest(1).name, {1, 0}), {0});
  // Rows of image, class and box. Runtimes differ on a score that equals the threshold.
  const std::string kept =
      w.add("NonMaxSuppression", {decoded.boxes.name, rivals, w.ints({capacity}),
                                  w.floats({selection.iou}), w.floats({1e-20F})});
  const std::string rows = w.gather(kept, w.integer(2), 1);
  const std::string classes =
      by_class ? w.gather(kept, w.integer(1), 1)
               : w.gather(w.add("ArgMax", {scores.name},
                                {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}}),
                          rows);
  return w.add("Add", {w.add("Mul", {rows, w.integer(decoded.classes)}), classes});
}

}  // namespace

Selected write_selection(const Decoded& decoded, const Head& head) {
  const Selection& selection = head.defaults;
  require(!decoded.angles || selection.nms == NmsMode::kNone, ErrorCode::kUnsupported,
          "ONNX has no NMS for rotated boxes: give --with-decoding in place of --with-nms");
  warn_of_differences(head);
  Writer& w = *decoded.scores.writer;
  w.set_scope("nms");
  const int64_t all = decoded.count * decoded.classes;
  const int64_t capacity =
      std::min(selection.max_detections > 0 ? selection.max_detections : kUsualCapacity, all);
  const Term scores = passing(decoded, selection);

  std::string pool = scores.reshape({all}).name;
  std::string places;
  if (selection.nms != NmsMode::kNone) {
    places = survivors(decoded, scores, selection, capacity);
    // Padding makes the shapes fixed again.
    pool = w.concat({w.gather(pool, places), w.floats(std::vector<float>(capacity))}, 0);
    places = w.concat({places, w.ints(Ints(capacity))}, 0);
  }
  const Names best = w.add_many("TopK", {pool, w.ints({capacity})}, 2);
  places = places.empty() ? best[1] : w.gather(places, best[1]);
  const std::string classes = w.integer(decoded.classes);
  return {.capacity = capacity,
          .candidates = w.add("Div", {places, classes}),
          .class_ids = w.add("Mod", {places, classes}),
          .scores = scores.with(best[0]),
          .is_filled = scores.with(w.add("Greater", {best[0], w.scalar(0)}))};
}

}  // namespace besra
