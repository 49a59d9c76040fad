#pragma once

// Decoded corners with a score for each class: two outputs, or what enters a network's own NMS.

#include "heads/lift.hpp"

namespace besra::heads {

struct ScoredBoxes {
  Table boxes;
  Table scores;
  Selection selection;  ///< The family's `defaults`, with what the network's NMS says.
};

std::optional<ScoredBoxes> find_scored_boxes(const Subject& subject, const Tracer& tracer,
                                             const Selection& defaults);

/// Nothing unless the boxes are seen to follow the cells of feature maps.
std::optional<Layout> find_layout(const Tracer& tracer, const ScoredBoxes& found, Size input);

/// Whether the first cell's distances are measured from its corner rather than its middle.
bool measures_from_corner(const Tracer& tracer, const Layout& layout);

/// Decodes from the convolutions where it can, and else reads the boxes as they are.
Decoding decode_scored_boxes(const Tracer& tracer, const ScoredBoxes& found, Size input);

}  // namespace besra::heads
