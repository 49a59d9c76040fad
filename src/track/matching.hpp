#pragma once

#include <vector>

namespace besra::track {

/// A column that a row may be matched with, and what that is worth, from 0 to 1.
struct Choice {
  int column;
  double weight;
};

/// The column of each row, or -1, in the matching of the greatest total weight.
std::vector<int> best_matching(const std::vector<std::vector<Choice>>& rows, int columns);

}  // namespace besra::track
