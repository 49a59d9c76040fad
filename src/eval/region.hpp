#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "besra/detection.hpp"
#include "besra/options.hpp"

namespace besra {

struct Point {
  double x = 0;
  double y = 0;
};
using Polygon = std::vector<Point>;

/// A set of an image's pixels, as runs in COCO's order: column by column.
class Region {
 public:
  Region() = default;
  Region(const Mask& mask, Size image);
  /// The pixels that COCO's tools put inside any of the polygons.
  Region(std::span<const Polygon> polygons, Size image);
  /// From the lengths of runs that are outside and inside in turn.
  explicit Region(std::span<const std::int64_t> counts);

  std::int64_t area() const;
  std::int64_t shared_area(const Region& other) const;
  Region joined(const Region& other) const;
  /// The outer edges of its pixels.
  Box bounds(Size image) const;
  /// The inverse of the last constructor.
  std::vector<std::int64_t> counts(Size image) const;

 private:
  struct Run {
    std::int64_t start = 0;
    std::int64_t end = 0;
  };
  /// Takes runs in the order of their starts.
  void append(Run run);

  std::vector<Run> runs_;
};

/// Run lengths to and from the text that COCO calls compressed.
std::vector<std::int64_t> parse_counts(std::string_view text);
std::string format_counts(std::span<const std::int64_t> counts);

}  // namespace besra
