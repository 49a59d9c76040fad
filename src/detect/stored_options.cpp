#include "detect/stored_options.hpp"

#include "core/error.hpp"
#include "detect/cluster.hpp"
#include "detect/stages.hpp"
#include "detect/tiling.hpp"

namespace besra {

bool is_any_set(const DetectOptions& options) {
  const auto& [score, iou, top_k, max_detections, nms, classes, multi_label, tile, tile_overlap] =
      options;
  return score || iou || top_k || max_detections || nms || !classes.empty() || multi_label ||
         tile || tile_overlap;
}

void store(const DetectOptions& options, Head& head) {
  head.defaults = selection_of(head, options);
  score_thresholds(head.defaults, head.classes);  // Checks the class ids.
  if (head.clustering) head.clustering = overridden(*head.clustering, options);
  DetectOptions& stated = head.stated;
  stated.tile = tile_of(head, options);
  if (options.tile_overlap) stated.tile_overlap = options.tile_overlap;
  require(stated.tile || !options.tile_overlap, ErrorCode::kInvalidArgument,
          "a tile overlap needs a tile size");
  if (stated.tile) check_tiles(*stated.tile, stated.tile_overlap.value_or(kTileOverlap));
}

}  // namespace besra
