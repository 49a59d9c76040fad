#pragma once

// What the kernels that merge an image's views read, as plain data that the host fills in. They are
// list_sightings.cu, order_sightings.cu, join_sightings.cu and rank_objects.cu, in that order.

#include "backends/cuda/pipeline/findings.cuh"
#include "detect/sighting.hpp"

namespace besra::cuda {

/// What the merge knows of the finding at the same place of the table.
struct MergeEntry {
  enum State { kUndecided, kKept, kDropped };

  Sighting sighting;
  State state;
  int turn;     ///< Its number in the order in which sightings are taken.
  int claimer;  ///< The place of an earlier whole sighting that claims it, or -1.
  unsigned long long key;
};

struct MergeArguments {
  TileGrid grid;
  FindingTable table;  ///< With a view in the place of each image.
  bool by_class;
  bool is_rotated;
  int limit;  ///< 0 for none.

  MergeEntry* entries;
  Outline* reaches;          ///< By view: around all the boxes at its places.
  unsigned* count;           ///< Of the sightings; zero before the merge.
  unsigned long long* keys;  ///< These two for each sighting.
  int* in_turn;
  Tally* merged;
};

constexpr int kMergeThreads = 256;

}  // namespace besra::cuda
