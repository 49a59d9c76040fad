#pragma once

// What each family's makers use, and an exported file does not hold: pre-processing, priors and
// thresholds. What a file states or the user gives goes on top of a profile.

#include "heads/family.hpp"

namespace besra::heads {

/// Widths and heights in the input's pixels.
using Anchors = std::vector<std::array<float, 2>>;

struct Profile {
  /// What a family's head predicts for a box.
  enum Boxes {
    kAny,
    kDistances,       ///< The four sides' distances from a point in the cell.
    kAnchors,         ///< Changes to each of the cell's anchors.
    kCell,            ///< Changes to the cell itself.
    kSoftmaxQueries,  ///< A box for each query, whose last class is "no object".
    kSigmoidQueries,  ///< A box for each query, whose classes are scored apart.
  };

  std::string_view name;
  /// Its size counts only where the network leaves the size open.
  Preprocess preprocess{.size = {640, 640}};
  Selection defaults;
  /// A graph's own threshold below this only thins out the work of its NMS, and is not the default.
  float least_score = 0;
  std::vector<std::string> labels;
  Boxes boxes = kAny;
  /// Where distances start, in cells from the cell's top left corner.
  float point = 0.5F;
  /// How many bins the published models have for each distance; 1 for a plain number.
  std::vector<int> bins;
  /// The published models' anchors for each level, the finest first. One set for each number of
  /// levels.
  std::vector<std::vector<Anchors>> anchor_sets;

  /// Empty if no published model has this many levels.
  std::vector<Anchors> anchors(std::size_t levels) const;
};

const std::vector<Profile>& all_profiles();

/// A name without a row has the defaults above.
const Profile& profile_of(std::string_view family);

/// A spec that has the family's name and profile, and no decoding yet.
HeadSpec spec_of(std::string_view family);

/// Sets the mean and deviation that networks trained on ImageNet expect.
Preprocess with_imagenet_statistics(Preprocess preprocess) noexcept;

}  // namespace besra::heads
