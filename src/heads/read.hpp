#pragma once

// What a graph's outputs mean, from the path that leads to them alone. It knows no families.

#include "heads/layout.hpp"

namespace besra::heads {

struct Outputs {
  /// The outputs as they are: one layout, or one for each level. None if they hold no boxes with
  /// scores, as the raw maps of a head do not.
  std::vector<Layout> layouts;
  /// What the graph picks its rows from, or scales to the source image, if the outputs are copies.
  std::optional<Layout> candidates;
  bool suppressed = false;  ///< An NMS has a say in which rows are picked.
  bool by_pairs = false;    ///< A box may be picked once for each of its classes.
  /// What could not be told about outputs that do hold boxes.
  std::string problem;

  const Layout& layout() const { return layouts.front(); }
  /// Whether the boxes are seen to follow the cells of feature maps.
  bool follow_cells() const { return !layouts.empty() && layout().form.source == BoxForm::kCells; }
  /// Whether they may be corners in pixels, for a family that knows them to be.
  bool hold_boxes() const {
    return !layouts.empty() && layout().form.problem.empty() && !layout().form.is_raw;
  }
  /// For boxes of an unknown form: sets what they are measured in.
  void set_units(const Units& units) {
    for (Layout& each : layouts) each.form.units = units;
    if (candidates) candidates->form.units = units;
  }
};

/// It is worked out once for each model.
const Outputs& read_outputs(LoweredModel& lowered);

/// Gives the spec a decoding of the outputs, and of their candidates if there are any.
void adopt_outputs(LoweredModel& lowered, const Outputs& outputs, HeadSpec& spec);

/// The levels that read the layouts as they are.
Decoding decoding_of(LoweredModel& lowered, std::span<const Layout> layouts);

}  // namespace besra::heads
