#pragma once

// How a graph's outputs become candidates, as plain data that the CPU and the GPU both read.
// NVRTC compiles this header, candidate.hpp and overlap.hpp too, so they use no library.

#ifndef __CUDACC__
#include <cmath>
#endif

#include "core/anywhere.hpp"

namespace besra {

/// Where one quantity of each candidate lies in a dense f32 output of the graph. Value `channel`
/// of a candidate is at offset + anchor anchor_stride + cell cell_stride + channel channel_stride
/// within its image, where cell = row columns + column.
struct Field {
  enum Squash { kAsIs, kSigmoid, kSoftmax };

  int output = -1;  ///< An index into the graph's outputs; -1 if the head has no such quantity.
  int offset = 0;
  int anchor_stride = 0;
  int cell_stride = 0;
  int channel_stride = 1;
  Squash squash = kAsIs;  ///< Only class scores take kSoftmax.

  BESRA_ANYWHERE bool exists() const { return output >= 0; }
  BESRA_ANYWHERE int at(int anchor, int cell, int channel) const {
    return offset + anchor * anchor_stride + cell * cell_stride + channel * channel_stride;
  }
};

/// What one anchor's boxes are measured from. The defaults leave coordinates as they are, and units
/// and sizes of the input's width and height turn fractions of the input into pixels.
struct Prior {
  float x = 0;  ///< The origin in the first cell. Later cells add the level's strides.
  float y = 0;
  float unit_x = 1;  ///< The length of an offset, a distance or a corner coordinate of 1.
  float unit_y = 1;
  float width = 1;  ///< The size that BoxCoding::Growth multiplies.
  float height = 1;
};

/// How a candidate's four values t0 to t3 make a box.
struct BoxCoding {
  enum Form {
    kCorners,     ///< x1 = origin + t0 unit, x2 = origin + t2 unit.
    kDistances,   ///< x1 = origin - t0 unit, x2 = origin + t2 unit.
    kCenterSize,  ///< x = origin + t0 unit, width = the prior's width times growth(t2).
  };
  enum Growth {
    kLinear,
    kSquare,
    kExponential,  ///< e^min(exponent_scale t, exponent_limit), of t without the field's squash.
  };

  Form form = kCorners;
  Growth growth = kLinear;
  /// Above 1, each value is the mean index under a softmax over this many channels.
  int bins = 1;
  bool y_first = false;  ///< The values come as y, x, y, x.
  float exponent_scale = 1;
  float exponent_limit = 80;
  float pivot = 0.5F;   ///< Where a kCenterSize point lies in its box: 0 at the top left.
  float far_inset = 0;  ///< Taken off x2 and y2, for heads that count the last pixel in.
  /// Above 0, x1 and y1 are raised to 0 and x2 and y2 lowered to these, before NMS.
  float clip_x = 0;
  float clip_y = 0;
};

/// The angle is scale t + shift radians, or atan2(t0, t1) where the field holds a sine and a
/// cosine. The centre of a kDistances box turns about the origin by it.
struct AngleCoding {
  bool sine_cosine = false;
  float scale = 1;
  float shift = 0;
};

/// A keypoint is x = origin + (scale t0 + shift) unit, y likewise, and a score if it has 3 values.
/// The field's squash applies to the score alone.
struct KeypointCoding {
  int count = 0;
  int values = 2;
  float scale = 1;
  float shift = 0;
};

/// Candidates that are decoded alike: one grid of a dense head, or a plain list with one row.
/// A list with a prior for each candidate is one cell with many anchors.
/// Candidate `index` is anchor index % anchors of cell index / anchors.
struct Level {
  int anchors = 1;
  int rows = 1;
  int columns = 1;
  float stride_x = 0;
  float stride_y = 0;
  int first_prior = 0;  ///< Anchor a has prior first_prior + a of the decoding.

  // A score is class x objectness x (1 - mean uncertainty). Each of them lies between 0 and 1.
  Field classes;
  int class_channels = 1;
  int background = -1;  ///< A channel that takes part in the softmax, but is no class.
  Field objectness;
  Field uncertainties;      ///< Four channels.
  bool root_score = false;  ///< The score is the square root of that product.
  /// Names the class of the one class channel. A candidate with a negative id is no candidate.
  Field class_ids;
  Field count;  ///< One number for the level: how many of its candidates mean anything.

  Field boxes;  ///< A classifier has none: its box is the whole image.
  BoxCoding box_coding;
  Field angles;
  AngleCoding angle_coding;
  Field keypoints;
  KeypointCoding keypoint_coding;
  Field mask_weights;  ///< One channel for each prototype.
  int mask_channels = 0;

  BESRA_ANYWHERE int size() const { return anchors * rows * columns; }
  /// How many floats read_extras() writes.
  BESRA_ANYWHERE int extras() const { return 3 * keypoint_coding.count + mask_channels; }
};

/// A box, and the angle by which it is turned about its centre, clockwise on the screen.
struct Outline {
  float x1 = 0, y1 = 0, x2 = 0, y2 = 0;
  float angle = 0;
};

/// One class of one box that passed the score threshold.
struct Candidate {
  Outline outline;
  float score = 0;
  int class_id = 0;
  int level = 0;
  int index = 0;  ///< Within the level.
};

/// The order of NMS and of the results. It has no ties, so every device agrees on it.
BESRA_ANYWHERE bool ranks_before(const Candidate& a, const Candidate& b) {
  if (a.score != b.score) return a.score > b.score;
  if (a.level != b.level) return a.level < b.level;
  if (a.index != b.index) return a.index < b.index;
  return a.class_id < b.class_id;
}

}  // namespace besra
