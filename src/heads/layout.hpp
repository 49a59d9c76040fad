#pragma once

#include "heads/box_form.hpp"

namespace besra::heads {

/// All that some values say of their candidates. The tables have the same rows, and need not all
/// exist.
struct Layout {
  std::vector<Grid> grids;  ///< None unless the rows run through whole feature maps.
  BoxForm form;
  Table boxes;
  Table objectness;
  Table classes;  ///< A score for each class, or one for the class that `class_ids` names.
  Table class_ids;
  Table angles;
  Table keypoints;
  int keypoint_values = 2;
  Units keypoint_units;
  Table mask_weights;
  Prototypes prototypes;
  ValueId count = kNoValue;  ///< How many of the rows mean anything, if the data decides that.
  bool picked = false;       ///< A top-k, a filter or an NMS has chosen the rows.
  bool constant_objectness = false;
};

/// Reads the table of an output that has boxes in it. Where it holds no scores or no class ids,
/// other outputs with as many rows supply them. Sets `problem` if there are boxes and scores, but
/// something about them cannot be told.
std::optional<Layout> find_layout(const LoweredModel& lowered, const Sampler& sampler,
                                  const Table& table, std::string& problem);

/// The finest output that has `channels` maps for masks to be made of.
std::optional<Prototypes> find_prototypes(const LoweredModel& lowered, int64_t channels);

/// Whether a loose formula is that of a score, which the graph may have weighted.
bool is_score(const Formula& formula);

}  // namespace besra::heads
