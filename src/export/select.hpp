#pragma once

#include "detect/head.hpp"
#include "export/decode.hpp"
#include "export/picture.hpp"

namespace besra {

/// A fixed number of places, filled best first.
struct Selected {
  int64_t capacity = 0;
  std::string candidates;  ///< i64 [capacity]: the row of each among the decoded ones.
  std::string class_ids;   ///< i64 [capacity]
  Term scores;             ///< [capacity], with 0 in the places that are not filled.
  Term is_filled;          ///< bool [capacity]
};

/// Writes all that a Detector does between decoding and its results. `source_boxes` are the decoded
/// ones as they are reported.
Selected write_selection(const Decoded& decoded, const Term& source_boxes, const Head& head,
                         const Picture& picture);

}  // namespace besra
