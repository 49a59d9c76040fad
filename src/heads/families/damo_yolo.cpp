// DAMO-YOLO. Its outputs are those of several others, but its distances start at a cell's corner.

#include "heads/families/families.hpp"
#include "heads/scored_boxes.hpp"

namespace besra::heads {

std::optional<Reading> read_damo_yolo(Subject& subject) {
  const Tracer tracer(subject.graph);
  Reading reading = reading_of("damo-yolo");
  const auto found = find_scored_boxes(subject, tracer, reading.defaults);
  if (!found) return std::nullopt;
  const auto layout = find_layout(tracer, *found, subject.input);
  const bool known = layout && layout->form.bins > 1 && measures_from_corner(tracer, *layout);
  if (!known && !subject.named) return std::nullopt;
  reading.decoding = decode_scored_boxes(tracer, *found, subject.input);
  reading.defaults = found->selection;
  return reading;
}

}  // namespace besra::heads
