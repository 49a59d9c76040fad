#include "tracking.hpp"

#include <algorithm>

namespace besra::cli {

Tracking::Tracking(const Arguments& arguments, const Head& head)
    : is_on_(arguments.track), options_(arguments.tracker) {
  if (!is_on_) return;
  constexpr float kWeakest = 0.1F;
  // A lower threshold would change clusters and merged tiles, and undo the thresholds of classes.
  const bool merges = head.clustering || tile_of(head, selection_);
  const auto has_score = [](const auto& entry) { return entry.second.score.has_value(); };
  if (!merges && std::ranges::none_of(head.defaults.per_class, has_score)) {
    reported_ = head.defaults.score;
    selection_.score = std::min(reported_, kWeakest);
  }
  if (options_.score == kNotGiven) options_.score = reported_;
}

void Tracking::update(int sequence, Detections& detections, double time) {
  if (!is_on_) return;
  trackers_.try_emplace(sequence, options_).first->second.update(detections, time);
  const auto is_weak = [this](const Detection& d) { return d.score <= reported_; };
  // If there was room for a weak box, no reported one was left out.
  if (std::erase_if(detections.items, is_weak) > 0) detections.truncated = false;
}

}  // namespace besra::cli
