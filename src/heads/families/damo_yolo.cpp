// DAMO-YOLO. Its outputs are those of several others, but its distances start at a cell's corner.

#include "heads/families/families.hpp"
#include "heads/read.hpp"

namespace besra::heads {

std::optional<Reading> read_damo_yolo(Subject& subject) {
  const Outputs& outputs = read_outputs(subject);
  if (!outputs.hold_boxes()) return std::nullopt;
  const Layout& layout = outputs.layout();
  const bool known = layout.form.bins > 1 && layout.form.from_corner &&
                     (layout.picked || layout.classes.value != layout.boxes.value);
  if (!known && !subject.named) return std::nullopt;
  Reading reading = reading_of("damo-yolo");
  adopt_outputs(subject, outputs, reading);
  return reading;
}

}  // namespace besra::heads
