#pragma once

// Boxes that a graph decodes itself, and how to do that work for the few candidates that need it.

#include "heads/family.hpp"
#include "heads/table.hpp"

namespace besra::heads {

/// What four decoded columns are.
struct BoxForm {
  enum Origin { kDistances, kSquared, kExponential, kOther };

  bool corners = false;  ///< Otherwise a centre and a size.
  Origin origin = kOther;
  int bins = 1;
  /// To input pixels: 1, or the input's size for fractions.
  double scale_x = 1;
  double scale_y = 1;
};

/// Nothing unless the columns are boxes that follow the cells of `grid` across the input.
std::optional<BoxForm> find_box_form(const Tracer& tracer, const Table& boxes, const Grid& grid,
                                     Size input);

/// All that a graph says of its candidates. The tables have the same rows, and need not all exist.
struct Layout {
  std::vector<Grid> grids;
  BoxForm form;
  Table boxes;
  Table objectness;
  Table classes;
  Table angles;
  Table keypoints;
  int keypoint_values = 2;
  /// To input pixels, for x and y. Some exports have boxes in fractions and keypoints in pixels.
  std::array<double, 2> keypoint_scale{1, 1};
  Table mask_weights;
};

/// 1 for keypoints in the input's pixels, and the input's size for fractions.
std::array<double, 2> find_keypoint_scale(const Tracer& tracer, const Table& keypoints,
                                          const Grid& grid, Size input);

/// The table's share of a grid, from as far back in the graph as it can be read.
Field lifted_field(const Tracer& tracer, const Table& table, const Grid& grid);

/// A grid's level with its scores and mask weights, but without any geometry.
Level scored_level(const Tracer& tracer, const Layout& layout, const Grid& grid);

/// Adds a level for each grid. Its boxes are decoded from the convolutions where that is seen to
/// give what the graph gives, and read from the tables otherwise. Returns whether all were decoded.
bool add_levels(Decoding& decoding, const Tracer& tracer, const Layout& layout);

}  // namespace besra::heads
