// The single-shot detectors of Caffe, TensorFlow and TFLite, whose importers mark what enters NMS.

#include "detect/ssd_values.hpp"
#include "heads/families/families.hpp"
#include "heads/lift.hpp"

namespace besra::heads {

std::optional<Reading> read_ssd(Subject& subject) {
  if (!subject.tail) return std::nullopt;
  const auto table_named = [&](std::string_view name) -> std::optional<Table> {
    const ValueId value = subject.find(name);
    return value == kNoValue ? std::nullopt : as_table(subject.graph, value);
  };
  const auto boxes = table_named(ssd::kBoxes);
  const auto with_background = table_named(ssd::kScoresWithBackground);
  const auto scores = with_background ? with_background : table_named(ssd::kScores);
  if (!boxes || !scores || boxes->columns != 4 || boxes->rows != scores->rows) return std::nullopt;

  Reading reading = reading_of("ssd");
  reading.decoding.classes = static_cast<int>(scores->columns);
  const Tracer tracer(subject.graph);
  std::vector<Grid> grids = find_grids(tracer, *scores);
  if (grids.empty()) grids.push_back({.columns = static_cast<int>(scores->rows)});
  for (const Grid& grid : grids) {
    const Level level{.rows = grid.rows,
                      .columns = grid.columns,
                      .classes = lifted_field(tracer, *scores, grid),
                      .class_channels = reading.decoding.classes,
                      .background = with_background ? 0 : -1,
                      .boxes = lifted_field(tracer, *boxes, grid)};
    reading.decoding.add(level, std::vector(grid.anchors, fractions_of(subject.input)));
  }
  return reading;
}

}  // namespace besra::heads
