#include "backends/cuda/pipeline/footprint.hpp"

#include <algorithm>

#include "image/pixel_format.hpp"
#include "image/sampling.hpp"

namespace besra::cuda {

bool Footprints::Axis::is_dense() const {
  const int widest_step = fixed_tap_count(interpolation) > 1 ? 2 : 1;
  return is_antialiased(interpolation) || source == resized ||
         source - 1 < widest_step * (resized - 1);
}

std::shared_ptr<const LineSubset> Footprints::find_lines(const Axis& axis) {
  const ResizedAxis resized = resized_axis(axis.interpolation, axis.source, axis.resized);
  const auto line_at = [&](int position) {
    return (axis.skipped + std::clamp(position, 0, axis.source - 1)) >> axis.shift;
  };
  std::vector<std::uint8_t> is_read(line_at(axis.source) + 1);
  const auto taps_at = [&](int position) {
    return PositionTaps(axis.interpolation, resized, position);
  };
  if (axis.is_dense()) {
    std::fill(is_read.begin() + line_at(taps_at(axis.first).first()),
              is_read.begin() + line_at(taps_at(axis.end - 1).first() + resized.taps - 1) + 1, 1);
  } else {
    for (int position = axis.first; position < axis.end; ++position) {
      const PositionTaps taps = taps_at(position);
      for (int t = 0; t < resized.taps; ++t) {
        if (taps.weight(t) != 0) is_read[line_at(taps.first() + t)] = 1;
      }
    }
  }
  auto subset = std::make_shared<LineSubset>();
  subset->places.resize(is_read.size());
  for (int line = 0; line < std::ssize(is_read); ++line) {
    if (is_read[line] == 0) continue;
    subset->places[line] = static_cast<int>(subset->lines.size());
    subset->lines.push_back(line);
  }
  return subset->lines.size() == is_read.size() ? nullptr : subset;
}

std::shared_ptr<const LineSubset> Footprints::lines_of(const Axis& axis) {
  constexpr std::size_t kMostKnown = 128;
  const bool is_whole = axis.first == 0 && axis.end == axis.resized;
  if (axis.first >= axis.end || (is_whole && axis.is_dense())) return nullptr;
  if (const auto found = known_.find(axis); found != known_.end()) return found->second;
  if (known_.size() == kMostKnown) known_.clear();
  return known_[axis] = find_lines(axis);
}

Footprint Footprints::of(const PlacedImage& image) {
  const ImageView& view = image.view;
  const Placement& at = image.placement;
  const Interpolation interpolation = image.preprocess.interpolation;
  if (is_gaussian(interpolation)) return {};
  const auto axis = [&](int Size::* side, int start, int lines) {
    return Axis{.interpolation = interpolation,
                .source = at.source.*side,
                .resized = at.resized.*side,
                .first = std::max(-start, 0),
                .end = std::min(at.resized.*side, at.input.*side - start),
                .skipped = lines - at.source.*side};
  };

  Footprint result;
  Axis rows = axis(&Size::height, at.top, view.height);
  result.rows[0] = lines_of(rows);
  if (plane_count(view.format) > 1) {
    rows.shift = view.format == PixelFormat::kNv16 ? 0 : 1;
    result.rows[1] = lines_of(rows);
  } else if (view.format != PixelFormat::kYuyv &&
             plane_extent(view, 0).row_bytes >= 3 * view.width) {
    // A pixel takes as long to pick out as some six bytes do to copy.
    auto columns = lines_of(axis(&Size::width, at.left, view.width));
    if (columns && (columns->is_contiguous() || 2 * std::ssize(columns->lines) <= view.width)) {
      result.columns = std::move(columns);
    }
  }
  return result;
}

}  // namespace besra::cuda
