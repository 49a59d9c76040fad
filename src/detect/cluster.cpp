#include "detect/cluster.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace besra {
namespace {

/// Of one class, best first.
using Items = std::vector<Detection>;
using Members = std::vector<std::size_t>;
using Rules = Clustering::Rules;

float width_of(const Box& box) { return box.x2 - box.x1; }
float height_of(const Box& box) { return box.y2 - box.y1; }

/// The first of `members`, with the mean of all their boxes.
Detection averaged(const Items& items, const Members& members, bool by_score) {
  Box sum;
  float total = 0;
  for (const std::size_t member : members) {
    const Box& box = items[member].box;
    const float weight = by_score ? items[member].score : 1;
    sum = {sum.x1 + weight * box.x1, sum.y1 + weight * box.y1, sum.x2 + weight * box.x2,
           sum.y2 + weight * box.y2};
    total += weight;
  }
  Detection result = items[members[0]];
  result.box = {sum.x1 / total, sum.y1 / total, sum.x2 / total, sum.y2 / total};
  return result;
}

/// The tolerance is one length for both axes, so it is measured in pixels of the network's input.
bool sides_agree(const Box& a, const Box& b, float eps, const Placement& placement) {
  const float x = placement.scale_x;
  const float y = placement.scale_y;
  const float tolerance =
      eps * (std::min(width_of(a), width_of(b)) * x + std::min(height_of(a), height_of(b)) * y) / 2;
  return std::max({std::abs(a.x1 - b.x1) * x, std::abs(a.x2 - b.x2) * x, std::abs(a.y1 - b.y1) * y,
                   std::abs(a.y2 - b.y2) * y}) <= tolerance;
}

bool lies_within(const Box& inner, const Box& outer, float eps) {
  const float dx = eps * width_of(outer);
  const float dy = eps * height_of(outer);
  return inner.x1 >= outer.x1 - dx && inner.y1 >= outer.y1 - dy && inner.x2 <= outer.x2 + dx &&
         inner.y2 <= outer.y2 + dy;
}

Items group_rectangles(const Items& items, const Rules& rules, const Placement& placement) {
  Items groups;
  std::vector<std::size_t> sizes;
  std::vector<bool> taken(items.size());
  for (std::size_t seed = 0; seed < items.size(); ++seed) {
    if (taken[seed]) continue;
    Members members{seed};
    for (std::size_t next = 0; next < members.size(); ++next) {
      for (std::size_t other = seed + 1; other < items.size(); ++other) {
        if (taken[other] ||
            !sides_agree(items[members[next]].box, items[other].box, rules.eps, placement))
          continue;
        taken[other] = true;
        members.push_back(other);
      }
    }
    if (std::ssize(members) <= rules.group_threshold) continue;
    groups.push_back(averaged(items, members, false));
    sizes.push_back(members.size());
  }
  // A group goes if it lies within another, and is small or has fewer boxes than that one.
  Items kept;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    bool swallowed = false;
    for (std::size_t j = 0; j < groups.size() && !swallowed; ++j) {
      swallowed = i != j && (sizes[i] < 3 || sizes[j] > sizes[i]) &&
                  lies_within(groups[i].box, groups[j].box, rules.eps);
    }
    if (!swallowed) kept.push_back(groups[i]);
  }
  return kept;
}

/// DeepStream's variant: a cluster is one dense box and its dense neighbours, and grows no further.
std::vector<Members> dense_clusters(const Items& items, const Rules& rules) {
  const auto neighbours_of = [&](std::size_t index) {
    Members near;
    for (std::size_t other = 0; other < items.size(); ++other) {
      if (other != index && 1 - upright_iou(items[index].box, items[other].box) < rules.eps)
        near.push_back(other);
    }
    return near;
  };
  const auto is_dense = [&](const Members& near) {
    return std::ssize(near) + 1 >= rules.min_boxes;
  };
  std::vector<Members> clusters;
  std::vector<bool> visited(items.size());
  for (std::size_t seed = 0; seed < items.size(); ++seed) {
    if (visited[seed]) continue;
    visited[seed] = true;
    const Members near = neighbours_of(seed);
    if (!is_dense(near)) continue;
    Members& members = clusters.emplace_back(1, seed);
    for (const std::size_t other : near) {
      if (!visited[other] && is_dense(neighbours_of(other))) members.push_back(other);
      visited[other] = true;
    }
  }
  return clusters;
}

Items dbscan(const Items& items, const Rules& rules, const Placement& placement) {
  // A large object must be backed by more boxes: one for each 60 input pixels of its side.
  constexpr float kSidePerBox = 60;
  Items merged;
  for (const Members& members : dense_clusters(items, rules)) {
    float total = 0;
    for (const std::size_t member : members) total += items[member].score;
    Detection mean = averaged(items, members, true);
    const float side =
        std::sqrt(width_of(mean.box) * placement.scale_x * height_of(mean.box) * placement.scale_y);
    if (total >= rules.min_total_score &&
        side <= kSidePerBox * static_cast<float>(members.size() + 1)) {
      merged.push_back(std::move(mean));
    }
  }
  return merged;
}

