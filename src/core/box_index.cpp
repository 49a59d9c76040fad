#include "core/box_index.hpp"

#include <algorithm>
#include <cmath>

namespace besra {
namespace {

constexpr std::size_t kLeaf = 8;

bool meet(const Box& a, const Box& b) {
  return a.x1 <= b.x2 && b.x1 <= a.x2 && a.y1 <= b.y2 && b.y1 <= a.y2;
}

Box around(const Box& a, const Box& b) {
  return {std::min(a.x1, b.x1), std::min(a.y1, b.y1), std::max(a.x2, b.x2), std::max(a.y2, b.y2)};
}

}  // namespace

BoxIndex::BoxIndex(std::span<const Box> boxes) {
  for (int place = 0; place < std::ssize(boxes); ++place) {
    const Box& box = boxes[place];
    if (!std::isunordered(box.x1, box.x2) && !std::isunordered(box.y1, box.y2))
      entries_.push_back({box, place});
  }
  if (!entries_.empty()) build(0, entries_);
}

void BoxIndex::build(std::size_t node, std::span<Entry> entries) {
  Box all = entries.front().box;
  Box corners{all.x1, all.y1, all.x1, all.y1};
  for (const auto& [box, place] : entries) {
    all = around(all, box);
    corners = around(corners, {box.x1, box.y1, box.x1, box.y1});
  }
  bounds_.resize(std::max(bounds_.size(), node + 1));
  bounds_[node] = all;
  if (entries.size() <= kLeaf) return;
  const auto side = corners.x2 - corners.x1 > corners.y2 - corners.y1 ? &Box::x1 : &Box::y1;
  const std::size_t half = entries.size() / 2;
  std::ranges::nth_element(entries, entries.begin() + std::ssize(entries) / 2, {},
                           [side](const Entry& entry) { return entry.box.*side; });
  build(2 * node + 1, entries.first(half));
  build(2 * node + 2, entries.subspan(half));
}

std::vector<int> BoxIndex::near(const Box& box) const {
  std::vector<int> found;
  if (!entries_.empty()) collect(0, entries_, box, found);
  std::ranges::sort(found);
  return found;
}

void BoxIndex::collect(std::size_t node, std::span<const Entry> entries, const Box& box,
                       std::vector<int>& found) const {
  if (!meet(bounds_[node], box)) return;
  if (entries.size() > kLeaf) {
    collect(2 * node + 1, entries.first(entries.size() / 2), box, found);
    collect(2 * node + 2, entries.subspan(entries.size() / 2), box, found);
    return;
  }
  for (const Entry& entry : entries) {
    if (meet(entry.box, box)) found.push_back(entry.place);
  }
}

}  // namespace besra
