// PaddleDetection's exports: with NMS, without it, or with nothing decoded.

#include "detect/nms_values.hpp"
#include "heads/families/distributions.hpp"
#include "heads/families/families.hpp"
#include "heads/first_layer.hpp"
#include "heads/layer_names.hpp"
#include "heads/picks.hpp"
#include "heads/read.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

constexpr int kPicoDetBins = 8;
constexpr int kPpYoloeBins = 17;

/// What enters an NMS that Paddle's importer wrote.
Outputs entering_nms(const LoweredModel& lowered) {
  const ValueId boxes = lowered.find(nms::kBoxes);
  const ValueId scores = lowered.find(nms::kScores);
  if (boxes == kNoValue || scores == kNoValue) return {};
  Layout layout{.boxes = as_table(lowered.graph, boxes).value_or(Table{}),
                .classes = as_table(lowered.graph, scores).value_or(Table{}).transposed()};
  if (layout.boxes.columns != 4 || layout.boxes.rows != layout.classes.rows) return {};
  const Sampler sampler(lowered);
  layout.form = find_box_form(sampler, layout.boxes);
  layout.grids = find_grids(sampler.tracer(), layout.classes);
  return {.layouts = {layout}, .candidates = find_candidates_of(sampler, layout)};
}

/// Matrix NMS is a loop, which is left out whole. The importer's plain NMS gives rows of class,
/// score and box, even where the boxes are not seen to follow feature maps.
Outputs read_paddle_outputs(LoweredModel& lowered) {
  if (lowered.model.head.named_nms.matrix) return entering_nms(lowered);
  const Outputs& outputs = read_outputs(lowered);
  const Outputs entering =
      outputs.hold_boxes() || !outputs.problem.empty() ? Outputs{} : entering_nms(lowered);
  if (entering.layouts.empty()) return outputs;
  for (const ValueId output : lowered.outputs()) {
    const Table rows = as_table(lowered.graph, output).value_or(Table{});
    if (rows.columns != 6) continue;
    const Layout list{.boxes = rows.part(2, 4),
                      .classes = rows.part(1, 1),
                      .class_ids = rows.part(0, 1),
                      .count = lowered.count_of(output),
                      .picked = true};
    return {.layouts = {list}, .candidates = entering.layout()};
  }
  return outputs;
}

std::string family_of(const LoweredModel& lowered, const std::vector<Tier>& tiers,
                      const Outputs& outputs) {
  if (lowered.named) return lowered.model.head.family;
  if (!is_from_paddle(lowered, tiers)) return "";
  // All three are read alike, so what follows only chooses the profile.
  const int raw_bins = distribution_bins(tiers);
  const int bins = outputs.follow_cells() ? outputs.layout().form.bins : raw_bins;
  if (bins == kPicoDetBins) return "picodet";
  // GFL has as many bins, but no attention over channels.
  if (bins == kPpYoloeBins && contains(lowered.graph, op::Unary::kHardSigmoid)) return "pp-yoloe";
  return lowered.takes(InputRole::kScaleHw) || raw_bins == kPpYoloeBins ? "paddle" : "";
}

/// PP-YOLOE and PP-YOLOE+ have the same graph. The first was trained on inputs with a mean of 0, by
/// ImageNet's statistics, and the second on pixels from 0 to 1, whose mean is about 0.45.
void choose_pp_yoloe_input(const LoweredModel& lowered, HeadSpec& spec) {
  const std::optional<FirstLayer> layer = read_first_layer(lowered);
  require(
      lowered.named || !layer || layer->input_mean, ErrorCode::kUnsupported,
      "PP-YOLOE and PP-YOLOE+ have the same graph, but not the same input. Put the model's "
      "infer_cfg.yml beside it, or give --head pp-yoloe, and for the first PP-YOLOE also --mean "
      "123.675,116.28,103.53 --std 58.395,57.12,57.375");
  if (!layer || !layer->input_mean) return;
  if (*layer->input_mean < 0.25F) spec.preprocess = with_imagenet_statistics(spec.preprocess);
  spec.evidence["mean"] =
      spec.evidence["std"] = {Evidence::kProved, "the statistics of the first batch normalisation"};
}

}  // namespace

std::optional<HeadSpec> read_paddle(LoweredModel& lowered) {
  const Tracer tracer(lowered.graph);
  const std::vector<Tier> tiers = find_pyramid(lowered, tracer);
  const int raw_bins = distribution_bins(tiers);
  const NamedNms& named = lowered.model.head.named_nms;
  Outputs outputs = read_paddle_outputs(lowered);
  const std::string family = family_of(lowered, tiers, outputs);
  if (family.empty()) return std::nullopt;

  const bool yoloe = family == "pp-yoloe";
  HeadSpec spec = spec_of(family);

  if (raw_bins > 0) {
    // The heads of NanoDet and of Ultralytics have such maps too.
    const Network& network = lowered.model.network;
    if (has_convolution_named(network, "gfl_cls") || has_ultralytics_names(network)) return {};
    constexpr std::size_t kMostLevels = 4;  // Of PicoDet and PP-YOLOE. GFL has five.
    if (family != "paddle" && tiers.size() > kMostLevels) return std::nullopt;
    if (!lowered.named) spec.evidence["head"] = {Evidence::kAssumed, "by its bins and names"};
    spec.decoding = decode_distributions(tiers, profile_of(family).point);
  } else if (outputs.hold_boxes()) {
    // An export that takes the scale gives its boxes in the source image, unless it shows
    // otherwise.
    if (!outputs.follow_cells() && lowered.takes(InputRole::kScaleHw))
      outputs.set_units({Decoding::Space::kSourcePixels});
    adopt_outputs(lowered, outputs, spec);
    spec.defaults.matrix = named.matrix;
    if (named.matrix && named.counts_last_pixel) {
      spec.defaults.overlap =
          outputs.candidates ? Overlap::kIouInclusiveInSource : Overlap::kIouInclusive;
    }
  } else {
    return std::nullopt;
  }

  if (!lowered.model.preprocess) {
    require(lowered.named || family != "paddle", ErrorCode::kUnsupported,
            "this PaddleDetection model does not show its pre-processing: put its infer_cfg.yml "
            "beside it, or give --head paddle with --size, --resize, --mean and --std");
    spec.evidence["mean"] = {Evidence::kAssumed, fmt::format("{}'s, for want of infer_cfg.yml",
                                                             yoloe ? "PP-YOLOE+" : "PicoDet")};
    if (yoloe) choose_pp_yoloe_input(lowered, spec);
  }
  return spec;
}

}  // namespace besra::heads
