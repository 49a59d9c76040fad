#pragma once

// How a graph's outputs become candidates, as plain data that the CPU and the GPU both read.
// NVRTC compiles this header too, so it includes nothing.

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
  Squash squash = kAsIs;
};

/// Candidates that are decoded alike: one grid of a dense head, or a plain list with one row.
struct Level {
  int anchors = 1;
  int rows = 1;
  int columns = 1;
  Field boxes;
  Field classes;
  Field objectness;
};

}  // namespace besra
