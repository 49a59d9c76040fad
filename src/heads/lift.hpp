#pragma once

// Moves decoding out of a graph, so that it is done only for the few candidates that need it.

#include "heads/family.hpp"

namespace besra::heads {

/// The step that every family's reading passes through. It settles whether Besra selects in the
/// graph's place, and then reads each field from as far back in the graph as it can. A change is
/// kept only if it is proved (proof.hpp), and HeadSpec::declined says what was not.
void lift(const LoweredModel& lowered, HeadSpec& spec);

/// Whether lift() gave these defaults to a graph whose own NMS runs. It must then run at any size.
bool leaves_suppression_to_graph(const Selection& defaults);

/// Whether a level's boxes are finished corners or centres, with no cells or anchors to apply.
bool has_finished_boxes(const Level& level);

}  // namespace besra::heads
