// ByteTrack (Zhang and others, ECCV 2022): tracks take the strong boxes first, and then the weak.
#include "besra/tracker.hpp"

#include <algorithm>
#include <cmath>

#include "core/box_index.hpp"
#include "core/error.hpp"
#include "core/iou.hpp"
#include "track/matching.hpp"
#include "track/moving_box.hpp"

namespace besra {
namespace {

// The least IoU of a match, in each round.
constexpr float kStrongIou = 0.2F;
constexpr float kWeakIou = 0.5F;
constexpr float kDuplicateIou = 0.85F;
/// Models waver between classes such as car and truck, so another class only counts for less.
constexpr float kOtherClass = 0.6F;
constexpr double kOutageSteps = 4;

struct Track {
  enum class State { kNew, kFollowed, kLost };

  std::int64_t id;
  int class_id;
  track::MovingBox motion;
  double seen_at;
  State state;
  bool is_matched = true;
  Box expected{};
};

BoxIndex index_of(const auto& items, const auto& box_of) {
  std::vector<Box> boxes;
  std::ranges::transform(items, std::back_inserter(boxes), box_of);
  return BoxIndex(boxes);
}

}  // namespace

class Tracker::Impl {
 public:
  explicit Impl(const TrackerOptions& options) : options_(options) {
    require(options.score >= 0 && options.score <= 1, ErrorCode::kInvalidArgument,
            "a tracker's score must be from 0 to 1, not {}", options.score);
    require(options.lost_seconds >= 0, ErrorCode::kInvalidArgument,
            "a track cannot be lost for {} seconds", options.lost_seconds);
  }

  void update(Detections& detections, double time) {
    using enum Track::State;
    require(std::isfinite(time), ErrorCode::kInvalidArgument, "a frame's time cannot be {}", time);
    const bool is_first = !now_;
    advance_to(time);
    std::vector<Detection*> strong;
    std::vector<Detection*> weak;
    for (Detection& d : detections.items) {
      d.track_id.reset();
      (d.score > options_.score ? strong : weak).push_back(&d);
    }
    match(strong, {kFollowed, kLost}, kStrongIou);
    match(weak, {kFollowed}, kWeakIou);
    // A new track has no speed yet, and has shown its id, so it is held to no more than the others.
    match(strong, {kNew}, kStrongIou);
    match(weak, {kNew}, kWeakIou);
    lose_the_unmatched();
    for (Detection* d : strong) {
      d->track_id = ++last_id_;
      tracks_.push_back(
          {last_id_, d->class_id, track::MovingBox(d->box), time, is_first ? kFollowed : kNew});
    }
  }

 private:
  void advance_to(double time) {
    const double step = time - now_.value_or(time);
    now_ = time;
    // A long step is an outage only if it is not the usual one.
    const bool was_out = last_step_ > 0 && step > kOutageSteps * last_step_;
    last_step_ = step;
    std::erase_if(tracks_, [&](const Track& track) {
      return (was_out || !track.is_matched) &&
             std::abs(time - track.seen_at) > options_.lost_seconds;
    });
    for (Track& track : tracks_) {
      track.motion.predict(std::max(step, 0.0));
      track.expected = track.motion.box();
      track.is_matched = false;
    }
  }

  /// Gives boxes to the unmatched tracks in one of `states`, and leaves the rest in `boxes`.
  void match(std::vector<Detection*>& boxes, std::initializer_list<Track::State> states,
             float least) {
    if (boxes.empty()) return;
    const BoxIndex index = index_of(boxes, &Detection::box);
    std::vector<std::vector<track::Choice>> choices(tracks_.size());
    for (std::size_t row = 0; row < tracks_.size(); ++row) {
      const Track& track = tracks_[row];
      if (track.is_matched || std::ranges::count(states, track.state) == 0) continue;
      for (const int column : index.near(track.expected)) {
        const Detection& d = *boxes[column];
        const float likeness =
            upright_iou(track.expected, d.box) * (d.class_id == track.class_id ? 1 : kOtherClass);
        if (!(likeness >= least)) continue;
        choices[row].push_back({column, likeness * std::fmin(std::fmax(d.score, 1e-3F), 1.0F)});
      }
    }
    const std::vector<int> columns = track::best_matching(choices, static_cast<int>(boxes.size()));
    for (std::size_t row = 0; row < tracks_.size(); ++row) {
      if (columns[row] < 0) continue;
      Track& track = tracks_[row];
      Detection& d = *std::exchange(boxes[columns[row]], nullptr);
      d.track_id = track.id;
      if (d.score > options_.score) track.class_id = d.class_id;
      track.motion.observe(d.box);
      track.seen_at = *now_;
      track.state = Track::State::kFollowed;
      track.is_matched = true;
    }
    std::erase(boxes, nullptr);
  }

  /// A track that only doubles an older one ends here.
  void lose_the_unmatched() {
    const BoxIndex index = index_of(tracks_, &Track::expected);
    std::vector<Track> kept;
    for (Track& track : tracks_) {
      const auto is_doubled_by = [&](int place) {
        const Track& older = tracks_[place];
        return older.id < track.id && older.is_matched && older.class_id == track.class_id &&
               upright_iou(older.expected, track.expected) > kDuplicateIou;
      };
      if (!track.is_matched && track.state != Track::State::kNew) {
        // Not once it is lost: then it may be passing behind the other.
        if (track.state == Track::State::kFollowed &&
            std::ranges::any_of(index.near(track.expected), is_doubled_by))
          continue;
        track.state = Track::State::kLost;
        track.motion.stop_growing();
      }
      kept.push_back(track);
    }
    tracks_ = std::move(kept);
  }

  TrackerOptions options_;
  std::vector<Track> tracks_;  ///< Oldest first.
  std::optional<double> now_;
  double last_step_ = 0;
  std::int64_t last_id_ = 0;
};

Tracker::Tracker(const TrackerOptions& options) : impl_(std::make_unique<Impl>(options)) {}
Tracker::Tracker(Tracker&&) noexcept = default;
Tracker& Tracker::operator=(Tracker&&) noexcept = default;
Tracker::~Tracker() = default;

void Tracker::update(Detections& detections, double time) { impl_->update(detections, time); }

}  // namespace besra
