// NanoDet and NanoDet-Plus, and the decoding that they share with Paddle's raw heads.

#include "heads/families/distributions.hpp"
#include "heads/families/families.hpp"
#include "heads/layer_names.hpp"

namespace besra::heads {
namespace {

bool has_paddle_names(const LoweredModel& lowered) {
  const Network& network = lowered.model.network;
  return lowered.takes(InputRole::kScaleHw) || lowered.model.format == "Paddle" ||
         has_convolution_named(network, ".w_0") || has_convolution_named(network, "p2o.");
}

std::optional<HeadSpec> read_distances(LoweredModel& lowered, bool plus) {
  const Tracer tracer(lowered.graph);
  const std::vector<Tier> tiers = find_pyramid(lowered, tracer);
  const int bins = distribution_bins(tiers);
  if (bins == 0) return std::nullopt;
  const Profile& profile = profile_of(plus ? "nanodet-plus" : "nanodet");
  const bool known = std::ranges::count(profile.bins, bins) > 0 && tiers.size() == (plus ? 4 : 3);
  if (!known && (!lowered.named || tiers.size() > (plus ? 4 : 3))) return std::nullopt;
  // Three levels may be either's, but only NanoDet's own exporter kept them apart.
  if (plus && tiers.size() < 4 && lowered.outputs().size() > 1 && !lowered.model.settled) return {};
  // The input's name is only a hint, which the user may overrule.
  if (lowered.named ? has_paddle_names(lowered) : is_from_paddle(lowered, tiers)) return {};
  HeadSpec spec = spec_of(profile.name);
  if (!lowered.named) spec.evidence["head"] = {Evidence::kAssumed, "by its levels and bins"};
  spec.decoding = decode_distributions(tiers, profile.point);
  // NanoDet clips its boxes before NMS, and Paddle does not.
  for (Level& level : spec.decoding.levels) {
    level.box_coding.clip_x = static_cast<float>(lowered.input.width);
    level.box_coding.clip_y = static_cast<float>(lowered.input.height);
  }
  return spec;
}

}  // namespace

int distribution_bins(const std::vector<Tier>& tiers) {
  if (tiers.empty() || tiers[0].scores.size() != 1 || tiers[0].others.size() != 1) return 0;
  const int channels = tiers[0].others[0].channels();
  return tiers[0].is_linear() && tiers[0].grid().anchors == 1 && channels % 4 == 0 && channels > 4
             ? channels / 4
             : 0;
}

bool is_from_paddle(const LoweredModel& lowered, const std::vector<Tier>& tiers) {
  const Network& network = lowered.model.network;
  if (has_paddle_names(lowered)) return true;
  if (distribution_bins(tiers) == 0 || has_convolution_named(network, "gfl_cls")) return false;
  // PicoDet's score is the root of a product. It also keeps its levels apart, and its input's name.
  const Tracer tracer(lowered.graph);
  return !is_probability(tracer, tiers[0].scores[0].table.at(0, 0)) ||
         (lowered.outputs().size() == 2 * tiers.size() && network.inputs[0].name == "image");
}

Decoding decode_distributions(const std::vector<Tier>& tiers, float offset) {
  Decoding decoding{.classes = tiers[0].scores[0].channels()};
  for (const Tier& tier : tiers) {
    Level level = tier.level(tier.scores[0]);
    level.boxes = tier.others[0].field();
    level.box_coding = {.form = BoxCoding::kDistances, .bins = distribution_bins(tiers)};
    decoding.add(level, tier.point(offset));
  }
  return decoding;
}

std::optional<HeadSpec> read_nanodet(LoweredModel& lowered) {
  return read_distances(lowered, false);
}
std::optional<HeadSpec> read_nanodet_plus(LoweredModel& lowered) {
  return read_distances(lowered, true);
}

}  // namespace besra::heads
