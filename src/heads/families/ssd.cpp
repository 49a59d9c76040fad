// The single-shot detectors of Caffe, TensorFlow and TFLite, whose importers name their
// candidates: the graph alone does not show that class 0 is the background.

#include "detect/ssd_values.hpp"
#include "heads/families/families.hpp"
#include "heads/read.hpp"

namespace besra::heads {

std::optional<Reading> read_ssd(Subject& subject) {
  const auto table_named = [&](std::string_view name) -> std::optional<Table> {
    const ValueId value = subject.find(name);
    return value == kNoValue ? std::nullopt : as_table(subject.graph, value);
  };
  const auto boxes = table_named(ssd::kBoxes);
  const auto with_background = table_named(ssd::kScoresWithBackground);
  const auto scores = with_background ? with_background : table_named(ssd::kScores);
  if (!boxes || !scores || boxes->columns != 4 || boxes->rows != scores->rows) return std::nullopt;

  Outputs outputs = read_outputs(subject);
  if (outputs.layouts.size() != 1 || !outputs.layout().picked) return std::nullopt;

  const Units fractions = fractions_in(subject.input);
  Layout& list = outputs.layouts.front();
  if (!outputs.follow_cells()) {
    // Caffe gives rows, and TensorFlow its boxes apart and with y first.
    list.form = {.coding = {.y_first = list.classes.value != list.boxes.value}, .units = fractions};
  }
  outputs.candidates = {.grids = find_grids(Tracer(subject.graph), *scores),
                        .form = {.units = fractions},
                        .boxes = *boxes,
                        .classes = *scores};
  Reading reading = reading_of("ssd");
  adopt_outputs(subject, outputs, reading);
  for (Level& level : reading.decoding.levels) level.background = with_background ? 0 : -1;
  return reading;
}

}  // namespace besra::heads
