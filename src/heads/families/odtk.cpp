// NVIDIA's ODTK RetinaNet: a map of scores and a map of anchor offsets for each level.

#include "heads/families/families.hpp"
#include "heads/pyramid.hpp"

namespace besra::heads {
namespace {

constexpr int kDefaultAnchors = 9;
constexpr int kDefaultAngles = 3;

Anchors default_anchors(float stride, bool rotated) {
  const auto side = [&](float length) { return rotated ? std::nearbyint(length) : length; };
  Anchors anchors;
  for (const float octave : {0.0F, 1 / 3.0F, 2 / 3.0F}) {
    for (const float ratio : {1.0F, 2.0F, 0.5F}) {
      const float width = side(stride / std::sqrt(ratio));
      const float scale = 4 * std::exp2(octave);
      anchors.push_back({scale * width, scale * side(width * ratio)});
    }
  }
  return anchors;
}

/// A rotated model repeats its anchors for each angle, which takes no part in decoding.
std::vector<Prior> priors_of(const Anchors& anchors, int count, float stride, bool rotated) {
  // ODTK counts a box's last pixel in, but only its rotated anchors allow for that.
  const float extra = rotated ? 0 : 1;
  const float centre = (stride + extra) / 2;
  std::vector<Prior> priors;
  for (int i = 0; i < count; ++i) {
    const auto [width, height] = anchors[i % anchors.size()];
    priors.push_back(
        {centre, centre, width + extra, height + extra, width + extra, height + extra});
  }
  return priors;
}

Level level_of(const Tier& tier, int anchors, bool rotated) {
  Level level = tier.level(tier.scores[0]);
  level.class_channels /= anchors;
  level.classes.anchor_stride = level.class_channels * level.classes.channel_stride;
  level.boxes = tier.others[0].field();
  level.boxes.anchor_stride = (rotated ? 6 : 4) * level.boxes.channel_stride;
  level.box_coding = {.form = BoxCoding::kCenterSize,
                      .growth = BoxCoding::kExponential,
                      .clip_x = static_cast<float>(level.columns) * tier.stride,
                      .clip_y = static_cast<float>(level.rows) * tier.stride};
  if (rotated) {
    level.angles = level.boxes;
    level.angles.offset += 4 * level.boxes.channel_stride;
    level.angle_coding.sine_cosine = true;
  }
  return level;
}

bool has_odtk_maps(const LoweredModel& lowered, const std::vector<Tier>& tiers) {
  if (tiers.empty() || lowered.outputs().size() != 2 * tiers.size()) return false;
  const Tier& first = tiers[0];
  return first.scores.size() == 1 && first.others.size() == 1 && first.is_linear() &&
         first.grid().anchors == 1 && lowered.graph.type(first.scores[0].table.value).rank() == 4 &&
         (lowered.named || (tiers.size() == 5 && first.others[0].channels() > 4));
}

std::optional<HeadSpec> read(LoweredModel& lowered, bool rotated) {
  const Tracer tracer(lowered.graph);
  const std::vector<Tier> tiers = find_pyramid(lowered, tracer);
  if (!has_odtk_maps(lowered, tiers)) return std::nullopt;
  const int fields = rotated ? 6 : 4;
  const int channels = tiers[0].others[0].channels();
  const int anchors = channels / fields;
  const Anchors& given = lowered.model.head.anchors;
  const auto sizes = static_cast<int>(given.size() / tiers.size());
  const bool counted = given.empty() ? anchors == kDefaultAnchors * (rotated ? kDefaultAngles : 1)
                                     : sizes > 0 && given.size() % tiers.size() == 0 &&
                                           (rotated ? anchors % sizes == 0 : anchors == sizes);
  const bool fits = counted && anchors > 0 && channels % fields == 0 &&
                    tiers[0].scores[0].channels() % anchors == 0;
  if (!fits && !lowered.named && !rotated) return std::nullopt;  // The other kind is asked next.
  require(fits, ErrorCode::kUnsupported,
          "this RetinaNet's {} box channels (4 for each anchor, or 6 if rotated) do not fit {}: "
          "give --anchors for each of its {} levels, the finest first",
          channels, given.empty() ? "ODTK's own anchors" : fmt::format("{} anchors", given.size()),
          tiers.size());

  HeadSpec spec = spec_of(rotated ? "odtk-rotated" : "odtk");
  spec.takes_anchors = true;
  if (given.empty()) spec.evidence["anchors"] = {Evidence::kAssumed, "ODTK's defaults"};
  spec.decoding.classes = tiers[0].scores[0].channels() / anchors;
  auto next = given.begin();
  for (const Tier& tier : tiers) {
    const Anchors own =
        given.empty() ? default_anchors(tier.stride, rotated) : Anchors(next, next + sizes);
    next += sizes;
    spec.decoding.add(level_of(tier, anchors, rotated),
                      priors_of(own, anchors, tier.stride, rotated));
  }
  return spec;
}

}  // namespace

std::optional<HeadSpec> read_odtk(LoweredModel& lowered) { return read(lowered, false); }
std::optional<HeadSpec> read_odtk_rotated(LoweredModel& lowered) { return read(lowered, true); }

}  // namespace besra::heads
