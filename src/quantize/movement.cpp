#include "quantize/movement.hpp"

#include <cmath>

#include "core/iou.hpp"

namespace besra::quantize {
namespace {

constexpr float kConfident = 0.1F;
constexpr float kPlausible = 0.01F;
constexpr int kMostObjects = 100;
constexpr int kMostProposals = 10000;
/// An object without a match counts as this much, so that one of them does not drown the rest.
constexpr double kLostBoxLoss = 0.25;

/// Two empty boxes count as unmoved.
double overlap(const Box& a, const Box& b) {
  const auto is_empty = [](const Box& box) { return box.x2 <= box.x1 || box.y2 <= box.y1; };
  return is_empty(a) && is_empty(b) ? 1 : upright_iou(a, b);
}

}  // namespace

ImageDetections decode_detections(Decoding decoding, std::span<const Tensor> outputs,
                                  const Placement& placement, const Selection& defaults) {
  // Masks for thousands of proposals would take seconds.
  for (Level& level : decoding.levels) level.mask_channels = 0;
  std::vector<const float*> data;
  for (const Tensor& output : outputs) data.push_back(output.values<float>().data());
  const Selection objects{.score = kConfident,
                          .iou = defaults.iou,
                          .top_k = kMostProposals / 10,
                          .max_detections = kMostObjects,
                          .nms = defaults.nms};
  const Selection proposals{
      .score = kPlausible, .top_k = kMostProposals, .nms = NmsMode::kNone, .multi_label = true};
  return {decode(decoding, data, placement, objects), decode(decoding, data, placement, proposals)};
}

void Movement::add(const ImageDetections& a, const ImageDetections& b) {
  add_pairs(a.objects, b.proposals);
  add_pairs(b.objects, a.proposals);
}

void Movement::add_pairs(const Detections& objects, const Detections& proposals) {
  for (const Detection& object : objects) {
    double change = object.score;
    double shared = 0;
    double loss = change * change + kLostBoxLoss;
    for (const Detection& proposal : proposals) {
      if (proposal.class_id != object.class_id) continue;
      const double its_change = std::abs(proposal.score - object.score);
      const double its_overlap = overlap(proposal.box, object.box);
      const double its_loss = its_change * its_change + (1 - its_overlap) * (1 - its_overlap);
      if (its_loss < loss)
        std::tie(change, shared, loss) = std::tuple(its_change, its_overlap, its_loss);
    }
    ++objects_;
    score_changes_ += change;
    overlaps_ += shared;
    losses_ += loss;
  }
}

}  // namespace besra::quantize
