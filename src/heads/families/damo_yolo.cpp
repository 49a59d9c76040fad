// DAMO-YOLO. Its outputs are those of several others, but its distances start at a cell's corner.

#include "heads/families/families.hpp"
#include "heads/read.hpp"

namespace besra::heads {

std::optional<HeadSpec> read_damo_yolo(LoweredModel& lowered) {
  const Outputs& outputs = read_outputs(lowered);
  if (!outputs.hold_boxes()) return std::nullopt;
  const Layout& layout = outputs.layout();
  const bool known = layout.form.bins > 1 && layout.form.from_corner &&
                     (layout.picked || layout.classes.value != layout.boxes.value);
  if (!known && !lowered.named) return std::nullopt;
  HeadSpec spec = spec_of("damo-yolo");
  adopt_outputs(lowered, outputs, spec);
  return spec;
}

}  // namespace besra::heads
