#include "export/obstacles.hpp"

namespace besra {
namespace {

void refuse_if(bool condition, std::string_view cause, std::string_view remedy) {
  require(!condition, ErrorCode::kUnsupported, "{}: {}", cause, remedy);
}

bool reads_side_inputs(const DetectionGraph& source) {
  const Graph& graph = source.graph;
  for (std::size_t i = 0; i < source.input_roles.size(); ++i) {
    const auto reads = [&](const Node& node) {
      return std::ranges::count(node.inputs, graph.inputs()[i]) > 0;
    };
    if (source.input_roles[i] > InputRole::kImageChannelsLast &&
        std::ranges::any_of(graph.nodes(), reads)) {
      return true;
    }
  }
  return false;
}

bool is_rotated(const Decoding& decoding) {
  return !decoding.levels.empty() && decoding.levels.front().angles.exists();
}

void check_preprocess(const Preprocess& preprocess, const Decoding& decoding) {
  refuse_if(preprocess.center_crop, "cutting out the picture's middle cannot go into the graph",
            "give --resize, or leave out --with-preprocess");
  refuse_if(preprocess.pads_to_size, "padding to a pad_size cannot go into the graph",
            "give --resize, or leave out --with-preprocess");
  refuse_if(is_rotated(decoding) && preprocess.resize == ResizeMode::kStretch,
            "stretching would shear the rotated boxes", "give another --resize");
}

void check_selection(const Head& head, const Decoding& decoding) {
  constexpr std::string_view kLeaveOut = "give --with-decoding in place of --with-nms";
  const Selection& selection = head.defaults;
  const bool needs_polygons =
      selection.overlap == Overlap::kPolygon || selection.overlap == Overlap::kProbabilistic;
  refuse_if((is_rotated(decoding) || needs_polygons) && selection.nms != NmsMode::kNone,
            "ONNX has no NMS for rotated boxes", kLeaveOut);
  if (!head.clustering) return;
  refuse_if(has_margins(*head.clustering), "the config's roi offsets cannot go into the graph",
            kLeaveOut);
  refuse_if(merges_boxes(*head.clustering),
            "the DeepStream config's cluster-mode merges boxes, which the graph cannot",
            "give --nms class for plain NMS, or --with-decoding in place of --with-nms");
  refuse_if(is_rotated(decoding) && limits_sizes(*head.clustering),
            "the graph cannot hold the DeepStream config's limits on sizes for rotated boxes",
            kLeaveOut);
}

/// Only --with-preprocess tells the graph how large the source is, and where the padding lies.
void check_blind_graph(const Model& model, const DetectionGraph& source, bool selects) {
  const bool pads =
      model.preprocess->resize != ResizeMode::kStretch || model.preprocess->pads_to_size;
  const bool in_source = source.decoding.space != Decoding::Space::kInputPixels;
  refuse_if(pads && (in_source || reads_side_inputs(source)),
            "the network must be told where the picture ends and the padding starts",
            "give --with-preprocess, or --resize stretch");
  if (!selects) return;
  const Head& head = model.head;
  const Overlap overlap =
      head.defaults.nms == NmsMode::kNone ? Overlap::kIou : head.defaults.overlap;
  refuse_if(pads && overlap == Overlap::kDiou,
            "DIoU NMS goes by the shape of the picture within its padding",
            "give --with-preprocess, --resize stretch, or --iou for plain NMS");
  refuse_if(
      overlap == Overlap::kIouInclusiveInSource || (in_source && overlap == Overlap::kIouInclusive),
      "this model's NMS counts in pixels of the source", "give --with-preprocess");
  refuse_if(head.clustering && limits_sizes(*head.clustering),
            "the DeepStream config limits boxes' sizes in pixels of the source",
            "give --with-preprocess");
}

}  // namespace

void refuse_other_results(const Model& model, const DetectionGraph& source,
                          const ExportOptions& with) {
  refuse_if(model.head.stated.tile && (with.nms || with.preprocess),
            "the graph cannot cut a picture into tiles and merge what they show",
            "give --tile none, or leave out --with-nms and --with-preprocess");
  if (with.preprocess) {
    check_preprocess(*model.preprocess, source.decoding);
  } else {
    check_blind_graph(model, source, with.nms);
  }
  if (with.nms) check_selection(model.head, source.decoding);
}

}  // namespace besra
