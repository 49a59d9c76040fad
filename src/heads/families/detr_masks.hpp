#pragma once

#include "heads/layout.hpp"

namespace besra::heads {

/// Reads an output with the logits of a mask for each of the layout's queries, [1, queries, rows,
/// columns], if that is a matrix product of the queries and a feature map, plus at most a bias.
/// The layout then gets the two factors as its mask weights and prototypes, so that only the masks
/// of detections are computed.
void read_query_masks(LoweredModel& lowered, Layout& layout);

}  // namespace besra::heads
