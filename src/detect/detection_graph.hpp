#pragma once

#include <span>
#include <vector>

#include "besra/detection.hpp"
#include "detect/decoding.hpp"
#include "detect/model.hpp"
#include "graph/graph.hpp"

namespace besra {

/// How the outputs of a DetectionGraph become candidates.
struct Decoding {
  int classes = 0;
  std::vector<Level> levels;
};

/// All that a back end needs to go from pixels to detections, for one image at one input size.
struct DetectionGraph {
  /// Optimised, with as much of its post-processing lifted into `decoding` as was recognised. The
  /// image input is f32 [1, H, W, C], and all outputs are f32.
  Graph graph;
  std::vector<InputRole> input_roles;
  Preprocess preprocess;
  Size input_size;
  Decoding decoding;
};

/// The content of an input that is not the image, for one image.
Tensor side_input(InputRole role, const TensorType& type, const Placement& placement);

/// Thresholds, decodes and suppresses one image's candidates on the host, and maps them back to the
/// source image. Labels are left empty.
Detections decode(const Decoding& decoding, std::span<const float* const> outputs,
                  const Placement& placement, const Selection& selection);

}  // namespace besra
