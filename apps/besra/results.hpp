#pragma once

#include <string>
#include <vector>

#include "besra/detection.hpp"
#include "eval/data_set.hpp"

// One image's detections as text, in each of the formats of docs/cli.md.
namespace besra::cli {

/// A frame's place in its video.
struct Moment {
  std::int64_t frame = 0;
  double time = 0;
  std::optional<std::int64_t> dropped;  ///< By a live source, so far.
};

/// A picture's place in a file that holds several.
struct Page {
  int number = 1;  ///< From 1.
  int count = 1;
};

struct Origin {
  std::string source;
  std::optional<Moment> moment{};
  std::optional<Page> page{};
  std::optional<int> stream{};  ///< Of a file with several videos, from 0.
};

std::string as_table(const Origin& origin, const Detections& detections);
std::string as_json_line(const Origin& origin, const Detections& detections);
std::string as_yolo_lines(const Detections& detections);
/// One JSON object a detection, for COCO's list of results.
std::vector<std::string> as_coco_results(const ImageId& image, const Detections& detections,
                                         const std::vector<std::string>& labels);

}  // namespace besra::cli
