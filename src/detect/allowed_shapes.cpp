#include "detect/allowed_shapes.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace besra {
namespace {

std::string spelled(int batch) { return std::to_string(batch); }
std::string spelled(Size size) { return fmt::format("{}x{}", size.width, size.height); }

template <class T>
std::string spelled(const std::vector<Range<T>>& ranges) {
  std::string text;
  for (const auto& [min, max] : ranges) {
    text += (text.empty() ? "" : ", ") + spelled(min) + (min == max ? "" : "-" + spelled(max));
  }
  return text;
}

}  // namespace

std::string describe(const std::vector<Range<int>>& batches) { return spelled(batches); }
std::string describe(const std::vector<Range<Size>>& sizes) { return spelled(sizes); }

void check_batch(const AllowedShapes& allowed, std::int64_t batch) {
  const auto holds = [&](Range<int> range) { return range.min <= batch && batch <= range.max; };
  if (allowed.batches.empty() || std::ranges::any_of(allowed.batches, holds)) return;
  fail(ErrorCode::kInvalidArgument, "the engine takes batches of {}, not {}",
       describe(allowed.batches), batch);
}

void check_size(const AllowedShapes& allowed, std::int64_t width, std::int64_t height) {
  const auto holds = [&](const Range<Size>& range) {
    return range.min.width <= width && width <= range.max.width && range.min.height <= height &&
           height <= range.max.height;
  };
  if (allowed.sizes.empty() || std::ranges::any_of(allowed.sizes, holds)) return;
  fail(ErrorCode::kInvalidArgument, "the engine takes inputs of {}, not {}x{}",
       describe(allowed.sizes), width, height);
}

}  // namespace besra
