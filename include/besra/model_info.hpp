#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "besra/options.hpp"
#include "besra/tensor.hpp"

namespace besra {

/// What a detector takes and gives.
struct DetectorInfo {
  std::string family{};    ///< A name from docs/models.md.
  Size input_size{};       ///< 0x0 where it follows each image.
  int stride = 0;          ///< Of the head's coarsest grid, in input pixels; 0 if it has no grids.
  int max_batch = 1;       ///< The most images that run as one.
  int max_detections = 0;  ///< For each image, unless a call says otherwise; 0 for no limit.
  int top_k = 0;           ///< The same for the boxes that enter NMS.
  bool has_nms = false;    ///< Unless a call says otherwise.
  /// Options::levels, or a config file's or an engine's: what to read picture files with.
  std::optional<Levels> levels{};
  bool takes_prompts = false;  ///< Its classes are those that DetectOptions::prompt names.
  int keypoint_count = 0;      ///< Of each detection.
  bool has_masks = false;
  bool has_rotated_boxes = false;
};

struct ModelInfo {
  std::vector<TensorInfo> inputs{};
  std::vector<TensorInfo> outputs{};
  AllowedShapes allowed{};
  std::optional<DetectorInfo> detector{};  ///< Unset where the head cannot be told.
  std::vector<std::string> labels{};
};

/// How long a stage of a call took, in milliseconds.
struct Timing {
  double mean = 0, median = 0, p90 = 0, p99 = 0;
};

/// Over the latest 1000 calls. A call that meets a new shape or batch is warm-up, and is left out.
/// On a GPU, `preprocess` is the upload, `network` all the kernels, and `postprocess` the
/// read-back.
struct Statistics {
  std::int64_t calls = 0;  ///< All that were not warm-up.
  Timing preprocess{};
  Timing network{};
  Timing postprocess{};
  Timing total{};
};

}  // namespace besra
