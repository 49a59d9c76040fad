#pragma once

// Seeded detections for the cut of a selection, made to show all that the selection does.

#include <random>

#include "heads/dropped.hpp"
#include "heads/family.hpp"
#include "heads/trace.hpp"

namespace besra::heads {

/// Plants pairs of overlapping candidates among others that score 0. Each class has a pair above
/// `score`, and more pairs lie below it. Half of the pairs overlap by nearly `iou`.
class Planter {
 public:
  Planter(const LoweredModel& lowered, const Decoding& candidates, const DroppedNodes& dropped,
          float score, float iou);

  /// False if the scores are not copies of values at the cut.
  bool can_plant() const;
  /// How many pairs there are in all.
  int pairs() const;
  /// Values for the cut with the pairs `first`, `first + step` and so on, and at most `most`.
  std::map<ValueId, Tensor> plant(int first, int step, int most);

 private:
  struct Place {
    const Level* level;
    int index;
  };

  float uniform(float low, float high);
  std::optional<Element> at_cut(Element element) const;
  void write(const Place& place, const Field& field, int channel, float value);
  void write_score(const Place& place, int class_id, float score);
  void write_rest(const Place& place, const Outline& box);
  void clear();

  const LoweredModel& lowered_;
  const Decoding& candidates_;
  const DroppedNodes& dropped_;
  Tracer tracer_;
  float score_;
  float iou_;
  std::mt19937 random_;
  std::map<ValueId, Tensor> values_;
};

}  // namespace besra::heads
