// The Hungarian method on a sparse graph: each row is added along its cheapest augmenting path.
// A match costs 1 - weight, and every row has a column of its own, at cost 1, for staying
// unmatched.
#include "track/matching.hpp"

#include <map>
#include <queue>

namespace besra::track {

std::vector<int> best_matching(const std::vector<std::vector<Choice>>& rows, int columns) {
  const int count = static_cast<int>(rows.size());
  std::vector<int> column_of(count, -1);
  std::vector<int> row_of(columns + count, -1);
  // With these taken off, no cost is negative, and that of every match is zero.
  std::vector<double> row_price(count);
  std::vector<double> column_price(columns + count);

  struct Step {
    double distance;
    int column;
    int from_row;
    bool operator<(const Step& other) const { return distance > other.distance; }
  };
  for (int start = 0; start < count; ++start) {
    std::priority_queue<Step> frontier;
    std::map<int, Step> reached;
    Step last{0, -1, -1};
    for (int row = start; row >= 0; row = row_of[last.column]) {
      const auto offer = [&](int column, double weight) {
        const double cost = 1 - weight - row_price[row] - column_price[column];
        frontier.push({last.distance + cost, column, row});
      };
      for (const Choice& choice : rows[row]) offer(choice.column, choice.weight);
      offer(columns + row, 0);
      while (reached.contains(frontier.top().column)) frontier.pop();
      last = frontier.top();
      reached.emplace(last.column, last);
    }

    row_price[start] += last.distance;
    for (const auto& [column, step] : reached) {
      column_price[column] -= last.distance - step.distance;
      if (row_of[column] >= 0) row_price[row_of[column]] += last.distance - step.distance;
    }
    for (int column = last.column; column >= 0;) {
      const int row = row_of[column] = reached.at(column).from_row;
      std::swap(column, column_of[row]);
    }
  }
  for (int& column : column_of) {
    if (column >= columns) column = -1;
  }
  return column_of;
}

}  // namespace besra::track
