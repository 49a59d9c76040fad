#include "eval/region.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace besra {
namespace {

using std::int64_t;

/// COCO traces outlines on a grid that is this much finer than the pixels.
constexpr int kFine = 5;

struct FinePoint {
  int64_t x = 0;
  int64_t y = 0;
};

/// Halves go up, but negative numbers go towards zero, as in COCO's tools.
int64_t coco_round(double value) { return static_cast<int64_t>(std::trunc(value + 0.5)); }

/// Adds a position for each column whose centre the edge crosses: below it, inside and outside
/// swap.
void add_crossings(FinePoint from, FinePoint to, Size image, std::vector<int64_t>& crossings) {
  const bool shallow = std::abs(to.x - from.x) >= std::abs(to.y - from.y);
  if (shallow ? from.x > to.x : from.y > to.y) std::swap(from, to);
  const int64_t steps = shallow ? to.x - from.x : to.y - from.y;
  if (steps == 0) return;
  const double slope = static_cast<double>(shallow ? to.y - from.y : to.x - from.x) / steps;
  const auto at = [&](int64_t step) -> FinePoint {
    if (shallow) return {from.x + step, coco_round(from.y + slope * step)};
    return {coco_round(from.x + slope * step), from.y + step};
  };
  for (int64_t step = 0; step < steps; ++step) {
    const FinePoint a = at(step);
    const FinePoint b = at(step + 1);
    const int64_t left = std::min(a.x, b.x);
    if (a.x == b.x || left % kFine != kFine / 2 || left / kFine >= image.width) continue;
    const double row = std::ceil((std::min(a.y, b.y) + 0.5) / kFine - 0.5);
    crossings.push_back(left / kFine * image.height +
                        std::clamp<int64_t>(static_cast<int64_t>(row), 0, image.height));
  }
}

FinePoint refined(Point point) {
  return {coco_round(kFine * point.x), coco_round(kFine * point.y)};
}

// A count is written in groups of five bits, the lowest first, with a sixth that says more follow.
constexpr int kGroupBits = 5;
constexpr int kGroupMask = 0x1f;
constexpr int kSignBit = 0x10;
constexpr int kMoreBit = 0x20;

}  // namespace

Region::Region(const Mask& mask, Size image) {
  for (int x = 0; x < mask.width; ++x) {
    const int64_t top = int64_t{mask.left + x} * image.height + mask.top;
    for (int y = 0; y < mask.height; ++y) {
      if (mask.pixels[y * mask.width + x] != 0) append({top + y, top + y + 1});
    }
  }
}

Region::Region(std::span<const Polygon> polygons, Size image) {
  std::vector<Run> runs;
  for (const Polygon& polygon : polygons) {
    std::vector<int64_t> crossings;
    for (std::size_t i = 0; i < polygon.size(); ++i) {
      add_crossings(refined(polygon[i]), refined(polygon[(i + 1) % polygon.size()]), image,
                    crossings);
    }
    std::ranges::sort(crossings);
    for (std::size_t i = 0; i + 1 < crossings.size(); i += 2)
      runs.push_back({crossings[i], crossings[i + 1]});
  }
  std::ranges::sort(runs, {}, &Run::start);
  for (const Run run : runs) append(run);
}

Region::Region(std::span<const int64_t> counts) {
  int64_t position = 0;
  for (std::size_t i = 0; i < counts.size(); position += counts[i++]) {
    if (i % 2 == 1) append({position, position + counts[i]});
  }
}

void Region::append(Run run) {
  if (run.start == run.end) return;
  if (runs_.empty() || run.start > runs_.back().end) return runs_.push_back(run);
  runs_.back().end = std::max(runs_.back().end, run.end);
}

int64_t Region::area() const {
  int64_t total = 0;
  for (const Run run : runs_) total += run.end - run.start;
  return total;
}

int64_t Region::shared_area(const Region& other) const {
  // A crowd may have far more runs than a detection in it, so its own are searched for.
  if (other.runs_.size() < runs_.size()) return other.shared_area(*this);
  int64_t total = 0;
  auto first = other.runs_.begin();
  for (const Run a : runs_) {
    first = std::ranges::upper_bound(first, other.runs_.end(), a.start, {}, &Run::end);
    for (auto b = first; b != other.runs_.end() && b->start < a.end; ++b)
      total += std::min(a.end, b->end) - std::max(a.start, b->start);
  }
  return total;
}

Region Region::joined(const Region& other) const {
  std::vector<Run> runs;
  std::ranges::merge(runs_, other.runs_, std::back_inserter(runs), {}, &Run::start, &Run::start);
  Region both;
  for (const Run run : runs) both.append(run);
  return both;
}

Box Region::bounds(Size image) const {
  if (runs_.empty()) return {};
  int64_t top = image.height;
  int64_t bottom = 0;
  for (const Run run : runs_) {
    const int64_t start = run.start % image.height;
    const int64_t end = start + run.end - run.start;
    top = std::min(top, end > image.height ? 0 : start);
    bottom = std::max(bottom, std::min<int64_t>(end, image.height));
  }
  const int64_t left = runs_.front().start / image.height;
  const int64_t right = (runs_.back().end - 1) / image.height + 1;
  const auto f = [](int64_t value) { return static_cast<float>(value); };
  return {f(left), f(top), f(right), f(bottom)};
}

std::vector<int64_t> Region::counts(Size image) const {
  std::vector<int64_t> counts;
  int64_t position = 0;
  for (const Run run : runs_) {
    counts.insert(counts.end(), {run.start - position, run.end - run.start});
    position = run.end;
  }
  const int64_t rest = int64_t{image.width} * image.height - position;
  if (rest > 0) counts.push_back(rest);
  return counts;
}

std::vector<int64_t> parse_counts(std::string_view text) {
  constexpr int kMostBits = 35;
  std::vector<int64_t> counts;
  int64_t value = 0;
  int bits = 0;
  for (const char letter : text) {
    const int group = letter - '0';
    require(group >= 0 && group < 2 * kMoreBit && bits < kMostBits, "the run lengths are damaged");
    value |= int64_t{group & kGroupMask} << bits;
    bits += kGroupBits;
    if ((group & kMoreBit) != 0) continue;
    if ((group & kSignBit) != 0) value -= int64_t{1} << bits;
    // From the fourth on, a count is relative to the last of its colour.
    counts.push_back(counts.size() > 2 ? value + counts[counts.size() - 2] : value);
    value = bits = 0;
  }
  require(bits == 0, "the run lengths are cut short");
  return counts;
}

std::string format_counts(std::span<const int64_t> counts) {
  std::string text;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    int64_t value = i > 2 ? counts[i] - counts[i - 2] : counts[i];
    for (bool more = true; more;) {
      const int group = static_cast<int>(value & kGroupMask);
      value >>= kGroupBits;
      more = value != ((group & kSignBit) != 0 ? -1 : 0);
      text += static_cast<char>('0' + group + (more ? kMoreBit : 0));
    }
  }
  return text;
}

}  // namespace besra
