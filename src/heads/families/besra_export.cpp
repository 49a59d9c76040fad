// What `besra export` wrote with its decoding inside. Its own NMS is left out.

#include "detect/exported_values.hpp"
#include "heads/families/families.hpp"

namespace besra::heads {
namespace {

/// One value with all the scores, or one for each level. None if they are not tables of classes.
std::vector<ValueId> find_scores(const LoweredModel& lowered) {
  std::vector<ValueId> scores;
  for (ValueId id = kNoValue;
       (id = lowered.find(exported::scores_of_level(scores.size()))) != kNoValue;) {
    scores.push_back(id);
  }
  if (const ValueId all = lowered.find(exported::kScores); all != kNoValue) scores = {all};
  const auto is_table = [&](ValueId id) { return lowered.graph.type(id).rank() == 3; };
  return std::ranges::all_of(scores, is_table) ? scores : std::vector<ValueId>{};
}

}  // namespace

std::optional<HeadSpec> read_besra_export(LoweredModel& lowered) {
  const Graph& graph = lowered.graph;
  const std::vector<ValueId> scores = find_scores(lowered);
  if (scores.empty()) return std::nullopt;
  int count = 0;
  for (const ValueId id : scores) count += static_cast<int>(graph.shape(id)[1]);
  const auto rows_named = [&](const char* name) {
    const ValueId value = lowered.find(name);
    if (value == kNoValue || count == 0) return Field{};
    return Field{.output = value,
                 .cell_stride = static_cast<int>(graph.type(value).size() / count)};
  };

  const bool in_source = lowered.find(exported::kSourceBoxes) != kNoValue;
  Level level{.class_channels = static_cast<int>(graph.shape(scores[0])[2]),
              .boxes = rows_named(in_source ? exported::kSourceBoxes : exported::kBoxes),
              .angles = rows_named(exported::kAngles),
              .keypoints = rows_named(exported::kKeypoints)};
  if (!level.boxes.exists()) return std::nullopt;
  level.keypoint_coding = {.count = level.keypoints.cell_stride / 3, .values = 3};
  HeadSpec spec{.decoding = {.classes = level.class_channels}};
  if (in_source) spec.decoding.space = Decoding::Space::kSourcePixels;
  if (level.angles.exists()) spec.defaults.overlap = Overlap::kPolygon;

  const bool cut = lowered.find(exported::kUncutPrototypes) == kNoValue;
  const ValueId maps = lowered.find(cut ? exported::kPrototypes : exported::kUncutPrototypes);
  if (maps != kNoValue && graph.type(maps).rank() == 4) {
    const auto rows = static_cast<int>(graph.shape(maps)[2]);
    const auto columns = static_cast<int>(graph.shape(maps)[3]);
    level.mask_weights = rows_named(exported::kMaskWeights);
    level.mask_channels = level.mask_weights.cell_stride;
    spec.decoding.prototypes = {
        {.output = maps, .cell_stride = 1, .channel_stride = rows * columns}, rows, columns, cut};
  }
  for (const ValueId id : scores) {
    level.columns = static_cast<int>(graph.shape(id)[1]);
    level.classes = {.output = id, .cell_stride = level.class_channels};
    spec.decoding.add(level);
    for (Field* field : {&level.boxes, &level.angles, &level.keypoints, &level.mask_weights})
      field->offset += level.columns * field->cell_stride;
  }
  return spec;
}

}  // namespace besra::heads
