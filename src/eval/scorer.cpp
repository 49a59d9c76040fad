#include "eval/scorer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace besra {
namespace {

bool has_size(double area, int size) {
  constexpr double kSmall = 32 * 32;
  constexpr double kMedium = 96 * 96;
  return std::array{true, area <= kSmall, area >= kSmall && area <= kMedium, area >= kMedium}[size];
}

/// The most similar object that is still free, or -1. One that counts beats any that does not.
int best_object(std::span<const Similar> similar, double threshold, const std::vector<bool>& counts,
                const std::vector<bool>& taken) {
  int best = -1;
  for (const bool counting : {true, false}) {
    for (const auto [object, similarity] : similar) {
      if (counts[object] != counting || taken[object] || similarity < threshold) continue;
      threshold = similarity;
      best = object;
    }
    if (best >= 0) break;
  }
  return best;
}

double mean(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

/// One of COCO's figures: a mean over categories, and over the thresholds from `first` to `last`.
struct Definition {
  std::string name;
  bool is_recall = false;
  int size = 0;
  int first = 0;
  int last = 9;
  int most = 0;  ///< 0 for the scorer's own.
};

std::vector<Definition> definitions(Task task, int most) {
  std::vector<Definition> list = {{"map"}, {"map50", false, 0, 0, 0}, {"map75", false, 0, 5, 5}};
  const auto add_sizes = [&](std::string_view prefix, bool is_recall) {
    for (int size = task == Task::kKeypoints ? 2 : 1; size < 4; ++size) {
      list.push_back(
          {fmt::format("{}_{}", prefix, std::array{"", "small", "medium", "large"}[size]),
           is_recall, size});
    }
  };
  add_sizes("map", false);
  if (task == Task::kKeypoints) {
    list.insert(list.end(), {{"mar", true}, {"mar50", true, 0, 0, 0}, {"mar75", true, 0, 5, 5}});
  } else {
    list.insert(list.end(), {{"mar_1", true, 0, 0, 9, 1},
                             {"mar_10", true, 0, 0, 9, std::min(10, most)},
                             {"mar", true}});
  }
  add_sizes("mar", true);
  return list;
}

}  // namespace

CocoScorer::CocoScorer(Task task, int categories, int most)
    : task_(task), most_(most), tallies_(categories) {}

void CocoScorer::add(const Detections& detections, std::span<const Object> objects) {
  std::map<int, std::pair<std::vector<const Detection*>, std::vector<const Object*>>> by_category;
  for (const Detection& detection : detections)
    by_category[detection.class_id].first.push_back(&detection);
  for (const Object& object : objects) by_category[object.category].second.push_back(&object);
  for (auto& [category, both] : by_category) {
    match(std::move(both.first), both.second, {detections.width, detections.height},
          tallies_.at(category));
  }
}

void CocoScorer::match(std::vector<const Detection*> detections,
                       std::span<const Object* const> objects, Size image, Tally& tally) const {
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  detections.resize(std::min<std::size_t>(detections.size(), most_));
  const auto table = find_similar(task_, detections, objects, image);
  const std::size_t first = tally.outcomes.size();
  for (std::size_t rank = 0; rank < detections.size(); ++rank)
    tally.outcomes.push_back({detections[rank]->score, static_cast<int>(rank)});

  for (int size = 0; size < kSizes; ++size) {
    std::vector<bool> counts;
    for (const Object* object : objects) {
      // A label without a mask or keypoints says nothing about them.
      counts.push_back(!object->ignored && has_size(object->area, size) &&
                       (task_ == Task::kRotated || serves(*object, task_)));
      tally.objects[size] += counts.back() ? 1 : 0;
    }
    for (int threshold = 0; threshold < kThresholds; ++threshold) {
      // Rounded as NumPy's linspace does it, for boxes that lie right on a threshold.
      const double least = threshold == kThresholds - 1
                               ? 0.95
                               : threshold * ((0.95 - 0.5) / (kThresholds - 1)) + 0.5;
      std::vector<bool> taken(objects.size());
      for (std::size_t rank = 0; rank < detections.size(); ++rank) {
        Outcome& outcome = tally.outcomes[first + rank];
        const auto& turned = detections[rank]->rotated;
        const Rectangle box = rectangle_of(detections[rank]->box);
        const double area = task_ == Task::kRotated && turned ? turned->width * turned->height
                                                              : box.width * box.height;
        const int best = best_object(table[rank], least, counts, taken);
        if (best >= 0) taken[best] = !objects[best]->crowd;
        if (best >= 0 && counts[best]) outcome.hits[size] |= 1 << threshold;
        if (best < 0 && has_size(area, size)) outcome.misses[size] |= 1 << threshold;
      }
    }
  }
}

CocoScorer::Sweep CocoScorer::sweep(const Tally& sorted, int size, int threshold, int most) {
  Sweep result;
  int hits = 0;
  int misses = 0;
  int reached = 0;  // The last point of the curve that the recall has got to.
  for (const Outcome& outcome : sorted.outcomes) {
    if (outcome.rank >= most) continue;
    misses += outcome.misses[size] >> threshold & 1;
    if ((outcome.hits[size] >> threshold & 1) == 0) continue;
    result.recall = static_cast<double>(++hits) / sorted.objects[size];
    while (reached + 1 < std::ssize(result.curve) && (reached + 1) * 0.01 <= result.recall)
      ++reached;
    result.curve[reached] =
        std::max(result.curve[reached], static_cast<double>(hits) / (hits + misses));
  }
  for (int i = reached; i > 0; --i)
    result.curve[i - 1] = std::max(result.curve[i - 1], result.curve[i]);
  return result;
}

Scores CocoScorer::finish() const {
  const std::vector<Definition> list = definitions(task_, most_);
  std::vector<std::vector<double>> values(list.size());
  Scores scores{task_};
  for (std::size_t category = 0; category < tallies_.size(); ++category) {
    Tally tally = tallies_[category];
    if (tally.objects[0] == 0) continue;
    std::ranges::stable_sort(tally.outcomes, std::greater(), &Outcome::score);
    const auto measure = [&](const Definition& figure) {
      std::vector<double> by_threshold;
      for (int threshold = figure.first; threshold <= figure.last; ++threshold) {
        const Sweep swept =
            sweep(tally, figure.size, threshold, figure.most > 0 ? figure.most : most_);
        by_threshold.push_back(figure.is_recall ? swept.recall : mean(swept.curve));
      }
      return mean(by_threshold);
    };
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (tally.objects[list[i].size] > 0) values[i].push_back(measure(list[i]));
    }
    scores.categories.push_back({static_cast<int>(category), tally.objects[0], values[0].back(),
                                 values[1].back(), measure({.is_recall = true}),
                                 sweep(tally, 0, 0, most_).curve});
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    scores.figures.push_back(
        {list[i].name, values[i].empty() ? std::nullopt : std::optional(mean(values[i]))});
  }
  return scores;
}

}  // namespace besra
