#include <unordered_map>

#include "detect/reach.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

constexpr auto kRankOrder = [](const Candidate& a, const Candidate& b) {
  return ranks_before(a, b);
};

/// Equal strips along one axis. The outer two reach to infinity.
struct Strips {
  float start = 0;
  float per_pixel = 0;
  int count = 1;

  int at(float position) const {
    const float strip = (position - start) * per_pixel;
    return strip > 0 ? static_cast<int>(std::min(strip, static_cast<float>(count - 1))) : 0;
  }
};

/// The boxes that suppress later ones of their class. Once there are many, a grid finds the near
/// ones, so that NMS takes about linear time.
class Suppressors {
 public:
  /// Whether holds(box, number) for any whose reach meets this one. It may see a box several times.
  bool any_near(const Outline& reach, const auto& holds) const {
    const auto hits = [&](const Entry& entry) {
      return meet(entry.reach, reach) && holds(entry.box, &entry - entries_.data());
    };
    if (cells_.empty() || covered_cells(reach) > kMostCells) {
      return std::ranges::any_of(entries_, hits);
    }
    const auto any_hits = [&](const std::vector<int>& members) {
      return std::ranges::any_of(members, [&](int member) { return hits(entries_[member]); });
    };
    for (int y = rows_.at(reach.y1); y <= rows_.at(reach.y2); ++y) {
      for (int x = columns_.at(reach.x1); x <= columns_.at(reach.x2); ++x) {
        if (any_hits(cells_[y * columns_.count + x])) return true;
      }
    }
    return any_hits(large_);
  }

  void add(const Outline& box, const Outline& reach) {
    entries_.push_back({reach, box});
    if (entries_.size() == next_layout_) {
      lay_out();
      next_layout_ *= 2;
    } else if (!cells_.empty()) {
      enter(static_cast<int>(entries_.size()) - 1);
    }
  }

 private:
  struct Entry {
    Outline reach;
    Outline box;
  };
  static constexpr int kMostCells = 36;
  static constexpr float kMostStrips = 256;

  int covered_cells(const Outline& reach) const {
    return (rows_.at(reach.y2) - rows_.at(reach.y1) + 1) *
           (columns_.at(reach.x2) - columns_.at(reach.x1) + 1);
  }

  void enter(int member) {
    const Outline& reach = entries_[member].reach;
    if (covered_cells(reach) > kMostCells) {
      large_.push_back(member);
      return;
    }
    for (int y = rows_.at(reach.y1); y <= rows_.at(reach.y2); ++y) {
      for (int x = columns_.at(reach.x1); x <= columns_.at(reach.x2); ++x) {
        cells_[y * columns_.count + x].push_back(member);
      }
    }
  }

  /// Strips about as wide as most boxes. Quantiles keep a few wild boxes from spoiling them.
  Strips strips_along(float Outline::* low, float Outline::* high) const {
    std::vector<float> values(entries_.size());
    const auto quantile = [&](float share, const auto& measure) {
      std::ranges::transform(entries_, values.begin(), measure);
      const auto nth = values.begin() + static_cast<int>(share * static_cast<float>(values.size()));
      std::ranges::nth_element(values, nth);
      return *nth;
    };
    const auto position = [&](const Entry& entry) { return entry.reach.*low; };
    const float start = quantile(0.01F, position);
    const float range = quantile(0.99F, position) - start;
    const float size =
        quantile(0.7F, [&](const Entry& entry) { return entry.reach.*high - entry.reach.*low; });
    const float most = std::min(kMostStrips, std::sqrt(static_cast<float>(values.size())));
    const float width = std::max(size, range / most);
    if (!(width > 0)) return {};
    return {start, 1 / width, static_cast<int>(range / width) + 2};
  }

  void lay_out() {
    columns_ = strips_along(&Outline::x1, &Outline::x2);
    rows_ = strips_along(&Outline::y1, &Outline::y2);
    cells_.assign(rows_.count * columns_.count, {});
    large_.clear();
    for (int member = 0; member < std::ssize(entries_); ++member) enter(member);
  }

  std::vector<Entry> entries_;
  std::size_t next_layout_ = 128;
  Strips columns_;
  Strips rows_;
  std::vector<std::vector<int>> cells_;
  std::vector<int> large_;  ///< Those that would fill too many cells.
};

/// Returns whether it left any out.
bool keep_best(std::vector<Candidate>& candidates, int count) {
  if (count == 0 || std::ssize(candidates) <= count) return false;
  std::ranges::nth_element(candidates, candidates.begin() + count, kRankOrder);
  candidates.resize(count);
  return true;
}

