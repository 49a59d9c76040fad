#pragma once

#include <map>

#include "arguments.hpp"
#include "detect/head.hpp"

namespace besra::cli {

/// What `--track` does. The weak boxes that keep a track alive are found, but not reported.
class Tracking {
 public:
  Tracking(const Arguments& arguments, const Head& head);

  /// What to detect with.
  const DetectOptions& selection() const { return selection_; }
  /// Each sequence has its own ids. Without `--track`, this does nothing.
  void update(int sequence, Detections& detections, double time);
  void end(int sequence) { trackers_.erase(sequence); }

 private:
  bool is_on_;
  DetectOptions selection_;
  TrackerOptions options_;
  float reported_ = 0;  ///< Boxes that score above this.
  std::map<int, Tracker> trackers_;
};

}  // namespace besra::cli
