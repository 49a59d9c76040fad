// What `besra export` wrote with its decoding inside. Its own NMS is left out.

#include "detect/exported_values.hpp"
#include "heads/families/families.hpp"

namespace besra::heads {

std::optional<Reading> read_besra_export(Subject& subject) {
  const Graph& graph = subject.graph;
  const ValueId scores = subject.find(exported::kScores);
  if (scores == kNoValue || graph.type(scores).rank() != 3) return std::nullopt;
  const auto count = static_cast<int>(graph.shape(scores)[1]);
  const auto rows_named = [&](const char* name) {
    const ValueId value = subject.find(name);
    if (value == kNoValue || count == 0) return Field{};
    return Field{.output = value,
                 .cell_stride = static_cast<int>(graph.type(value).size() / count)};
  };

  Level level{.columns = count,
              .classes = rows_named(exported::kScores),
              .boxes = rows_named(exported::kBoxes),
              .angles = rows_named(exported::kAngles),
              .keypoints = rows_named(exported::kKeypoints)};
  if (!level.boxes.exists()) return std::nullopt;
  level.class_channels = level.classes.cell_stride;
  level.keypoint_coding = {.count = level.keypoints.cell_stride / 3, .values = 3};
  Reading reading{.decoding = {.classes = level.class_channels}};
  if (level.angles.exists()) reading.defaults.overlap = Overlap::kPolygon;

  const ValueId maps = subject.find(exported::kPrototypes);
  if (maps != kNoValue && graph.type(maps).rank() == 4) {
    const auto rows = static_cast<int>(graph.shape(maps)[2]);
    const auto columns = static_cast<int>(graph.shape(maps)[3]);
    level.mask_weights = rows_named(exported::kMaskWeights);
    level.mask_channels = level.mask_weights.cell_stride;
    reading.decoding.prototypes = {
        {.output = maps, .cell_stride = 1, .channel_stride = rows * columns}, rows, columns};
  }
  reading.decoding.add(level);
  return reading;
}

}  // namespace besra::heads