Items dbscan_then_nms(const Items& items, const Rules& rules, float iou) {
  std::vector<bool> dense(items.size(), rules.min_boxes == 0);
  if (rules.min_boxes > 0) {
    for (const Members& members : dense_clusters(items, rules)) {
      for (const std::size_t member : members) dense[member] = true;
    }
  }
  Items kept;
  for (std::size_t index = 0; index < items.size(); ++index) {
    const auto overlaps = [&](const Detection& better) {
      return upright_iou(better.box, items[index].box) > iou;
    };
    if (dense[index] && std::ranges::none_of(kept, overlaps)) kept.push_back(items[index]);
  }
  return kept;
}

Items merged(Items items, Clustering::Mode mode, const Rules& rules, float iou,
             const Placement& placement) {
  using Mode = Clustering::Mode;
  if (mode == Mode::kGroupRectangles && rules.group_threshold > 0)
    return group_rectangles(items, rules, placement);
  if (mode == Mode::kDbscan && rules.min_boxes > 0) return dbscan(items, rules, placement);
  if (mode == Mode::kDbscanThenNms) return dbscan_then_nms(items, rules, iou);
  return items;
}

bool has_allowed_size(const Box& box, const Rules& rules) {
  const auto within = [](float length, int least, int most) {
    return length >= static_cast<float>(least) && (most == 0 || length <= static_cast<float>(most));
  };
  return within(width_of(box), rules.least.width, rules.most.width) &&
         within(height_of(box), rules.least.height, rules.most.height);
}

void keep_within_margins(Items& items, const Rules& rules, int height, bool cuts) {
  if (rules.top_margin == 0 && rules.bottom_margin == 0) return;
  const auto top = static_cast<float>(rules.top_margin);
  const auto bottom = static_cast<float>(height - rules.bottom_margin);
  std::erase_if(items, [&](const Detection& item) {
    const Box& box = item.box;
    return cuts ? std::max(box.y1, top) >= std::min(box.y2, bottom)
                : box.y1 < top || box.y2 > bottom;
  });
  for (Detection& item : items) {
    item.box.y1 = std::max(item.box.y1, top);
    item.box.y2 = std::min(item.box.y2, bottom);
  }
}

bool any_rules(const Clustering& clustering, const auto& test) {
  return test(clustering.rules) ||
         std::ranges::any_of(clustering.per_class, test, &std::pair<const int, Rules>::second);
}

/// Returns whether it left any out.
bool keep_first(Items& items, int count) {
  if (std::ssize(items) <= count) return false;
  items.resize(count);
  return true;
}

}  // namespace

bool limits_sizes(const Clustering& clustering) {
  return any_rules(
      clustering, [](const Rules& rules) { return rules.least != Size{} || rules.most != Size{}; });
}

bool has_margins(const Clustering& clustering) {
  return any_rules(clustering, [](const Rules& rules) {
    return rules.top_margin > 0 || rules.bottom_margin > 0;
  });
}

bool merges_boxes(const Clustering& clustering) {
  using enum Clustering::Mode;
  return any_rules(clustering, [&](const Rules& rules) {
    return clustering.mode == kGroupRectangles ? rules.group_threshold > 0
           : clustering.mode == kDbscan        ? rules.min_boxes > 0
                                               : clustering.mode == kDbscanThenNms;
  });
}

Clustering overridden(Clustering clustering, const DetectOptions& options) {
  if (options.nms) clustering.mode = Clustering::Mode::kAsIs;
  const auto relax = [&](Rules& rules) {
    if (options.score) rules.score = 0;
    if (options.max_detections) rules.top_k = -1;
    if (!options.classes.empty()) rules.dropped = false;
  };
  if (!options.classes.empty()) clustering.classes = 0;
  relax(clustering.rules);
  for (auto& [id, rules] : clustering.per_class) relax(rules);
  return clustering;
}

void cluster(Detections& found, const Clustering& clustering, const Selection& selection,
             const Placement& placement, int limit) {
  std::map<int, Items> classes;
  for (Detection& detection : std::exchange(found.items, {})) {
    classes[detection.class_id].push_back(std::move(detection));
  }
  for (auto& [id, items] : classes) {
    const Rules rules = clustering.rules_of(id);
    if (rules.dropped) continue;
    const ClassThresholds own = selection.thresholds_of(id);
    items = merged(std::move(items), clustering.mode, rules, own.iou.value_or(selection.iou),
                   placement);
    std::erase_if(items, [&](const Detection& item) { return item.score <= rules.score; });
    if (rules.top_k >= 0) found.truncated |= keep_first(items, rules.top_k);
    std::erase_if(items, [&](const Detection& item) { return !has_allowed_size(item.box, rules); });
    keep_within_margins(items, rules, found.height, clustering.cuts_to_margins);
    std::ranges::move(items, std::back_inserter(found.items));
  }
  std::ranges::stable_sort(found.items, std::greater(), &Detection::score);
  if (limit > 0) found.truncated |= keep_first(found.items, limit);
}

}  // namespace besra
