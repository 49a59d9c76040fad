#include "export/suppress.hpp"

#include "formats/ssd/matrix_nms.hpp"

namespace besra {
namespace {

/// What the measure adds to each width and height; nothing for most.
Term pixel_of(Overlap overlap, const Picture& picture) {
  if (overlap == Overlap::kIouInclusiveInSource) return picture.scale;
  return overlap == Overlap::kIouInclusive ? picture.scale.constant({1, 1}) : Term{};
}

/// ONNX's own layer, which knows one threshold, plain IoU, and one class for each box.
Term by_layer(const Term& boxes, const Term& scores, bool by_class, float iou, const Term& pixel,
              int64_t enough) {
  Writer& w = *boxes.writer;
  const Term low = boxes.columns(0, 2);
  const Term high = pixel ? boxes.columns(2, 4) + pixel : boxes.columns(2, 4);
  // The layer would turn a box that is inside out into one that has an area.
  const Term measured = join({low, high.at_least(low)}, 1).reshape({1, -1, 4});
  const Term rivals = by_class ? scores : scores.largest(1);
  const std::string by_row = w.unsqueeze(w.transpose(rivals.name, {1, 0}), {0});
  // Rows of image, class and box. Runtimes differ on a score that equals the threshold.
  const std::string kept = w.add("NonMaxSuppression", {measured.name, by_row, w.ints({enough}),
                                                       w.floats({iou}), w.floats({1e-20F})});
  const auto column = [&](int64_t index) {
    return boxes.with(w.gather(kept, w.integer(index), 1));
  };
  const Term places = column(2).apply("Mul", {w.extent(rivals.name, 1)}) + column(1);
  const Term flat = rivals.reshape({-1});
  const Term left = flat.zeros().scattered(places, flat.apply("Gather", {places.name}));
  return scores.only_where(left.apply("Reshape", {rivals.apply("Shape").name}).above(0));
}

/// What distance_iou() takes off the IoU. `stretch` is 1 and the picture's aspect.
Term distance_penalty(const Term& a, const Term& b, float beta, const Term& stretch) {
  const auto squared_length = [&](const Term& sides) {
    const Term stretched = sides * stretch;
    return (stretched * stretched).sum(-1);
  };
  const auto centre = [](const Term& box) {
    return (box.columns(0, 2) + box.columns(2, 4)) * 0.5F;
  };
  const Term around =
      a.columns(2, 4).at_least(b.columns(2, 4)) - a.columns(0, 2).at_most(b.columns(0, 2));
  return (squared_length(centre(a) - centre(b)) / squared_length(around))
      .apply("Pow", {a.writer->scalar(beta)});
}

/// NMS spelled out: each round keeps the best candidate that is left, and drops those it overlaps.
Term by_loop(const Term& all_boxes, const Term& scores, const std::vector<float>& ious,
             const Selection& selection, const Picture& picture, int64_t enough) {
  Writer& w = *scores.writer;
  const Term flat = scores.reshape({-1});
  // The first place is always listed, since runtimes differ on empty tensors.
  const Term listed = flat.scattered(flat.with(w.ints({0})), flat.constant({1})).above(0);
  const Term places = listed.apply("NonZero").reshape({-1});
  const std::string classes = w.integer(std::ssize(ious));
  const Term candidates = flat.apply("Gather", {places.name});
  const Term class_ids = places.apply("Mod", {classes});
  const Term boxes = all_boxes.apply("Gather", {places.apply("Div", {classes}).name});
  const Term thresholds = flat.constant(ious).apply("Gather", {class_ids.name});
  const Term pixel = pixel_of(selection.overlap, picture);
  const Term stretch = picture.resized_size.columns(0, 1) / picture.resized_size;

  Writer body;
  body.set_scope("nms/round");
  const auto inside = [&](const Term& outer) { return outer ? Term{&body, outer.name} : Term{}; };
  body.input({"nms/round/number", DType::kI64});
  body.input({"nms/round/going_on", DType::kBool});
  const Term left{&body, body.input({"nms/round/left", DType::kF32, {-1}})};
  const Term kept{&body, body.input({"nms/round/kept", DType::kF32, {-1}})};
  const auto [score, place] = left.best(body.ints({1}));
  const Term box = inside(boxes).apply("Gather", {place.name});
  Term overlaps = ssd::write_iou(box, inside(boxes), inside(pixel));
  if (selection.overlap == Overlap::kDiou)
    overlaps =
        overlaps - distance_penalty(box, inside(boxes), selection.diou_beta, inside(stretch));
  Term dropped = overlaps.reshape({-1}).above(inside(thresholds));
  if (selection.nms == NmsMode::kClass) {
    const Term own = inside(class_ids).apply("Gather", {place.name});
    dropped = dropped.apply("And", {own.apply("Equal", {class_ids.name}).name});
  }
  const Term still_left =
      left.only_where(dropped.apply("Not")).scattered(place, left.constant({0}));
  body.output(still_left.largest(0).reshape({}).above(0).name, {"nms/round/goes_on", DType::kBool});
  body.output(still_left.name, {"nms/round/still_left", DType::kF32, {-1}});
  body.output(kept.scattered(place, score).name, {"nms/round/now_kept", DType::kF32, {-1}});

  const Names results = w.add_many(
      "Loop",
      {w.integer(enough), w.weight(make_scalar(true)), candidates.name, candidates.zeros().name}, 2,
      {{"body", std::make_shared<const Network>(std::move(body).finish())}});
  return flat.zeros().scattered(places, flat.with(results[1])).reshape({-1, std::ssize(ious)});
}

}  // namespace

Term write_suppression(const Term& boxes, const Term& scores, int classes,
                       const Selection& selection, const Picture& picture, int64_t enough) {
  if (selection.nms == NmsMode::kNone) return scores;
  Writer& w = *scores.writer;
  const bool by_class = selection.nms == NmsMode::kClass;
  if (selection.matrix) {
    require(
        by_class, ErrorCode::kUnsupported,
        "Matrix NMS cannot be exported across classes: give --nms class, or --iou for plain NMS");
    const Term lowered = ssd::write_matrix_nms(*selection.matrix, boxes,
                                               scores.with(w.transpose(scores.name, {1, 0})),
                                               pixel_of(selection.overlap, picture), "nms/round");
    return scores.with(w.transpose(lowered.name, {1, 0}));
  }
  std::vector<float> ious(classes, selection.iou);
  for (const auto& [id, own] : selection.per_class) {
    if (id >= 0 && id < classes && own.iou) ious[id] = *own.iou;
  }
  const bool is_plain = selection.overlap != Overlap::kDiou &&
                        std::ranges::count(ious, ious[0]) == classes &&
                        (by_class || !selection.multi_label);
  if (!is_plain) return by_loop(boxes, scores, ious, selection, picture, enough);
  return by_layer(boxes, scores, by_class, ious[0], pixel_of(selection.overlap, picture), enough);
}

}  // namespace besra
