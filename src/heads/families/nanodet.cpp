// NanoDet and NanoDet-Plus, and the decoding that they share with Paddle's raw heads.

#include "heads/families/distributions.hpp"
#include "heads/families/families.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

std::optional<Reading> read(Subject& subject, bool plus) {
  const Tracer tracer(subject.graph);
  const std::vector<Tier> tiers = find_pyramid(subject, tracer);
  const int bins = distribution_bins(tiers);
  if (bins == 0) return std::nullopt;
  // The YOLOs that have such heads use 16 bins or 17, and SiLU.
  const bool known = (bins == 8 || bins == 11) && tiers.size() == (plus ? 4 : 3);
  if (!subject.named && (!known || uses_silu(subject.graph))) return std::nullopt;
  return Reading{.decoding = decode_distributions(tracer, tiers, subject.input, plus ? 0 : 0.5F),
                 .defaults = {.score = 0.35F, .iou = 0.6F, .max_detections = 100},
                 .preprocess = with_bgr_imagenet_statistics(
                     {.size = {416, 416},
                      .resize = plus ? ResizeMode::kStretch : ResizeMode::kLetterbox,
                      .pad = {0, 0, 0}})};
}

}  // namespace

int distribution_bins(const std::vector<Tier>& tiers) {
  if (tiers.empty() || tiers[0].scores.size() != 1 || tiers[0].others.size() != 1) return 0;
  const int channels = tiers[0].others[0].channels();
  return tiers[0].grid().anchors == 1 && channels % 4 == 0 && channels > 4 ? channels / 4 : 0;
}

Decoding decode_distributions(const Tracer& tracer, const std::vector<Tier>& tiers, Size input,
                              float offset) {
  Decoding decoding{.classes = tiers[0].scores[0].channels()};
  for (const Tier& tier : tiers) {
    Level level = tier.level(tracer, tier.scores[0]);
    level.boxes = tier.others[0].field(tracer);
    level.box_coding = {.form = BoxCoding::kDistances,
                        .bins = distribution_bins(tiers),
                        .clip_x = static_cast<float>(input.width),
                        .clip_y = static_cast<float>(input.height)};
    decoding.add(level, tier.point(offset));
  }
  return decoding;
}

std::optional<Reading> read_nanodet(Subject& subject) { return read(subject, false); }
std::optional<Reading> read_nanodet_plus(Subject& subject) { return read(subject, true); }

}  // namespace besra::heads
