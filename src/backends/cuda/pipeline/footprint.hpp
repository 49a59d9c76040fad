#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "image/placed_image.hpp"

namespace besra::cuda {

/// Some of the rows of a plane, or of its columns.
struct LineSubset {
  std::vector<int> lines;   ///< Ascending.
  std::vector<int> places;  ///< For each line of the plane, its index in `lines` if it is there.

  bool is_contiguous() const { return lines.back() - lines.front() + 1 == std::ssize(lines); }
};

/// The part of an image that resizing reads with a weight other than zero. Null stands for all.
struct Footprint {
  std::array<std::shared_ptr<const LineSubset>, 2>
      rows;  ///< Of the first plane, and of the others.
  /// Only where picking the pixels out is faster than copying whole rows.
  std::shared_ptr<const LineSubset> columns;

  const LineSubset* rows_of(int plane) const { return rows[plane > 0 ? 1 : 0].get(); }
};

/// Works footprints out, and remembers the recent ones.
class Footprints {
 public:
  Footprint of(const PlacedImage& image);

 private:
  struct Axis {
    Interpolation interpolation;
    int source;
    int resized;
    int first;  ///< The resized positions from here to `end` lie within the network's input.
    int end;
    int skipped;    ///< Lines of the view before the picture.
    int shift = 0;  ///< 1 where two lines share their samples.

    /// Whether neighbouring positions leave no line out between them. That holds for most photos,
    /// whose sizes may all differ, and saves looking at every weight.
    bool is_dense() const;
    auto operator<=>(const Axis&) const = default;
  };

  static std::shared_ptr<const LineSubset> find_lines(const Axis& axis);
  std::shared_ptr<const LineSubset> lines_of(const Axis& axis);

  std::map<Axis, std::shared_ptr<const LineSubset>> known_;
};

}  // namespace besra::cuda
