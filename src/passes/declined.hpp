#pragma once

#include <map>
#include <string>

#include "graph/graph.hpp"

namespace besra {

/// Why a fusion that nearly fitted was not made, by the first output of the node that stays.
using Declined = std::map<ValueId, std::string>;

/// What a rule returns to keep `node`, for `reason`. `declined` is null if nobody asks why.
inline ValueId decline(Declined* declined, const Node& node, std::string_view reason) {
  if (declined != nullptr) declined->emplace(node.output(), reason);
  return kNoValue;
}

}  // namespace besra
