#pragma once

#include <span>
#include <vector>

#include "besra/detection.hpp"

namespace besra {

/// Finds the boxes that meet a given one, in time that grows with their number and not with that of
/// all boxes. It is a tree of bounds, halved along the wider side at each level.
class BoxIndex {
 public:
  /// A box with a side that is not a number meets nothing.
  explicit BoxIndex(std::span<const Box> boxes);

  /// The places of the boxes that overlap or touch `box`, in rising order.
  std::vector<int> near(const Box& box) const;

 private:
  struct Entry {
    Box box;
    int place;
  };

  void build(std::size_t node, std::span<Entry> entries);
  void collect(std::size_t node, std::span<const Entry> entries, const Box& box,
               std::vector<int>& found) const;

  std::vector<Entry> entries_;
  std::vector<Box> bounds_;  ///< The halves of node n are 2n + 1 and 2n + 2.
};

}  // namespace besra
