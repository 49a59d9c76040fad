#include "formats/tensorflow/detection_api.hpp"

#include "formats/ssd/output.hpp"
#include "formats/tensorflow/importer.hpp"

namespace besra::tensorflow {
namespace {

constexpr std::string_view kResizing = "Preprocessor/map/";
constexpr std::string_view kSuppressing = "Postprocessor/BatchMultiClassNonMaxSuppression/";
constexpr int64_t kUsualDetections = 100;

const Node& expected(const Node* node, std::string_view what) {
  require(node != nullptr, ErrorCode::kUnsupported,
          "this export of the Object Detection API has no {} that Besra knows", what);
  return *node;
}

const Edge& input_of(const Node& node, std::size_t index) {
  require(index < node.inputs.size(), "a {} node has too few inputs", node.type);
  return node.inputs[index];
}

/// What a loop takes apart into images, as its argument `name`.
const Edge& loop_argument(const GraphDef& graph, std::string_view scope, std::string_view name) {
  return input_of(expected(graph.first("TensorArrayScatter", fmt::format("{}{}/", scope, name)),
                           "loop over images"),
                  2);
}

/// The numbers of a node's input; none unless it is there and constant.
std::vector<float> constant_input(const GraphDef& graph, const Node* node, std::size_t index) {
  if (node == nullptr || index >= node->inputs.size()) return {};
  const Node& source = graph.at(node->inputs[index].node);
  return source.type == "Const" ? to_vector<float>(source.value()) : std::vector<float>{};
}

Interpolation filter_of(const Operation& resize) {
  using enum Interpolation;
  const bool centres = resize.flag("half_pixel_centers");
  if (resize.type == "ResizeNearestNeighbor") return centres ? kNearestExact : kNearest;
  if (resize.flag("align_corners")) return kAlignCorners;
  return centres ? kBilinear : kAsymmetric;
}

/// Puts one resize of the whole batch in place of the loop, and returns how it resizes.
PreprocessOptions replace_resizing(const GraphDef& graph, Importer& importer) {
  const Node* resize = graph.first("Resize", kResizing);
  std::vector<float> size = constant_input(graph, resize, 1);
  require(size.size() == 2 && std::ranges::all_of(size, [](float n) { return n >= 1 && n < 1e6; }),
          ErrorCode::kUnsupported, "Besra reads only exports that have a fixed_shape_resizer");
  Operation operation = resize->operation();
  operation.inputs = {importer.value(loop_argument(graph, kResizing, "TensorArrayUnstack")),
                      importer.value(resize->inputs[1])};
  const Node* stack =
      graph.first("TensorArrayGather", fmt::format("{}TensorArrayStack/", kResizing));
  importer.replace(expected(stack, "loop over images"),
                   Translator(importer.writer, importer.model.head).translate(operation)[0]);
  return {.size = Size{static_cast<int>(size[1]), static_cast<int>(size[0])},
          .interpolation = filter_of(operation)};
}

/// Early exports clip the boxes to the image before NMS, and later ones after it.
bool clips_first(const GraphDef& graph) {
  constexpr int kLongestWay = 64;
  const Node* node = graph.first("NonMaxSuppression", kSuppressing);
  for (int step = 0; step < kLongestWay && node != nullptr && !node->inputs.empty(); ++step) {
    if (node->name.find("ClipToWindow") != std::string_view::npos) return true;
    node = graph.find(node->inputs[0].node);
  }
  return false;
}

ssd::Suppression rule_of(const GraphDef& graph) {
  const Node& nms = expected(graph.first("NonMaxSuppression", kSuppressing), "NMS");
  const auto number = [&](const Node* node, std::size_t index, float fallback) {
    const std::vector<float> values = constant_input(graph, node, index);
    return values.size() == 1 && std::abs(values[0]) < 1e9F ? values[0] : fallback;
  };
  require(number(&nms, 5, 0) == 0, ErrorCode::kUnsupported, "Besra lacks soft NMS");
  // Each limit is the smaller of a constant and the number of boxes.
  const auto limit = [&](const Node* minimum) {
    return static_cast<int64_t>(number(minimum, 0, kUsualDetections));
  };
  const Node* last_minimum = nullptr;
  float filter = 0;
  for (const Node& node : graph.nodes()) {
    if (!node.name.starts_with(kSuppressing)) continue;
    if (node.type == "Minimum" && node.name.find("Suppression/Minimum") != std::string_view::npos) {
      last_minimum = &node;
    }
    if (node.name.ends_with("FilterGreaterThan/Greater")) filter = number(&node, 1, 0);
  }
  return {.background = true,
          .score = std::max(filter, number(&nms, 4, 0)),
          .iou = number(&nms, 3, nms.operation().real("iou_threshold", 0.5F)),
          .per_class = limit(graph.find(input_of(nms, 2).node)),
          .total = limit(last_minimum)};
}

}  // namespace

bool is_detection_api_export(const GraphDef& graph) {
  return graph.find("image_tensor") != nullptr && graph.find("detection_boxes") != nullptr;
}

Model read_detection_api_export(const GraphDef& graph) {
  require(graph.first("", "SecondStage") == nullptr, ErrorCode::kUnsupported,
          "is a two-stage detector. Of the Object Detection API's models Besra reads only SSD");
  Importer importer(graph);
  Writer& w = importer.writer;
  const PreprocessOptions resizing = replace_resizing(graph, importer);

  const std::string loop = fmt::format("{}map/", kSuppressing);
  std::string boxes =
      w.reshape(importer.value(loop_argument(graph, loop, "TensorArrayUnstack")), {1, -1, 4});
  if (clips_first(graph)) boxes = w.clip(boxes, 0, 1);
  // Class ids count from 1, so the scores are taken from before their background is cut off.
  const Node& cut = graph.at(loop_argument(graph, loop, "TensorArrayUnstack_1").node);
  const std::string scores =
      cut.type == "Slice" && constant_input(graph, &cut, 1) == std::vector<float>{0, 0, 1}
          ? importer.value(cut.inputs[0])
          : w.add("Pad", {importer.value({cut.name}), w.ints({0, 0, 1, 0, 0, 0})});
  w.set_scope("Postprocessor");
  const Names results =
      ssd::write_padded_detections(w, importer.model.head, rule_of(graph), boxes, scores);
  w.output(w.clip(results[0], 0, 1), {"detection_boxes"});
  w.output(results[2], {"detection_scores"});
  w.output(results[1], {"detection_classes"});
  w.output(results[3], {"num_detections"});

  Model model = std::move(importer).finish();
  model.network.inputs[0].shape[0] = 1;
  model.stated_preprocess = resizing;
  model.notes.emplace_back("model: the Object Detection API's loops are lifted out");
  return model;
}

}  // namespace besra::tensorflow
