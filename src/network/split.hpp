#pragma once

#include "network/writer.hpp"

namespace besra {

/// Cuts `x` into `count` parts. One of the `sizes` may be -1, for what the others leave.
inline Names split_by_sizes(Writer& w, const std::string& x, int64_t axis, const std::string& sizes,
                            int count) {
  const std::string known = w.add("ReduceSum", {w.add("Max", {sizes, w.integer(0)})});
  const std::string all = w.add("Where", {w.add("Less", {sizes, w.integer(0)}),
                                          w.add("Sub", {w.extent(x, axis), known}), sizes});
  return w.add_many("Split", {x, all}, count, {{"axis", axis}});
}

}  // namespace besra
