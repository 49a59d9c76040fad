#pragma once

#include <map>

#include "besra/options.hpp"

namespace besra {

/// DeepStream's ways of merging and filtering boxes. They work on finished detections, class by
/// class, on the host.
struct Clustering {
  enum class Mode {
    kAsIs,
    kGroupRectangles,  ///< Averages boxes whose sides nearly agree, as OpenCV does.
    kDbscan,           ///< Averages, by score, boxes that are within `eps` in 1 - IoU.
    kDbscanThenNms,    ///< Drops the boxes that DBSCAN leaves out, then suppresses.
  };

  struct Rules {
    float eps = 0;
    int group_threshold = 0;    ///< A group needs more boxes than this; 0 turns grouping off.
    int min_boxes = 0;          ///< A DBSCAN cluster needs this many; 0 turns DBSCAN off.
    float min_total_score = 0;  ///< Of a DBSCAN cluster.
    // These apply afterwards.
    float score = 0;
    int top_k = -1;  ///< -1 for all.
    Size least;      ///< In pixels of the source.
    Size most;       ///< 0 for no limit.
    bool dropped = false;
    /// Rows of the source that no box may reach into.
    int top_margin = 0;
    int bottom_margin = 0;
  };

  Rules rules_of(int class_id) const {
    if (classes > 0 && class_id >= classes) return {.dropped = true};
    const auto own = per_class.find(class_id);
    return own == per_class.end() ? rules : own->second;
  }

  Mode mode = Mode::kAsIs;
  Rules rules;
  std::map<int, Rules> per_class;
  int classes = 0;               ///< Boxes of later classes are dropped; 0 for none.
  bool cuts_to_margins = false;  ///< Otherwise a box that reaches into one is dropped.
};

/// Whether any class has a least or a largest size.
bool limits_sizes(const Clustering& clustering);
bool has_margins(const Clustering& clustering);
/// Whether any class has its boxes averaged, or dropped for want of neighbours.
bool merges_boxes(const Clustering& clustering);

}  // namespace besra
