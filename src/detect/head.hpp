#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "besra/options.hpp"

namespace besra {

/// What NMS compares with the IoU threshold.
enum class Overlap {
  kIou,
  kIouInclusive,   ///< Sizes count both end pixels: x2 - x1 + 1.
  kDiou,           ///< IoU - (centre distance / enclosing diagonal)^(2 beta).
  kPolygon,        ///< Exact IoU of rotated boxes.
  kProbabilistic,  ///< Rotated boxes as Gaussians.
};

/// Thresholds that take the place of the common ones for one class.
struct ClassThresholds {
  std::optional<float> score;
  std::optional<float> iou;
  std::optional<int> top_k;
};

/// Which candidates become detections. A head holds the defaults, and a call overrides them.
struct Selection {
  float score = 0.25F;
  float iou = 0.45F;
  int top_k = 0;           ///< 0 for no limit.
  int max_detections = 0;  ///< 0 for no limit.
  NmsMode nms = NmsMode::kClass;
  Overlap overlap = Overlap::kIou;
  float diou_beta = 0.6F;
  bool multi_label = false;
  std::vector<int> classes;  ///< Empty for all.
  std::map<int, ClassThresholds> per_class;
};

/// `defaults` with what the call set. Throws kInvalidArgument for values that make no sense.
Selection overridden(Selection defaults, const DetectOptions& options);

/// One raw YOLO output, [N, anchors * (5 + classes), rows, columns], whose decoding is not in the
/// graph.
struct AnchorGrid {
  enum class Kind {
    kExponential,       ///< Darknet's [yolo]: logits, with size = anchor e^t.
    kSquared,           ///< Logits, with size = anchor (2 sigmoid(t))^2: YOLOv5 and YOLOR.
    kSquaredActivated,  ///< The same, but the sigmoid has been applied: new_coords=1.
    kRegion,            ///< Darknet's [region]: as kExponential, with anchors in cells.
    kGaussian,          ///< [Gaussian_yolo]: an uncertainty follows each of the four coordinates.
  };
  enum class Point { kCenter, kLeftTop, kRightBottom };

  int output = 0;  ///< An index into the network's outputs.
  Kind kind = Kind::kExponential;
  std::vector<std::array<float, 2>> anchors;  ///< Width and height, in input pixels.
  float scale_xy = 1;
  bool softmax = false;  ///< Class scores are a softmax, not sigmoids.
  Point point = Point::kCenter;
};

/// What a network's outputs mean, whatever the input's size.
struct Head {
  std::string family;  ///< A name from docs/models.md; empty while it is not known.
  int classes = 0;
  std::vector<AnchorGrid> grids;
  Selection defaults;
};

}  // namespace besra
