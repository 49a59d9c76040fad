#pragma once

// The layers that end single-shot detectors, in ONNX's own operators. A Session runs all of them,
// and a Detector only those before the NMS. They take one image.

#include "detect/model.hpp"
#include "network/writer.hpp"

namespace besra::ssd {

struct Suppression {
  bool background = false;      ///< Class 0 is no class.
  bool across_classes = false;  ///< Only each box's best class enters one common NMS.
  float score = 0;
  float iou = 0.3F;
  int64_t per_class = 0;  ///< The most that leave NMS; 0 for all.
  int64_t total = 0;
  int64_t top_k = 0;  ///< The most of each class that enter it; 0 for all.
  bool counts_last_pixel = false;
};

/// The K boxes that NMS keeps, best first.
struct Kept {
  std::string boxes;
  std::string scores;
  std::string classes;  ///< As floats.
};

/// Takes corners [1, N, 4] and scores [1, N, classes].
Kept suppress(Writer& writer, const Suppression& rule, const std::string& boxes,
              std::string scores);
/// [K, 6]: class, score and corners.
std::string as_rows(Writer& writer, const Kept& kept);

/// Caffe's DetectionOutput.
struct DetectionOutput {
  enum Coding { kCorner, kCenterSize, kCornerSize };

  int64_t classes = 0;
  int64_t background = 0;
  Coding coding = kCorner;
  bool variance_in_target = false;
  bool y_first = false;
  bool clip = false;
  Suppression suppression;
};

/// Takes offsets, scores and priors. Gives [1, 1, K, 7]: image, class, score, x1, y1, x2, y2.
std::string write_detection_output(Writer& writer, Head& head, const DetectionOutput& layer,
                                   const Names& inputs);

/// The corners [1, N, 4] of boxes that `offsets` move and stretch from priors, which have these
/// `centres` and `sizes` [N, 2]. All have their pairs in one order.
std::string decode_center_size(Writer& writer, const std::string& offsets,
                               const std::string& centres, const std::string& sizes);

/// TensorFlow's four results, padded with zeros to `rule.total`: boxes, classes, scores and their
/// count. Its `boxes` are y1, x1, y2, x2, both here and there.
Names write_padded_detections(Writer& writer, Head& head, const Suppression& rule,
                              const std::string& boxes, const std::string& scores);

}  // namespace besra::ssd
