#pragma once

// Detections on the device, from NMS to the caller's arrays, as plain data that the host fills in.

#include "detect/mask_sampling.hpp"

namespace besra::cuda {

/// What one image has of detections.
struct Tally {
  static constexpr int kOverflowed = -1;  ///< The count of an image that FP16 could not answer.

  int count;
  int truncated;
  int lacks_room;  ///< The selection would have kept more than there are places.
};

/// A detection in pixels of the source.
struct Finding {
  Candidate candidate;
  Outline box;
  TurnedBox rotated;
  PixelRect mask;
  bool is_dropped;  ///< For its empty mask.
};

/// How to draw the mask of one finding. That of an object in several tiles is a chain of these.
struct MaskPiece {
  const float* values;      ///< The weights of the prototypes, or else the finding's own map.
  const float* prototypes;  ///< At the first cell and channel; null for an own map.
  int channels;
  int cell_stride;
  int channel_stride;
  PrototypeAxis columns;
  PrototypeAxis rows;
  PastedAxis pasted_columns;
  PastedAxis pasted_rows;
  PixelRect rect;  ///< In its view, which starts at `left` and `top` in the image.
  int left;
  int top;
  int next;  ///< A place in the same table, or -1.
};

/// A finding's place among the results.
struct Slot {
  int finding;
  unsigned long long first_patch;  ///< Among those of the image's masks.
  long long mask_offset;
};

/// The findings of some images, best first, with `capacity` places for each image. The arrays that
/// the model or the caller has no use for are null.
struct FindingTable {
  int capacity;
  int keypoint_count;
  int mask_channels;
  long long prototype_floats;
  Tally* tallies;
  Finding* findings;
  Slot* slots;
  float* keypoints;  ///< x, y and score.
  MaskPiece* pieces;
  float* mask_values;
  float* prototypes;  ///< Copies, where masks are drawn only after later runs.
};

/// Masks are drawn in square patches of this side, a warp each.
constexpr int kPatchSide = 32;
/// For the host, a mask is its patches row by row, with a word of bits for each row of a patch.
constexpr int kPatchBytes = kPatchSide * kPatchSide / 8;

BESRA_ANYWHERE int patches_along(int pixels) { return (pixels + kPatchSide - 1) / kPatchSide; }
BESRA_ANYWHERE int patches_of(const PixelRect& mask) {
  return patches_along(mask.width) * patches_along(mask.height);
}

/// As DeviceDetections.
struct ResultArrays {
  int capacity;
  int* counts;
  float* boxes;
  float* scores;
  int* class_ids;
  int* truncated;
  float* rotated;
  float* keypoints;
  long long mask_capacity;
  unsigned char* mask_pixels;
  int* mask_rects;
  long long* mask_offsets;

  // Only the host's arrays have these. Their places past the count are left as they are, and all
  // images share `mask_pixels`, which holds bits.
  int* lacks_room;
  unsigned long long* mask_bytes_taken;  ///< Zero between runs.

  BESRA_ANYWHERE bool is_for_host() const { return lacks_room != nullptr; }
};

/// The argument of the kernels that fill the arrays.
struct ResultArguments {
  FindingTable table;
  ResultArrays arrays;
  bool has_slots;  ///< The table's slots choose and order the findings.
};

constexpr int kResultThreads = 256;

}  // namespace besra::cuda
