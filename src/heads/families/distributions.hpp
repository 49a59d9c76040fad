#pragma once

// Heads that give each side of a box as a distribution over a few distances (GFL).

#include "heads/pyramid.hpp"

namespace besra::heads {

/// The number of distances in each distribution; 0 unless the maps are such a head's.
int distribution_bins(const std::vector<Tier>& tiers);

/// Whether a PaddleDetection model was exported, by its inputs, its layers' names or its head.
/// PicoDet's raw maps are like NanoDet-Plus's, but measure from another point.
bool is_from_paddle(const LoweredModel& lowered, const std::vector<Tier>& tiers);

/// Distances are measured from a point `offset` cells into each cell.
Decoding decode_distributions(const std::vector<Tier>& tiers, float offset);

}  // namespace besra::heads
