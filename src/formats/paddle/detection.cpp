// PaddleDetection's decoding and NMS.

#include "core/log.hpp"
#include "formats/paddle/operators.hpp"
#include "formats/ssd/output.hpp"

namespace besra::paddle {
namespace {

using C = const OpContext&;

/// Gives rows of class, score and corners, best first, and their count.
Names suppress(C c) {
  Writer& w = c.w;
  const bool matrix = c.op.type == "matrix_nms";
  require(c.type("Scores").rank() == 3 && c.op.real("nms_eta", 1) == 1, ErrorCode::kUnsupported,
          "Besra lacks a box for each class, and adaptive NMS");
  const int64_t background = c.op.integer("background_label");
  require(background < 0 || background >= c.type("Scores").shape[1], ErrorCode::kUnsupported,
          "Besra lacks a background class here");
  if (matrix) {
    warn("{}", c.model.notes.emplace_back(
                   "NMS: Matrix NMS, which lowers the scores of overlapping boxes, "
                   "is replaced by plain NMS, which drops them"));
  } else if (!c.op.flag("normalized", true)) {
    c.model.notes.emplace_back(
        "NMS: overlaps do not count a box's last pixel in, as Paddle's would");
  }
  const ssd::Suppression rule{
      .score = std::max(c.op.real("score_threshold"), c.op.real("post_threshold")),
      .iou = c.op.real("nms_threshold", Selection().iou),
      .per_class = c.op.integer("nms_top_k"),
      .total = c.op.integer("keep_top_k")};
  const ssd::Kept kept =
      ssd::suppress(w, rule, c.in("BBoxes"), w.transpose(c.in("Scores"), {0, 2, 1}));
  const char* count = matrix ? "RoisNum" : "NmsRoisNum";
  if (c.op.outputs.contains(count))
    c.set(count, {w.cast(w.add("Shape", {kept.scores}), DType::kI32)});
  return {ssd::as_rows(w, kept)};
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
      {"matrix_nms", suppress},      {"multiclass_nms", suppress},    {"multiclass_nms2", suppress},
      {"multiclass_nms3", suppress}, {"yolo_box", yolo_box, "Boxes"},
  };
  return kKinds;
}

}  // namespace besra::paddle
