#pragma once

#include <array>
#include <optional>
#include <vector>

#include "eval/similarity.hpp"

namespace besra {

/// Precision at recalls of 0, 0.01, ... 1.
using Curve = std::array<double, 101>;

/// A figure is missing where no labelled object is of its kind.
struct Figure {
  std::string name;
  std::optional<double> value;
};

struct CategoryScores {
  int category = 0;
  int objects = 0;
  double ap = 0;
  double ap50 = 0;
  double recall = 0;
  Curve curve50{};
};

struct Scores {
  Task task = Task::kBoxes;
  std::vector<Figure> figures;             ///< COCO's, in its order: "map" and "map50" come first.
  std::vector<CategoryScores> categories;  ///< Those that have objects.
};

/// Average precision and recall as COCO defines them.
class CocoScorer {
 public:
  /// `most` is how many detections of a category count in one image.
  CocoScorer(Task task, int categories, int most);

  /// Each class id must be a category's index. Of equal scores, the one added first ranks first.
  void add(const Detections& detections, std::span<const Object> objects);
  Scores finish() const;

 private:
  static constexpr int kThresholds = 10;
  static constexpr int kSizes = 4;  ///< All, small, medium, large.

  /// What became of a detection, with one bit a threshold.
  struct Outcome {
    float score = 0;
    int rank = 0;  ///< Within its image and category.
    std::array<std::uint16_t, kSizes> hits{};
    std::array<std::uint16_t, kSizes> misses{};
  };
  struct Tally {
    std::array<int, kSizes> objects{};
    std::vector<Outcome> outcomes;
  };
  struct Sweep {
    Curve curve{};
    double recall = 0;
  };

  void match(std::vector<const Detection*> detections, std::span<const Object* const> objects,
             Size image, Tally& tally) const;
  static Sweep sweep(const Tally& sorted, int size, int threshold, int most);

  Task task_;
  int most_;
  std::vector<Tally> tallies_;
};

}  // namespace besra
