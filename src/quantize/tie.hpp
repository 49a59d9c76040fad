#pragma once

// Whether a table belongs to the model and the method that a build asks for.

#include "image/preprocess.hpp"
#include "network/network.hpp"
#include "quantize/ranges.hpp"
#include "quantize/table.hpp"

namespace besra::quantize {

/// The tie of a table that is made for this model now, but for its content. Users keep tables, so
/// the digests of a model may never change. Those of a table `with_linear_layers` cover the
/// matrix products too, and always differ from those of a table for convolutions alone.
Tie tie_to(const Network& network, const Preprocess& preprocess, CalibrationMethod method,
           bool with_linear_layers);

/// For Tie::content. The order and the spelling of a file's lines do not count.
std::uint64_t content_of(Table table);

/// Why a table with the tie `found` cannot serve where `wanted` would be made; empty if it can.
std::string mismatch(const Tie& found, const Tie& wanted);

/// For a table without a tie: throws if its first line or its ranges show that it is another
/// method's or other weights', or if nothing shows that it is of the method `asked`.
void check_untied(const Table& table, std::optional<CalibrationMethod> asked,
                  const Measured& measured);

}  // namespace besra::quantize
