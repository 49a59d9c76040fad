#pragma once

#include "quantize/table.hpp"
#include "quantize/targets.hpp"

namespace besra::quantize {

/// For each channel of each stored value: how far its numbers reach below zero.
using NegativeRanges = std::map<std::string, std::vector<float>>;

/// An activation's results lie mostly above zero, and so leave half of the integers unused. This
/// moves the zero points of such values down, and makes their scales finer. `table` comes with
/// scales for a zero point of 0, which those that a padded convolution reads keep: a GPU fills in
/// padding with zero bytes.
void choose_zero_points(const Targets& targets, const NegativeRanges& negative_ranges,
                        Table& table);

/// What that makes of one channel's scale, where it chooses `zero`.
float scale_at_zero(int zero, float symmetric_scale, float negative_range);

}  // namespace besra::quantize
