#pragma once

#include <functional>

#include "detect/model.hpp"
#include "network/builder.hpp"

namespace besra::test {

/// Writes YOLO heads as their exporters spell them, on a backbone that only averages each cell.
/// Two that are asked for the same branches have the same weights. A black image scores low.
class TinyYolo {
 public:
  using Value = std::string;
  using Ints = std::vector<int64_t>;
  static constexpr int kClasses = 3;
  static constexpr std::array kStrides{8, 16};
  static constexpr std::array<std::array<float, 2>, 6> kAnchors{
      {{5, 7}, {9, 6}, {11, 13}, {15, 21}, {25, 17}, {30, 33}}};

  /// `batch` takes the place of the leading 1 in the shapes below.
  explicit TinyYolo(Size size = {96, 64}, int batch = 1);

  /// Puts convolutions that INT8 can take before the branches that follow. They spread each colour
  /// over four channels.
  void deepen();

  /// [1, channels, rows, columns]
  Value branch(int stride, int channels, float bias = 0);
  /// [1, channels, cells of all levels]
  Value joined(int channels, float bias = 0);
  /// [1, 3, rows, columns, 5 + classes]
  Value anchored_logits(int stride);

  /// [1, N, 5 + classes]
  Value yolov5();
  /// [1, N, 5 + classes], with the grid applied or not.
  Value yolox(bool decoded);
  /// [1, 4, N]. The centres are turned by `angles`, if there are any.
  Value distance_boxes(int bins, bool corners = false, const Value& angles = {});
  /// [1, 4 + classes, N]
  Value yolov8(int bins = 16, bool corners = false);
  /// [1, 3 count, N]
  Value keypoints(int count);

  Value add(std::string type, std::vector<Value> inputs, Attributes attributes = {}) {
    return net.add(std::move(type), std::move(inputs), std::move(attributes));
  }
  Value times(const Value& x, float factor) { return add("Mul", {x, net.scalar(factor)}); }
  Value plus(const Value& x, float term) { return add("Add", {x, net.scalar(term)}); }
  Value sigmoid(const Value& x) { return add("Sigmoid", {x}); }
  Value reshape(const Value& x, const Ints& shape) { return add("Reshape", {x, net.ints(shape)}); }
  Value transpose(const Value& x, Ints order = {0, 2, 1});
  Value slice(const Value& x, int64_t axis, int64_t first, int64_t end);
  Value concat(std::vector<Value> parts, int64_t axis);

  Value gather(const Value& x, int64_t axis, const Value& places) {
    return add("Gather", {x, places}, {{"axis", axis}});
  }
  Value as_floats(const Value& x) { return add("Cast", {x}, {{"to", int64_t{1}}}); }
  /// The largest along the last axis of three, which stays.
  Value largest(const Value& x) { return add("ReduceMax", {x}, {{"axes", Ints{2}}}); }
  /// A later output of the TopK or the EfficientNMS_TRT that gave `first`.
  static Value further(const Value& first, int which) { return fmt::format("{}#{}", first, which); }
  /// [K, 6] of box, score and class: what NonMaxSuppression keeps of boxes [1, N, 4] with scores
  /// [1, N, classes]. `settings` are its limit and its thresholds.
  Value suppressed(const Value& boxes, const Value& scores, const std::vector<Value>& settings,
                   bool centers);
  /// [1, k, 6]: the best k of all classes of the best k boxes, as YOLOv10 has it.
  Value best_pairs(const Value& boxes, const Value& scores, int64_t classes, int64_t k);

  /// Puts `change` between the image and the branches that follow.
  void change_features(const std::function<Value(const Value&)>& change) {
    image_ = change(image_);
  }

  Model finish(const std::vector<Value>& outputs);

  NetworkBuilder net;

 private:
  /// [1, 2, cells]: each cell's column and row, plus `shift`. A stride of 0 joins all levels.
  Value cells(float shift, int stride = 0);
  /// [1, 1, cells of all levels]
  Value strides();

  Size size_;
  int batch_;
  Value image_;
  int image_channels_ = 3;
};

}  // namespace besra::test
