// RTMDet, raw or decoded, and MMDeploy's exports of MMDetection's other one-stage detectors.

#include "heads/families/families.hpp"
#include "heads/first_layer.hpp"
#include "heads/layer_names.hpp"
#include "heads/pyramid.hpp"
#include "heads/read.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

/// MMDetection multiplies raw distances by the stride in the graph, and MMYOLO does not.
bool is_in_pixels(const Tracer& tracer, const Map& distances, float stride) {
  const Graph& graph = tracer.graph();
  const Node* node = graph.produced_by<op::Binary>(tracer.origin(distances.table.at(0, 0)).value);
  return node != nullptr && node->as<op::Binary>()->kind == op::Binary::kMul &&
         std::ranges::any_of(node->inputs, [&](ValueId id) {
           return graph.constant(id) && tracer.formula({id, 0}).constant() == stride;
         });
}

/// Class logits and distances for each level, in that order.
std::optional<Decoding> decode_raw(const LoweredModel& lowered, const Tracer& tracer) {
  const std::vector<Tier> tiers = find_pyramid(lowered, tracer);
  if (tiers.empty() || tiers[0].scores.size() + tiers[0].others.size() != 2 ||
      tiers[0].others.empty() || tiers[0].others.back().channels() != 4) {
    return std::nullopt;
  }
  // The distances may have an activation, but must not be decoded. The logits have neither.
  const Tier& first = tiers[0];
  const Map& sides = first.others.back();
  const int64_t last = sides.grid.row_of(0, sides.grid.cells() - 1);
  const Formula distance = tracer.formula(sides.table.at(last, 0));
  if (first.grid().anchors != 1 || distance.only_term() == nullptr || distance.constant() != 0 ||
      (first.scores.empty() && !first.others[0].is_linear)) {
    return std::nullopt;
  }
  // YOLO26 and YOLOv6 give such maps too, and measure from the middle of a cell.
  const bool known = lowered.named || has_convolution_named(lowered.model.network, "rtm_reg") ||
                     is_in_pixels(tracer, sides, first.stride);
  if (!known) return std::nullopt;
  Decoding decoding;
  for (const Tier& tier : tiers) {
    const bool logits = tier.scores.empty();
    const Map& distances = tier.others.back();
    Level level = tier.level(logits ? tier.others[0] : tier.scores[0]);
    if (logits) level.classes.squash = Field::kSigmoid;
    level.boxes = distances.field();
    level.box_coding.form = BoxCoding::kDistances;
    decoding.classes = level.class_channels;
    decoding.add(level, is_in_pixels(tracer, distances, tier.stride) ? Prior{} : tier.point(0));
  }
  return decoding;
}

bool has_mmdeploy_outputs(const Network& network) {
  return network.outputs.size() >= 2 && network.outputs[0].name == "dets" &&
         network.outputs[1].name == "labels";
}

}  // namespace

std::optional<HeadSpec> read_rtmdet(LoweredModel& lowered) {
  const Graph& graph = lowered.graph;
  const Tracer tracer(graph);
  HeadSpec spec = spec_of("rtmdet");
  // MMYOLO keeps its layers in a `head_module`, and centres the picture.
  if (has_convolution_named(lowered.model.network, "head_module"))
    spec.preprocess.resize = ResizeMode::kLetterbox;
  if (auto raw = decode_raw(lowered, tracer)) {
    spec.decoding = *std::move(raw);
    return spec;
  }
  // Decoded boxes are read alike for every family, so the backbone only chooses the profile. Of the
  // detectors with SiLU and plain distances, RTMDet alone gates channels by a hard sigmoid.
  if (!lowered.named && !has_convolution_named(lowered.model.network, "rtm_reg")) {
    if (!contains(graph, op::Unary::kHardSigmoid) || !mostly(graph, op::Unary::kSilu)) return {};
    spec.evidence["head"] = {Evidence::kAssumed, "the backbone is like RTMDet's"};
  }
  const Outputs& outputs = read_outputs(lowered);
  if (!outputs.hold_boxes()) return std::nullopt;
  const BoxForm& form = outputs.layout().form;
  const bool known = outputs.follow_cells() ? form.bins == 1 && form.from_corner
                                            : has_mmdeploy_outputs(lowered.model.network);
  if (!known && !lowered.named) return std::nullopt;
  adopt_outputs(lowered, outputs, spec);
  return spec;
}

std::optional<HeadSpec> read_mmdetection(LoweredModel& lowered) {
  // The YOLOs that MMDeploy exports have their own pre-processing.
  if (!lowered.named &&
      (!has_mmdeploy_outputs(lowered.model.network) || mostly(lowered.graph, op::Unary::kSilu))) {
    return std::nullopt;
  }
  const Outputs& outputs = read_outputs(lowered);
  if (!outputs.hold_boxes()) return std::nullopt;
  HeadSpec spec = spec_of("mmdetection");
  adopt_outputs(lowered, outputs, spec);
  spec.evidence["mean"] = {Evidence::kAssumed, "MMDetection's usual, which is ImageNet's"};
  // A backbone in Caffe's style takes BGR and is not divided by the deviation of 58, so its first
  // layer has a gain that much below a ResNet's usual 0.27.
  if (const auto layer = read_first_layer(lowered); layer && layer->gain < 0.035F) {
    Preprocess& preprocess = spec.preprocess;
    preprocess.color = ColorOrder::kBgr;
    std::ranges::reverse(preprocess.mean);
    preprocess.pad = preprocess.mean;
    preprocess.std.fill(1);
    for (const char* setting : {"color", "mean", "std"}) {
      spec.evidence[setting] = {Evidence::kAssumed,
                                "the first layer's weights are in Caffe's style"};
    }
  }
  return spec;
}

}  // namespace besra::heads
