#pragma once

#include "quantize/table.hpp"
#include "quantize/targets.hpp"

namespace besra::quantize {

/// `network` with `chosen` of the targets quantised: QuantizeLinear and DequantizeLinear after
/// each value that they read (see Stored), and 8-bit weights. The table has a scale for each
/// channel of those.
Network with_quantization(const Network& network, const Targets& targets, const Chosen& chosen,
                          const Table& table);

/// Rounds a filter's weights, given in steps, to whole numbers within 127 of zero. Neighbouring
/// pixels are alike, and most inputs are positive, so the errors of each run of `taps` and of the
/// whole filter are made to cancel.
std::vector<std::int8_t> round_filter(std::span<const float> steps, std::size_t taps);

}  // namespace besra::quantize
