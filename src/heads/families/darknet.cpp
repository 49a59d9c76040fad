// Raw outputs whose anchors and formulas an importer has stated.

#include "heads/anchor_grids.hpp"
#include "heads/families/families.hpp"

namespace besra::heads {

std::optional<HeadSpec> read_darknet(LoweredModel& lowered) {
  const Head& head = lowered.model.head;
  const std::vector<ValueId> outputs = lowered.outputs();
  if (head.grids.empty()) return std::nullopt;
  HeadSpec spec{.defaults = head.defaults};
  for (const AnchorGrid& grid : head.grids) {
    const int fields = head.classes + (grid.kind == AnchorGrid::Kind::kGaussian ? 9 : 5);
    if (grid.output >= std::ssize(outputs)) return std::nullopt;
    const Shape shape = lowered.graph.shape(outputs[grid.output]);
    if (shape.size() != 4 || shape[1] != fields * std::ssize(grid.anchors)) return std::nullopt;

    // This undoes the transpose that follows the convolution, so neither is run.
    const ValueId channels_last =
        lowered.graph.add(op::Transpose{{0, 2, 3, 1}}, {outputs[grid.output]}, "head");
    add_anchor_level(
        spec.decoding, grid,
        {.output = channels_last,
         .anchor_stride = fields,
         .cell_stride = static_cast<int>(shape[1])},
        {.rows = static_cast<int>(shape[2]),
         .columns = static_cast<int>(shape[3]),
         .stride_x = static_cast<float>(lowered.input.width) / static_cast<float>(shape[3]),
         .stride_y = static_cast<float>(lowered.input.height) / static_cast<float>(shape[2]),
         .class_channels = head.classes});
  }
  return spec;
}

}  // namespace besra::heads
