#include "detect/stored_reading.hpp"

#include <climits>

#include "core/limits.hpp"

namespace besra {
namespace {

/// What a level reports of each detection.
auto results_of(const Level& level) {
  return std::tuple(level.boxes.exists(), level.angles.exists(), level.keypoints.exists(),
                    level.keypoint_coding.count, level.mask_weights.exists(), level.mask_channels);
}

/// Whether two levels can be of one head. A step may be lifted out of the graph at one size and
/// left in it at another, so only steps that both decoders take must agree.
bool agree_in_formulas(const Level& a, const Level& b) {
  const auto agree = [](auto one, auto other, auto no_step) {
    return one == other || one == no_step || other == no_step;
  };
  return agree(a.classes.squash, b.classes.squash, Field::kAsIs) &&
         agree(a.box_coding.growth, b.box_coding.growth, BoxCoding::kLinear) &&
         agree(a.box_coding.bins, b.box_coding.bins, 1);
}

bool is_within(int64_t value, int64_t least, int64_t most) {
  return least <= value && value <= most;
}

constexpr int64_t kMostClasses = 1 << 24;
constexpr float kMostDensity = 64;

/// Throws unless the field has an element of its own for each place within these extents. Strides
/// of 0 could otherwise make a small file a long search.
void check_room(const Field& field, std::initializer_list<int> extents,
                std::span<const int64_t> sizes) {
  require(field.exists() && field.output < std::ssize(sizes), "a field has no output");
  int64_t room = sizes[field.output];
  for (const int extent : extents) {
    require(is_within(extent, 1, room), "a field is larger than its output");
    room /= extent;
  }
}

void check_level(const Level& level, const Decoding& decoding, std::span<const int64_t> sizes) {
  const auto check = [&](const Field& field, int channels, int values = 1) {
    check_room(field, {level.anchors, level.rows, level.columns, channels, values}, sizes);
  };
  check(level.classes, level.class_channels);
  const KeypointCoding& points = level.keypoint_coding;
  if (level.box_coding.bins != 1) check(level.boxes, level.box_coding.bins, 4);
  if (points.count != 0) check(level.keypoints, points.count, points.values);
  if (level.mask_channels != 0) check(level.mask_weights, level.mask_channels);
  if (const Prototypes& maps = decoding.prototypes; maps.field.exists())
    check_room(maps.field, {maps.rows, maps.columns, level.mask_channels}, sizes);
  const RoiMaps& own = decoding.roi_maps;
  require(own.kind == RoiMaps::kNone || (level.mask_channels > 0 && own.density_x <= kMostDensity &&
                                         own.density_y <= kMostDensity),
          "its maps are out of range");
  require(is_within(level.first_prior, 0, std::ssize(decoding.priors) - level.anchors),
          "a level lacks its priors");
  const int classes = level.class_channels - (level.background >= 0 ? 1 : 0);
  require(is_within(level.background, -1, level.class_channels - 1) &&
              (level.class_ids.exists() ? level.class_channels == 1 : classes <= decoding.classes),
          "a level has other classes than the head");
  require(points.count == 0 || is_within(points.values, 2, 3), "a keypoint has 2 or 3 values");
  require(results_of(level) == results_of(decoding.levels.front()), "its levels differ in kind");
}

}  // namespace

void check_stored(const StoredReading& stored, const Head& head) {
  const Decoding& decoding = stored.decoding;
  require(is_within(stored.size.width, 1, limits::kInputSide) &&
              is_within(stored.size.height, 1, limits::kInputSide),
          "its size is out of range");
  require(decoding.classes == head.classes && is_within(decoding.classes, 1, kMostClasses) &&
              !decoding.levels.empty(),
          "it does not fit the head");
  std::vector<int64_t> sizes;
  for (const TensorInfo& output : stored.adapter.outputs) {
    require(output.dtype == DType::kF32, "the output '{}' is not f32", output.name);
    int64_t& size = sizes.emplace_back(1);
    for (const int64_t extent : output.shape) {
      require(is_within(extent, 1, INT_MAX / size), "the output '{}' is out of range", output.name);
      size *= extent;
    }
  }
  for (const Level& level : decoding.levels) check_level(level, decoding, sizes);
  check_bounds(decoding, sizes);
}

bool are_of_one_kind(const Decoding& a, const Decoding& b) {
  if (a.classes != b.classes || a.roi_maps.kind != b.roi_maps.kind || a.levels.empty() ||
      b.levels.empty())
    return false;
  if (results_of(a.levels.front()) != results_of(b.levels.front())) return false;
  return a.levels.size() != b.levels.size() ||
         std::ranges::equal(a.levels, b.levels, agree_in_formulas);
}

}  // namespace besra