bool keep_best_of_each_level(std::vector<Candidate>& candidates, int count) {
  std::map<int, std::vector<Candidate>> levels;
  for (const Candidate& candidate : candidates) levels[candidate.level].push_back(candidate);
  candidates.clear();
  bool truncated = false;
  for (auto& [level, own] : levels) {
    truncated |= keep_best(own, count);
    candidates.insert(candidates.end(), own.begin(), own.end());
  }
  return truncated;
}

/// Matrix NMS on sorted candidates, which it leaves sorted. Returns whether top-k left any out.
bool decay_scores(std::vector<Candidate>& candidates, const Selection& selection,
                  const MatrixNms& matrix, const OverlapRule& rule) {
  struct Group {
    Suppressors boxes;
    std::vector<float> overlaps;  ///< Each box's largest with a better one.
  };
  std::unordered_map<int, Group> groups;
  const MatrixDecay decay_of{matrix.gaussian, matrix.sigma};
  bool truncated = false;
  for (Candidate candidate : std::exchange(candidates, {})) {
    if (candidate.score <= matrix.least_score) break;
    Group& group = groups[selection.nms == NmsMode::kClass ? candidate.class_id : 0];
    if (matrix.top_k > 0 && std::ssize(group.overlaps) == matrix.top_k) {
      truncated = true;
      continue;
    }
    // The box is its own reach: boxes less than a pixel apart do not overlap here.
    const Outline& box = candidate.outline;
    float largest = 0;
    float decay = 1;
    group.boxes.any_near(box, [&](const Outline& better, std::ptrdiff_t number) {
      const float overlap = overlap_of(rule, better, box);
      largest = std::max(largest, overlap);
      decay = std::min(decay, decay_of(overlap, group.overlaps[number]));
      return false;
    });
    group.boxes.add(box, box);
    group.overlaps.push_back(largest);
    candidate.score *= decay;
    const float threshold =
        selection.thresholds_of(candidate.class_id).score.value_or(selection.score);
    if (candidate.score > threshold) candidates.push_back(candidate);
  }
  std::ranges::sort(candidates, kRankOrder);
  return truncated;
}

}  // namespace

OverlapRule overlap_rule(const Selection& selection, const Placement& placement) {
  const Size picture = placement.resized;
  return {selection.overlap, selection.diou_beta,
          static_cast<float>(picture.width) / static_cast<float>(std::max(picture.height, 1)),
          placement.scale_x, placement.scale_y};
}

Candidates suppress(std::vector<Candidate> candidates, const Selection& selection,
                    const OverlapRule& rule) {
  Candidates kept;
  kept.truncated = selection.top_k_per_level ? keep_best_of_each_level(candidates, selection.top_k)
                                             : keep_best(candidates, selection.top_k);
  std::ranges::sort(candidates, kRankOrder);
  const bool drops = selection.nms != NmsMode::kNone && !selection.matrix;
  if (selection.nms != NmsMode::kNone && selection.matrix)
    kept.truncated |= decay_scores(candidates, selection, *selection.matrix, rule);

  float lowest_iou = selection.iou;
  for (const auto& [id, own] : selection.per_class) {
    lowest_iou = std::min(lowest_iou, own.iou.value_or(1));
  }
  std::unordered_map<int, Suppressors> groups;
  std::unordered_map<int, int> counts;
  for (const Candidate& candidate : candidates) {
    const ClassThresholds own = selection.thresholds_of(candidate.class_id);
    if (drops) {
      Suppressors& group = groups[selection.nms == NmsMode::kClass ? candidate.class_id : 0];
      const Outline reach = reach_of(candidate.outline, rule, lowest_iou);
      const float iou = own.iou.value_or(selection.iou);
      const bool dropped = group.any_near(reach, [&](const Outline& better, std::ptrdiff_t) {
        return overlap_of(rule, better, candidate.outline) > iou;
      });
      if (!dropped || rule.measure == Overlap::kProbabilistic) group.add(candidate.outline, reach);
      if (dropped) continue;
    }
    if (own.top_k.value_or(0) > 0 && ++counts[candidate.class_id] > *own.top_k) {
      kept.truncated = true;
      continue;
    }
    if (selection.max_detections > 0 && std::ssize(kept.items) == selection.max_detections) {
      kept.truncated = true;
      break;
    }
    kept.items.push_back(candidate);
  }
  return kept;
}

}  // namespace besra
