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
  int claimer;  ///< The place of an earlier whole sighting that claims it, or -1.
  unsigned long long key;
};

/// A turn in the list of one block of join_sightings.cu.
struct alignas(16) MergeTurn {
  float x1, y1, x2, y2;  ///< A copy of the box, for quick searches.
  int place;             ///< Of the object that has this turn now, or -1.
  int number;            ///< Among all turns.
};

struct MergeArguments {
  TileGrid grid;
  FindingTable table;  ///< With a view in the place of each image.
  bool by_class;
  bool is_rotated;
  int limit;  ///< 0 for none.

  struct Counts {
    unsigned sightings;
    unsigned turns;
    unsigned objects;
  };

  Counts* counts;  ///< Zero before the merge.
  MergeEntry* entries;
  // These have a place for each sighting.
  unsigned long long* keys;
  int* in_turn;  ///< The places of the sightings, in the order in which they are taken.
  MergeTurn* turns;
  int* objects;  ///< The place of what has each turn in the end.
  Tally* merged;
};

constexpr int kMergeThreads = 256;

}  // namespace besra::cuda
