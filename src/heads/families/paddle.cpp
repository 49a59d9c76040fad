// PaddleDetection's exports: with NMS, without it, or with nothing decoded.

#include "heads/families/distributions.hpp"
#include "heads/families/families.hpp"
#include "heads/first_layer.hpp"
#include "heads/layer_names.hpp"
#include "heads/scored_boxes.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

constexpr int kPicoDetBins = 8;
constexpr int kPpYoloeBins = 17;

int last_softmax_extent(const Graph& graph) {
  int64_t extent = 0;
  for (const Node& node : graph.nodes()) {
    if (const auto* softmax = node.as<op::Softmax>()) {
      extent = graph.shape(node.output())[softmax->axis];
    }
  }
  return static_cast<int>(extent);
}

/// The boxes as they were before the division by `scale_factor`.
std::optional<Table> before_rescaling(const Tracer& tracer, const Table& boxes) {
  const Graph& graph = tracer.graph();
  const Node* node = graph.produced_by<op::Binary>(tracer.origin(boxes.at(0, 0)).value);
  if (node == nullptr || node->as<op::Binary>()->kind != op::Binary::kDiv) return std::nullopt;
  const ValueId divisor = tracer.origin({node->inputs[1], 0}).value;
  const auto before = as_table(graph, node->inputs[0]);
  const bool fits = before && before->rows == boxes.rows && before->columns == 4;
  return fits && std::ranges::count(graph.inputs(), divisor) > 0 ? before : std::nullopt;
}

std::string family_of(const Subject& subject, const std::vector<Tier>& tiers) {
  if (subject.named) return subject.model.head.family;
  if (!is_from_paddle(subject, tiers)) return "";
  // All three are read alike, so what follows only chooses the profile.
  const int raw_bins = distribution_bins(tiers);
  const int bins = raw_bins > 0 ? raw_bins : last_softmax_extent(subject.graph);
  if (bins == kPicoDetBins) return "picodet";
  // GFL has as many bins, but no attention over channels.
  if (bins == kPpYoloeBins && contains(subject.graph, op::Unary::kHardSigmoid)) return "pp-yoloe";
  return subject.takes(InputRole::kScaleHw) || raw_bins == kPpYoloeBins ? "paddle" : "";
}

/// PP-YOLOE and PP-YOLOE+ have the same graph. The first was trained on inputs with a mean of 0, by
/// ImageNet's statistics, and the second on pixels from 0 to 1, whose mean is about 0.45.
void choose_pp_yoloe_input(const Subject& subject, Reading& reading) {
  const std::optional<FirstLayer> layer = read_first_layer(subject);
  require(
      subject.named || !layer || layer->input_mean, ErrorCode::kUnsupported,
      "PP-YOLOE and PP-YOLOE+ have the same graph, but not the same input. Put the model's "
      "infer_cfg.yml beside it, or give --head pp-yoloe, and for the first PP-YOLOE also --mean "
      "123.675,116.28,103.53 --std 58.395,57.12,57.375");
  if (!layer || !layer->input_mean) return;
  if (*layer->input_mean < 0.25F) reading.preprocess = with_imagenet_statistics(reading.preprocess);
  reading.evidence["mean"] = reading.evidence["std"] = {
      Evidence::kProved, "the statistics of the first batch normalisation"};
}

}  // namespace

std::optional<Reading> read_paddle(Subject& subject) {
  const Tracer tracer(subject.graph);
  const std::vector<Tier> tiers = find_pyramid(subject, tracer);
  const int raw_bins = distribution_bins(tiers);
  const std::string family = family_of(subject, tiers);
  if (family.empty()) return std::nullopt;

  const bool yoloe = family == "pp-yoloe";
  Reading reading = reading_of(family);

  if (raw_bins > 0) {
    // The heads of NanoDet and of Ultralytics have such maps too.
    const Network& network = subject.model.network;
    if (has_convolution_named(network, "gfl_cls") || has_ultralytics_names(network)) return {};
    constexpr std::size_t kMostLevels = 4;  // Of PicoDet and PP-YOLOE. GFL has five.
    if (family != "paddle" && tiers.size() > kMostLevels) return std::nullopt;
    reading.decoding = decode_distributions(tracer, tiers, subject.input, 0.5F);
  } else if (auto found = find_scored_boxes(subject, tracer, reading.defaults)) {
    const auto in_input = before_rescaling(tracer, found->boxes);
    found->boxes = in_input.value_or(found->boxes);
    reading.defaults = found->selection;
    if (in_input && reading.defaults.overlap == Overlap::kIouInclusive)
      reading.defaults.overlap = Overlap::kIouInclusiveInSource;
    reading.decoding = decode_scored_boxes(tracer, *found, subject.input);
    // An export may keep the input and yet leave its boxes in the input's pixels.
    if (!in_input && subject.takes(InputRole::kScaleHw) &&
        !find_layout(tracer, *found, subject.input)) {
      reading.decoding.space = Decoding::Space::kSourcePixels;
    }
  } else {
    return std::nullopt;
  }

  if (!subject.model.preprocess) {
    require(subject.named || family != "paddle", ErrorCode::kUnsupported,
            "this PaddleDetection model does not show its pre-processing: put its infer_cfg.yml "
            "beside it, or give --head paddle with --size, --resize, --mean and --std");
    reading.evidence["mean"] = {Evidence::kAssumed, fmt::format("{}'s, for want of infer_cfg.yml",
                                                                yoloe ? "PP-YOLOE+" : "PicoDet")};
    if (yoloe) choose_pp_yoloe_input(subject, reading);
  }
  return reading;
}

}  // namespace besra::heads
