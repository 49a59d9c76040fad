#pragma once

#include <span>
#include <vector>

#include "besra/detection.hpp"
#include "detect/decoding.hpp"
#include "detect/model.hpp"
#include "detect/roi_maps.hpp"
#include "graph/graph.hpp"

namespace besra {

/// The maps that each mask is a weighted sum of. They cover the whole input.
struct Prototypes {
  Field field;  ///< With one channel for each of a level's mask weights.
  int rows = 0;
  int columns = 0;
  bool cut_to_box = true;  ///< Otherwise a mask may lie anywhere in the image.
};

/// How the outputs of a DetectionGraph become candidates.
struct Decoding {
  /// What decoded coordinates are measured in.
  enum class Space { kInputPixels, kSourcePixels, kSourceFractions };

  int classes = 0;  ///< Class ids are below this.
  /// All have the same kinds of field, and the same number of extras.
  std::vector<Level> levels;
  std::vector<Prior> priors;
  Prototypes prototypes;
  RoiMaps roi_maps;  ///< They take the place of prototypes.
  Space space = Space::kInputPixels;
  std::optional<ScoreCalibration> calibration;

  /// Appends a level with one anchor for each of `level_priors`.
  void add(Level level, std::span<const Prior> level_priors);
  void add(const Level& level, const Prior& prior = {}) { add(level, std::span(&prior, 1)); }
};

/// Throws unless every field lies within its output, given the outputs' numbers of elements.
void check_bounds(const Decoding& decoding, std::span<const int64_t> output_sizes);

/// Gives the decoding the head's calibration of scores, which must fit its classes.
void add_calibration(Decoding& decoding, const Head& head);

/// All that a back end needs to go from pixels to detections, for one image at one input size.
struct DetectionGraph {
  /// Optimised, with as much of its post-processing lifted into `decoding` as was recognised. The
  /// image input is f32 [1, H, W, C], and all outputs are f32.
  Graph graph;
  std::vector<InputRole> input_roles;
  Preprocess preprocess;
  Size input_size;
  Decoding decoding;
  TextValues text;  ///< What a pipeline feeds until it is given other values.
};

/// The content of an input that is not the image, for one image.
Tensor side_input(InputRole role, const TensorType& type, const Placement& placement);

/// Thresholds, decodes and suppresses one image's candidates on the host, and maps them back to the
/// source image: the stages of stages.hpp in turn. Labels are left empty.
Detections decode(const Decoding& decoding, std::span<const float* const> outputs,
                  const Placement& placement, const Selection& selection);

}  // namespace besra
