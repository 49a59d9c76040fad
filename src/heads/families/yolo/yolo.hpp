#pragma once

// The YOLO family. Its members differ in how they decode, which the graph shows, and in their
// pre-processing and thresholds, which follow from that.

#include "heads/families/yolo/members.hpp"
#include "heads/read.hpp"

namespace besra::heads::yolo {

/// A decoding, and the member of the family that it points to.
struct Found {
  std::string_view member;
  Decoding decoding;
  std::string note;
  bool takes_anchors = false;
  EvidenceBySetting evidence;
};

/// Outputs that are the last convolutions' results, at most joined and squashed.
std::optional<Found> find_raw(const LoweredModel& lowered, const Tracer& tracer);

}  // namespace besra::heads::yolo
