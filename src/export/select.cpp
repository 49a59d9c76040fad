#include "export/select.hpp"

#include <numeric>

#include "detect/stages.hpp"
#include "export/calibrate.hpp"
#include "export/suppress.hpp"

namespace besra {
namespace {

/// Each step takes and gives scores [N, classes], where 0 is no candidate. So all shapes are fixed,
/// and the order of the elements is that of ranks_before() among equal scores.
class Selector {
 public:
  Selector(const Decoded& decoded, const Selection& selection)
      : w_(*decoded.scores.writer),
        decoded_(decoded),
        selection_(selection),
        classes_(decoded.classes),
        each_box_(selection.multi_label ? classes_ : 1) {}

  /// How many detections there can be at most, were it not for max_detections.
  int64_t room() const {
    int64_t total = 0;
    for (const int64_t count : top_k_parts()) {
      const int64_t all = count * each_box_;
      total += selection_.top_k > 0 ? std::min<int64_t>(selection_.top_k, all) : all;
    }
    return total;
  }

  Term passing(const Term& scores, const Selection& by) const {
    return scores.only_where(scores.above(scores.constant(score_thresholds(by, classes_))));
  }

  Term candidates(Term scores, const Term& boxes, const Selection& by) const {
    // A score of 0 passes a negative threshold.
    if (by.score < 0) scores = scores.at_least(scores.constant({1e-18F}));
    if (each_box_ < classes_) {
      // Not a comparison with the largest: quantised scores often tie.
      Ints ids(classes_);
      std::iota(ids.begin(), ids.end(), 0);
      scores = scores.only_where(best_classes(scores).apply("Equal", {w_.ints(ids)}));
    }
    const Term is_finite = boxes.constant({1e18F}).above(boxes.apply("Abs").sum(1));
    scores = passing(scores.only_where(is_finite), by);
    if (selection_.top_k == 0) return scores;
    std::vector<Term> parts;
    int64_t first = 0;
    for (const int64_t count : top_k_parts()) {
      const Term part = scores.with(w_.slice(scores.name, 0, first, first + count));
      parts.push_back(only_best(part, count, selection_.top_k));
      first += count;
    }
    return join(parts, 0);
  }

  /// Keeps the best `limit` in scores that have `rows`.
  Term only_best(const Term& scores, int64_t rows, int64_t limit) const {
    if (limit == 0 || limit >= rows * each_box_) return scores;
    const Term pool = pool_of(scores);
    const auto [best, places] = pool.best(w_.ints({limit}));
    return scores.only_where(
        pool.zeros().scattered(places, best).reshape({rows, each_box_}).above(0));
  }

  /// Keeps the best limit_of(id) of each class, or all if that is negative.
  Term best_of_each_class(const Term& scores, const auto& limit_of) const {
    std::vector<float> limits(classes_);
    int64_t longest = -1;
    for (int id = 0; id < classes_; ++id) {
      const int64_t limit = limit_of(id);
      limits[id] = static_cast<float>(limit);
      longest = std::max(longest, limit);
    }
    if (longest < 0) return scores;
    longest = std::clamp<int64_t>(longest, 1, decoded_.count);
    const auto [best, places] = scores.best(w_.ints({longest}));
    std::vector<float> ranks(longest);
    std::iota(ranks.begin(), ranks.end(), 0.0F);
    const Term bounds = scores.constant(limits);
    const Term kept = scores.zeros().scattered(
        places, best.only_where(bounds.above(scores.constant(ranks).reshape({-1, 1}))));
    return bounds.above(-1).apply("Where", {kept.name, scores.name});
  }

