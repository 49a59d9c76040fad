// PaddleDetection's decoding and NMS.

#include "detect/nms_values.hpp"
#include "formats/paddle/operators.hpp"
#include "formats/ssd/matrix_nms.hpp"
#include "formats/ssd/output.hpp"

namespace besra::paddle {
namespace {

using C = const OpContext&;

/// PaddleDetection's threshold for what is worth showing. A model's own is for measuring mAP.
constexpr float kShownScore = 0.3F;

/// A limit of Paddle's, where a negative one is none, as one of Besra's.
int limit_of(C c, std::string_view name) {
  const int64_t count = c.op.integer(name, -1);
  require(count != 0, "a {} of 0 leaves no box", name);
  return static_cast<int>(std::clamp<int64_t>(count, 0, std::numeric_limits<int>::max()));
}

/// The boxes [1, N, 4] and the scores [1, classes, N], under the names that a head looks for.
std::pair<Term, Term> entering_nms(C c) {
  Writer& w = c.w;
  require(c.type("Scores").rank() == 3 && c.op.real("nms_eta", 1) == 1, ErrorCode::kUnsupported,
          "Besra lacks a box for each class, and adaptive NMS");
  const auto is_named = [](const Layer& layer) { return layer.outputs == Names{nms::kBoxes}; };
  require(std::ranges::none_of(w.network().layers, is_named), ErrorCode::kUnsupported,
          "a network may have only one such layer");
  Term scores{&w, c.in("Scores")};
  const int64_t background = c.op.integer("background_label");
  const int64_t classes = c.type("Scores").shape[1];
  if (background >= 0 && (classes < 0 || background < classes)) {
    const Term ids =
        scores.with(w.add("Range", {w.integer(0), w.extent(scores.name, 1), w.integer(1)}));
    scores = scores.only_where(
        ids.apply("Equal", {w.integer(background)}).apply("Not").reshape({-1, 1}));
  }
  c.model.head.named_nms.counts_last_pixel = !c.op.flag("normalized", true);
  return {scores.with(w.named(c.in("BBoxes"), nms::kBoxes)),
          scores.with(w.named(scores.name, nms::kScores))};
}

/// Gives rows of class, score and corners, best first, and sets their count.
Names as_results(C c, const ssd::Kept& kept, const char* count) {
  if (c.op.outputs.contains(count))
    c.set(count, {c.w.cast(c.w.add("Shape", {kept.scores}), DType::kI32)});
  return {ssd::as_rows(c.w, kept)};
}

Names multiclass_nms(C c) {
  const auto [boxes, scores] = entering_nms(c);
  const ssd::Suppression rule{.score = c.op.real("score_threshold"),
                              .iou = c.op.real("nms_threshold", Selection().iou),
                              .total = limit_of(c, "keep_top_k"),
                              .top_k = limit_of(c, "nms_top_k"),
                              .counts_last_pixel = c.model.head.named_nms.counts_last_pixel};
  const std::string by_box = c.w.transpose(scores.name, {0, 2, 1});
  return as_results(c, ssd::suppress(c.w, rule, boxes.name, by_box), "NmsRoisNum");
}

Names matrix_nms(C c) {
  Writer& w = c.w;
  const auto [all_boxes, scores] = entering_nms(c);
  const MatrixNms matrix{.least_score = c.op.real("score_threshold"),
                         .top_k = limit_of(c, "nms_top_k"),
                         .gaussian = c.op.flag("use_gaussian"),
                         .sigma = c.op.real("gaussian_sigma", 2)};
  require(matrix.sigma >= 0, "gaussian_sigma cannot be {}", matrix.sigma);
  const float threshold = std::max(0.0F, c.op.real("post_threshold"));
  const int total = limit_of(c, "keep_top_k");
  Head& head = c.model.head;
  head.named_nms.matrix = matrix;
  head.stated = {.score = std::clamp(threshold, kShownScore, 1.0F),
                 .top_k = 0,
                 .max_detections = total,
                 .multi_label = true};

  const Term boxes = all_boxes.reshape({-1, 4});
  const Term pixel = head.named_nms.counts_last_pixel ? boxes.constant({1, 1}) : Term{};
  const Term lowered =
      ssd::write_matrix_nms(matrix, boxes, scores.with(w.squeeze(scores.name, {0})), pixel,
                            "matrix_nms/round")
          .reshape({-1});
  Term count = lowered.above(threshold).as(DType::kI64).sum(0);
  if (total > 0) count = count.apply("Min", {w.ints({total})});
  const auto [best, places] = lowered.best(count.name);
  const std::string length = w.extent(boxes.name, 0);
  const Term rows = places.apply("Mod", {length});
  if (c.op.outputs.contains("Index")) c.set("Index", {w.unsqueeze(rows.as(DType::kI32).name, {1})});
  const Term classes = places.apply("Div", {length}).as(DType::kF32);
  return as_results(c, {w.gather(boxes.name, rows.name), best.name, classes.name}, "RoisNum");
}

/// Decodes a YOLOv3 head into the pixels of an image of the size ImgSize.
Names yolo_box(C c) {
  Writer& w = c.w;
  require(!c.op.flag("iou_aware"), ErrorCode::kUnsupported,
          "Besra lacks iou_aware within this operator");
  const std::vector<float> anchors = to_vector<float>(make_vector(c.op.numbers("anchors")));
  const int64_t count = std::ssize(anchors) / 2;
  const int64_t classes = c.op.integer("class_num");
  const std::string grid = w.extents(c.in(), 2);
  // [N, anchors, rows, columns, 5 + classes].
  const std::string fields = w.transpose(
      w.add("Reshape", {c.in(), w.concat({w.ints({0, count, -1}), grid}, 0)}), {0, 1, 3, 4, 2});
  const auto squashed = [&](int64_t first, int64_t last) {
    return w.add("Sigmoid", {w.slice(fields, 4, first, last)});
  };
  const auto as_xy = [&](const std::string& yx) {
    return w.cast(w.gather(yx, w.ints({1, 0}), -1), DType::kF32);
  };
  const auto places = [&](int axis) {
    return w.cast(w.add("Range", {w.integer(0), w.extent(c.in(), axis), w.integer(1)}),
                  DType::kF32);
  };
  const std::string cells =
      w.add("Add", {w.add("Mul", {w.reshape(places(3), {-1, 1}), w.floats({1, 0})}),
                    w.add("Mul", {w.reshape(places(2), {-1, 1, 1}), w.floats({0, 1})})});
  const float stretch = c.op.real("scale_x_y", 1);
  const std::string centres =
      w.add("Add", {w.affine(squashed(0, 2), stretch, (1 - stretch) / 2), cells});
  const std::string halves = w.add("Mul", {w.add("Exp", {w.slice(fields, 4, 2, 4)}),
                                           w.affine(w.reshape(w.floats(anchors), {count, 1, 1, 2}),
                                                    0.5F / c.op.real("downsample_ratio"))});
  const std::string image = w.reshape(as_xy(c.in("ImgSize")), {-1, 1, 1, 1, 2});
  const std::string pixels = w.add("Div", {image, as_xy(grid)});
  std::string low = w.add("Mul", {w.add("Sub", {centres, halves}), pixels});
  std::string high = w.add("Mul", {w.add("Add", {centres, halves}), pixels});
  if (c.op.flag("clip_bbox", true)) {
    low = w.add("Relu", {low});
    high = w.add("Min", {high, w.affine(image, 1, -1)});
  }
  const std::string objectness = squashed(4, 5);
  const std::string doubtful = w.add("Less", {objectness, w.scalar(c.op.real("conf_thresh"))});
  const auto listed = [&](const std::string& value, int64_t columns) {
    return w.reshape(w.add("Where", {doubtful, w.scalar(0), value}), {0, -1, columns});
  };
  c.set("Scores", {listed(w.add("Mul", {squashed(5, Writer::kEnd), objectness}), classes)});
  return {listed(w.concat({low, high}, 4), 4)};
}

}  // namespace

std::span<const OperatorKind> detection_operators() {
  static constexpr OperatorKind kKinds[] = {
      {"matrix_nms", matrix_nms},          {"multiclass_nms", multiclass_nms},
      {"multiclass_nms2", multiclass_nms}, {"multiclass_nms3", multiclass_nms},
      {"yolo_box", yolo_box, "Boxes"},
  };
  return kKinds;
}

}  // namespace besra::paddle
