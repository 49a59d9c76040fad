#pragma once

#include "detect/head.hpp"
#include "export/decode.hpp"

namespace besra {

/// A fixed number of places, filled best first.
struct Selected {
  int64_t capacity = 0;
  std::string candidates;  ///< i64 [capacity]: the row of each among the decoded ones.
  std::string class_ids;   ///< i64 [capacity]
  Term scores;             ///< [capacity], with 0 in the places that are not filled.
  Term is_filled;          ///< bool [capacity]
};

/// Writes thresholds, top-k and NMS. It warns of what ONNX's NMS does in another way.
Selected write_selection(const Decoded& decoded, const Head& head);

}  // namespace besra
