// Members of the YOLO family that decode alike, and differ in their anchors, scores or input.

#include "heads/families/yolo/members.hpp"

#include "heads/first_layer.hpp"
#include "heads/layer_names.hpp"
#include "heads/traits.hpp"

namespace besra::heads::yolo {
namespace {

// YOLOv5's Detect module is layer 24 to 42, YOLOv7-tiny's layer 77, and the others' 105 or later.
constexpr int kFirstYolov7Index = 70;
constexpr int kFirstLargeYolov7Index = 100;

/// YOLOX's first release took RGB with ImageNet's statistics, which is 58 times as narrow as the
/// pixels of later ones. The gain of its first layer is about 1, and theirs about 0.03.
bool is_legacy_yolox(const LoweredModel& lowered) {
  const std::optional<FirstLayer> layer = read_first_layer(lowered);
  return layer && layer->gain > 0.25F && layer->gain < 4;
}

/// YOLOE meets its text only in the class scores, while YOLO-World's neck attends to it.
bool is_prompted_yoloe(const LoweredModel& lowered) {
  if (!lowered.takes(InputRole::kText)) return false;
  const Graph& graph = lowered.graph;
  std::vector<bool> reads_text(graph.values().size());
  for (std::size_t i = 0; i < graph.inputs().size(); ++i)
    reads_text[graph.inputs()[i]] = lowered.model.input_roles[i] == InputRole::kText;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return reads_text[id]; })) continue;
    if (node.as<op::Conv>() != nullptr) return false;
    for (const ValueId id : node.outputs) reads_text[id] = true;
  }
  return true;
}

}  // namespace

std::string_view stated_anchored_member(const LoweredModel& lowered) {
  // YOLOv7's exporter writes no metadata.
  if (!lowered.metadata("stride").empty()) return "yolov5";
  const std::optional<int> index = detect_module_index(lowered.model.network);
  if (!index) return "";
  return *index >= kFirstYolov7Index ? "yolov7" : "yolov5";
}

std::string_view anchored_member(const LoweredModel& lowered) {
  const std::string_view stated = stated_anchored_member(lowered);
  return stated.empty() ? "yolov5" : stated;
}

Anchors stock_anchors(const LoweredModel& lowered, std::string_view member, std::size_t levels) {
  // YOLOv7-tiny, the leaky one, has the anchors of YOLOv5.
  const std::optional<int> index = detect_module_index(lowered.model.network);
  const bool tiny = member == "yolov7" && (index ? *index < kFirstLargeYolov7Index
                                                 : mostly(lowered.graph, op::Unary::kLeakyRelu));
  Anchors all;
  for (const Anchors& level : profile_of(tiny ? "yolov5" : member).anchors(levels)) {
    all.insert(all.end(), level.begin(), level.end());
  }
  return all;
}

bool is_one_to_one(const LoweredModel& lowered, std::string_view member) {
  const std::string_view stated = lowered.metadata("end2end");
  const Network& network = lowered.model.network;
  if (stated == "False") return false;
  if (has_ultralytics_names(network)) return has_convolution_named(network, "one2one_cv");
  return stated == "True" || member == "yolov10" || member == "yolo26";
}

void apply_member_rules(const LoweredModel& lowered, HeadSpec& spec) {
  // YOLOv7 does not train the class of a one-class model, and scores by objectness alone.
  if (spec.family == "yolov7" && spec.decoding.classes == 1 &&
      (lowered.model.settled || stated_anchored_member(lowered) != "yolov5")) {
    for (Level& level : spec.decoding.levels) {
      if (level.objectness.exists()) level.classes = std::exchange(level.objectness, {});
    }
  }
  if (spec.defaults.nms == NmsMode::kClass && is_prompted_yoloe(lowered)) {
    spec.defaults.nms = NmsMode::kAgnostic;
    spec.evidence["nms"] = {Evidence::kAssumed, "as Ultralytics predicts with a YOLOE"};
  }
  if (spec.family == "yolox" && !lowered.model.preprocess && is_legacy_yolox(lowered)) {
    spec.preprocess = with_imagenet_statistics(spec.preprocess);
    spec.preprocess.color = ColorOrder::kRgb;
    for (const char* setting : {"color", "mean", "std"}) {
      spec.evidence[setting] = {Evidence::kAssumed,
                                "the first layer's weights are those of YOLOX's first release"};
    }
  }
}

}  // namespace besra::heads::yolo
