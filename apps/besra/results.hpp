#pragma once

#include <string>
#include <vector>

#include "besra/detection.hpp"
#include "core/file.hpp"

// One image's detections as text, in each of the formats of docs/cli.md.
namespace besra::cli {

/// A frame's place in its video.
struct Moment {
  std::int64_t frame = 0;
  double time = 0;
  std::optional<std::int64_t> dropped;  ///< By a live source, so far.
};

struct Origin {
  fs::path source;
  std::optional<Moment> moment{};
};

std::string as_table(const Origin& origin, const Detections& detections);
std::string as_json_line(const Origin& origin, const Detections& detections);
std::string as_yolo_lines(const Detections& detections);
/// One JSON object a detection, for COCO's list of results.
std::vector<std::string> as_coco_results(const fs::path& source, const Detections& detections,
                                         const std::vector<std::string>& labels);

}  // namespace besra::cli
