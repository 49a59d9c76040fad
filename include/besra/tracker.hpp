#pragma once

#include <memory>

#include "besra/api.hpp"
#include "besra/detection.hpp"

namespace besra {

struct TrackerOptions {
  /// A box that scores above this may start a track. A weaker one can only continue one.
  float score = 0.25F;
  double lost_seconds = 1;  ///< How long an unseen object keeps its id.
};

/// Follows the objects of one video from frame to frame, by ByteTrack. For one thread at a time.
class BESRA_API Tracker {
 public:
  explicit Tracker(const TrackerOptions& options = {});
  Tracker(Tracker&&) noexcept;
  Tracker& operator=(Tracker&&) noexcept;
  ~Tracker();

  /// Sets the `track_id` of the next frame's detections. `time` is in seconds. For weak boxes to
  /// help, detect with a threshold below TrackerOptions::score, such as 0.1.
  void update(Detections& detections, double time);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
