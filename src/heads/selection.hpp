#pragma once

// A network's own NMS. A family leaves it out, so that thresholds can be set for each call.

#include "heads/family.hpp"
#include "heads/table.hpp"

namespace besra::heads {

struct GraphNms {
  /// What enters it. Neither exists where an earlier filter gives them a size that depends on data.
  Table boxes;
  Table scores;
  bool center_size = false;  ///< Otherwise the boxes are corners.
  Field::Squash squash = Field::kAsIs;
  int background = -1;
  /// The family's `defaults`, with what the layer says.
  Selection selection;
};

/// The NMS whose inputs an importer named, or the first NonMaxSuppression or EfficientNMS_TRT
/// layer.
std::optional<GraphNms> find_nms(const Subject& subject, Selection defaults = {});

}  // namespace besra::heads
