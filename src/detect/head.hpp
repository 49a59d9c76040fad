#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "besra/options.hpp"
#include "detect/clustering.hpp"
#include "detect/overlap.hpp"
#include "detect/score_calibration.hpp"

namespace besra {

/// Thresholds that take the place of the common ones for one class.
struct ClassThresholds {
  std::optional<float> score;
  std::optional<float> iou;
  std::optional<int> top_k;  ///< How many of the class may leave NMS; 0 for all.
};

/// Paddle's Matrix NMS, which drops no box but lowers its score by how much better ones overlap it.
/// The score threshold then applies to what is left.
struct MatrixNms {
  float least_score = 0;  ///< Only boxes that score more enter it...
  int top_k = 0;          ///< ...and only so many of each class; 0 for all.
  bool gaussian = false;  ///< Otherwise scores decay linearly.
  float sigma = 2;
};

/// Which candidates become detections. A head holds the defaults, and a call overrides them.
struct Selection {
  ClassThresholds thresholds_of(int class_id) const {
    const auto own = per_class.find(class_id);
    return own == per_class.end() ? ClassThresholds{} : own->second;
  }

  float score = 0.25F;
  float iou = 0.45F;
  int top_k = 0;  ///< How many enter NMS; 0 for all.
  bool top_k_per_level = false;
  int max_detections = 0;  ///< How many leave it; 0 for all.
  NmsMode nms = NmsMode::kClass;
  Overlap overlap = Overlap::kIou;
  float diou_beta = 0.6F;
  bool multi_label = false;
  bool drops_empty_masks = false;  ///< A box whose mask has no pixel is then no detection.
  std::vector<int> classes;        ///< Empty for all.
  std::map<int, ClassThresholds> per_class;
  std::optional<MatrixNms> matrix;  ///< Takes the place of `iou`.
};

/// `defaults` with what the call set, which holds for every class. Throws kInvalidArgument for
/// values that make no sense.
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

/// What an importer knows of the NMS whose inputs it names as in detect/nms_values.hpp.
struct NamedNms {
  bool counts_last_pixel = false;
  std::optional<MatrixNms> matrix;
};

/// What a network's outputs mean, whatever the input's size.
struct Head {
  std::string family;  ///< A name from docs/models.md; empty while it is not known.
  int classes = 0;
  std::vector<AnchorGrid> grids;
  /// resolve() sets these to the family's, with `stated` on top, but keeps `per_class`. With
  /// `grids`, the importer's own stand in for the family's.
  Selection defaults;
  std::optional<Clustering> clustering;  ///< Follows the selection.
  /// What the model's files say. resolve() leaves only what `defaults` cannot hold: the tiles, and
  /// the user's limit on detections, which holds for all of them together.
  DetectOptions stated;
  /// Width and height in input pixels, finest level first, for raw heads.
  std::vector<std::array<float, 2>> anchors;
  NamedNms named_nms;
  std::optional<ScoreCalibration> score_calibration;
};

/// The head's defaults with what a call set. An IoU gives NMS to a model that has none.
Selection selection_of(const Head& head, const DetectOptions& options);
/// Throws kInvalidArgument if the options name a class that the head lacks.
void check_classes(const Head& head, const DetectOptions& options);
/// Whether it has NMS, or clustering in its place.
bool suppresses(const Head& head);
/// The call's tile size, or else the stored one.
std::optional<Size> tile_of(const Head& head, const DetectOptions& options);

}  // namespace besra
