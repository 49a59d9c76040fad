#pragma once

// A decoding that reads a graph's inner values drops the nodes after them. It is kept only if it is
// proved against those nodes: seeded values go in at the cut, the dropped nodes run on the
// reference, and the decoder must agree with what they give.

#include "heads/family.hpp"
#include "heads/trace.hpp"

namespace besra::heads {

// A dense head has millions of elements, so the first two proofs do not compute each of them. They
// split a level into regions in which all elements pass through the same smooth operators, at
// addresses and with constants that change evenly from cell to cell. A decoder that agrees with the
// graph at the corners of such a region, and within it, agrees on all of it. A clip, a threshold or
// a mask is not smooth or not even, and fails the proof. Rounding for storage is left out.

/// Whether `channels` values of each of the level's candidates are the same in `own` as in the
/// product of the `lifted` fields. A factor without a channel stride serves all channels.
bool proves_field(const Tracer& tracer, const Level& level, int channels, const Field& own,
                  std::span<const Field> lifted);

/// A level with the priors of its anchors.
struct AnchoredLevel {
  Level level;
  std::vector<Prior> priors;
};

/// Whether two levels of the same size have the same boxes, angles and keypoints.
bool proves_geometry(const Tracer& tracer, const AnchoredLevel& own, const AnchoredLevel& lifted);

/// What came of the proof of a selection.
struct SelectionProof {
  std::optional<Selection> rule;  ///< The one by which the graph selects, if it is proved.
  std::string problem;            ///< Otherwise why not, for people.
  bool selects = false;           ///< Whether the graph has a top-k or an NMS on the way...
  bool suppresses = false;        ///< ...and whether it has an NMS.
  float score = 0;                ///< The highest threshold that it holds scores against.
  int classes = 0;                ///< One more than the highest class id that can come out, or 0.
};

/// Proves that `outputs`, which reads the graph's outputs as they are, lists just what Besra's own
/// selection makes of `candidates`, which reads inner values. Overlapping boxes of every class and
/// of all scores and sizes are planted at the cut. The rule has the graph's own thresholds, limits
/// and treatment of classes, and the rest from `usual`.
SelectionProof prove_selection(const LoweredModel& lowered, const Decoding& candidates,
                               const Decoding& outputs, const Selection& usual);

}  // namespace besra::heads