  /// The filters of cluster().
  Term filtered(Term scores, const Term& source_boxes, const Clustering& clustering) const {
    constexpr float kHighest = std::numeric_limits<float>::max();
    const auto by_class = [&](const auto& value_of) {
      std::vector<float> values(classes_);
      for (int id = 0; id < classes_; ++id)
        values[id] = static_cast<float>(value_of(clustering.rules_of(id)));
      return scores.constant(values);
    };
    scores = scores.only_where(scores.above(
        by_class([&](const auto& rules) { return rules.dropped ? kHighest : rules.score; })));
    scores = best_of_each_class(scores, [&](int id) { return clustering.rules_of(id).top_k; });
    if (!limits_sizes(clustering)) return scores;
    for (const auto& [axis, side] : {std::pair(0, &Size::width), std::pair(1, &Size::height)}) {
      const Term length =
          source_boxes.columns(axis + 2, axis + 3) - source_boxes.columns(axis, axis + 1);
      const Term least = by_class([side = side](const auto& rules) { return rules.least.*side; });
      const Term most = by_class([&, side = side](const auto& rules) {
        return rules.most.*side == 0 ? kHighest : static_cast<float>(rules.most.*side);
      });
      scores = scores.only_where(
          least.above(length).apply("Or", {length.above(most).name}).apply("Not"));
    }
    return scores;
  }

  Selected listed(const Term& scores, int64_t capacity) const {
    const auto [best, places] = pool_of(scores).best(w_.ints({capacity}));
    const std::string each_box = w_.integer(each_box_);
    const Term class_ids = each_box_ < classes_
                               ? best_classes(scores).reshape({-1}).apply("Gather", {places.name})
                               : places.apply("Mod", {each_box});
    return {.capacity = capacity,
            .candidates = places.apply("Div", {each_box}).name,
            .class_ids = class_ids.name,
            .scores = best,
            .is_filled = best.above(0)};
  }

 private:
  std::vector<int64_t> top_k_parts() const {
    return selection_.top_k_per_level ? decoded_.level_counts : std::vector{decoded_.count};
  }
  static Term best_classes(const Term& scores) {
    return scores.apply("ArgMax", {}, {{"axis", int64_t{1}}});
  }
  /// A flat list with a place for each candidate that there can be.
  Term pool_of(const Term& scores) const {
    return (each_box_ < classes_ ? scores.largest(1) : scores).reshape({-1});
  }

  Writer& w_;
  const Decoded& decoded_;
  const Selection& selection_;
  int classes_;
  int64_t each_box_;  ///< How many classes one box may be reported with.
};

}  // namespace

Selected write_selection(const Decoded& decoded, const Term& source_boxes, const Head& head,
                         const Picture& picture) {
  decoded.scores.writer->set_scope("nms");
  const Selection& selection = head.defaults;
  const auto& calibration = head.score_calibration;
  const Selector selector(decoded, selection);
  // Clustering needs every box, and applies the limit itself.
  Selection first = selection;
  if (head.clustering) first.max_detections = 0;
  if (calibration) first = before_calibration(first, *calibration);
  const auto limit_of = [&](int id) {
    const int limit = selection.thresholds_of(id).top_k.value_or(0);
    return limit > 0 ? limit : -1;
  };
  const auto at_most = [&](int64_t limit) {
    return limit > 0 ? std::min(limit, selector.room()) : selector.room();
  };

  const Term boxes = decoded.boxes.reshape({decoded.count, 4});
  const Term raw = decoded.scores.reshape({decoded.count, decoded.classes});
  Term scores =
      write_suppression(boxes, selector.candidates(raw, boxes, first), decoded.classes, first,
                        picture, at_most(first.per_class.empty() ? first.max_detections : 0));
  if (first.matrix) scores = selector.passing(scores, first);
  scores = selector.best_of_each_class(scores, limit_of);
  if (calibration) {
    const Term is_kept = selector.only_best(scores, decoded.count, first.max_detections).above(0);
    scores = selector.passing(
        write_calibration(raw, decoded.classes, *calibration).only_where(is_kept), selection);
  }
  if (head.clustering)
    scores = selector.filtered(scores, source_boxes.reshape({decoded.count, 4}), *head.clustering);
  return selector.listed(scores, at_most(selection.max_detections));
}

}  // namespace besra
