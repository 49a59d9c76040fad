#include "image/raster/animation.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace besra {
namespace {

/// Porter and Duff's "over", for straight alpha.
template <class T>
void blend(const T* top, T* bottom) {
  constexpr std::uint64_t kOpaque = std::numeric_limits<T>::max();
  const std::uint64_t upper = top[3] * kOpaque;
  const std::uint64_t lower = bottom[3] * (kOpaque - top[3]);
  const std::uint64_t sum = upper + lower;
  for (int c = 0; c < 3; ++c) bottom[c] = (top[c] * upper + bottom[c] * lower + sum / 2) / sum;
  bottom[3] = (sum + kOpaque / 2) / kOpaque;
}

}  // namespace

template <class T>
void Animation::paint(const Raster& frame, const Placement& placement) {
  const auto columns = std::min<std::int64_t>(frame.width(), width_ - placement.left);
  const auto rows = std::min<std::int64_t>(frame.height(), height_ - placement.top);
  if (columns <= 0 || rows <= 0) return;
  if (placement.disposal != Disposal::kKeep) {
    under_.emplace(columns, rows, dtype_of<T>(), Colors::kRgb, Alpha::kStraight);
    under_at_ = {placement.left, placement.top, false};
  }
  for (int y = 0; y < rows; ++y) {
    const T* from = frame.row<T>(y);
    T* to = canvas_->row<T>(placement.top + y) + 4 * placement.left;
    if (placement.disposal == Disposal::kRestore) std::copy_n(to, 4 * columns, under_->row<T>(y));
    for (int x = 0; x < columns; ++x, from += 4, to += 4) {
      if (!placement.blends || from[3] == std::numeric_limits<T>::max()) {
        std::copy_n(from, 4, to);
      } else if (from[3] != 0) {
        blend(from, to);
      }
    }
  }
}

Raster Animation::add(Raster frame, const Placement& placement) {
  const DType dtype = frame.samples.dtype();
  if (!canvas_) canvas_.emplace(width_, height_, dtype, Colors::kRgb, Alpha::kStraight);
  const auto paint_as_typed =
      dtype == DType::kU8 ? &Animation::paint<std::uint8_t> : &Animation::paint<std::uint16_t>;
  if (const auto under = std::exchange(under_, std::nullopt)) {
    (this->*paint_as_typed)(*under, under_at_);
  }
  (this->*paint_as_typed)(frame, placement);
  frame.samples = canvas_->samples;
  return frame;
}

}  // namespace besra
