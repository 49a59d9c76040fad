#pragma once

#include <functional>

#include "besra/detector.hpp"
#include "eval/scorer.hpp"

namespace besra {

struct EvalJob {
  fs::path annotations;
  fs::path images;  ///< A data.yaml needs none.
  /// What is unset takes the values that docs/eval.md gives, not the model's.
  DetectOptions selection;
  int batch = 1;
  fs::path results;  ///< If set, gets the detections as a COCO result file.
  std::function<void(std::size_t total)> on_image;  ///< Called as each image is done.
  fs::path plot{};                                  ///< If set, gets as_svg().
  std::optional<bool> overwrite{};                  ///< Unset for the detector's option.
};

struct Evaluation {
  std::size_t images = 0;
  std::vector<Category> categories;
  /// Upright or rotated boxes, then masks and keypoints where the model and the labels have them.
  std::vector<Scores> tasks;
};

Evaluation evaluate(const Detector& detector, const EvalJob& job);

std::string as_json(const Evaluation& evaluation);
std::string as_table(const Evaluation& evaluation);
constexpr std::string_view kPlotOpening = "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 ";
/// Precision over recall at an IoU of 0.5, for the first task.
std::string as_svg(const Evaluation& evaluation);

}  // namespace besra
