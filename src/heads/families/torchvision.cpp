// torchvision's detectors, exported whole: they resize, normalise, decode and suppress by
// themselves, in layers whose shapes depend on data.

#include "heads/families/families.hpp"
#include "heads/families/torchvision_heads.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

/// Which of the network's outputs is which.
struct Lists {
  int boxes = -1;
  int scores = -1;
  int labels = -1;
};

std::optional<Lists> find_lists(const Network& network) {
  Lists lists;
  for (int i = static_cast<int>(network.outputs.size()); i-- > 0;) {
    const TensorInfo& output = network.outputs[i];
    if (output.shape.size() == 1) (is_float(output.dtype) ? lists.scores : lists.labels) = i;
    if (output.shape.size() == 2 && (output.shape[1] == 4 || output.shape[1] < 0)) lists.boxes = i;
  }
  return std::min({lists.boxes, lists.scores, lists.labels}) < 0 ? std::nullopt
                                                                 : std::optional(lists);
}

bool normalizes_itself(const Graph& graph) {
  const auto first = std::ranges::find_if(graph.nodes(), [](const Node& node) {
    return node.as<op::Conv>() != nullptr || node.as<op::Binary>() != nullptr;
  });
  return first != graph.nodes().end() && first->as<op::Binary>() != nullptr;
}

Detections decode_lists(const std::vector<Tensor>& results, const Lists& lists,
                        const Placement& placement, const Selection& selection) {
  const std::array values{to_vector<float>(results[lists.boxes]),
                          to_vector<float>(results[lists.scores]),
                          to_vector<float>(results[lists.labels])};
  const auto& [boxes, scores, labels] = values;
  require(boxes.size() == 4 * scores.size() && labels.size() == scores.size(),
          "the network gave {} coordinates and {} labels for {} scores", boxes.size(),
          labels.size(), scores.size());
  constexpr int kMostClasses = 1 << 16;  // The lists do not say how many there are.
  Decoding decoding{.classes = kMostClasses};
  decoding.add({.columns = static_cast<int>(scores.size()),
                .classes = {.output = 1, .cell_stride = 1},
                .class_ids = {.output = 2, .cell_stride = 1},
                .boxes = {.output = 0, .cell_stride = 4}});
  return decode(decoding, std::array{boxes.data(), scores.data(), labels.data()}, placement,
                selection);
}

/// For an ending that cannot be lifted: runs it as it is.
Reading run_tail(const Subject& subject, const Lists& lists) {
  Reading reading;
  reading.notes.emplace_back("head: the network's own threshold and NMS apply, and run slowly");
  reading.decoding.on_host = [tail = *subject.tail, lists,
                              types = subject.graph.types(subject.graph.outputs())](
                                 std::span<const float* const> outputs, const Placement& placement,
                                 const Selection& selection) {
    std::vector<Tensor> inputs;
    for (const TensorType& type : types) {
      Tensor copy(DType::kF32, type.shape);
      std::copy_n(outputs[inputs.size()], copy.size(), copy.values<float>().begin());
      inputs.push_back(copy.to(type.dtype));
    }
    return decode_lists(interpret(tail, inputs), lists, placement, selection);
  };
  return reading;
}

}  // namespace

std::optional<Reading> read_torchvision(Subject& subject) {
  const Network& network = subject.model.network;
  const std::optional<Lists> lists = find_lists(network);
  if (!subject.tail || !lists || !(subject.named || normalizes_itself(subject.graph))) {
    return std::nullopt;
  }
  const std::optional<float> iou = find_torchvision_iou(*subject.tail);
  std::optional<Reading> reading;
  if (iou) reading = lift_torchvision_head(subject, network.outputs[lists->boxes].name);
  if (!reading) reading = run_tail(subject, *lists);
  // One input size may be lifted and another not. The same NMS a second time changes nothing.
  reading->defaults.nms = iou ? NmsMode::kClass : NmsMode::kNone;
  reading->defaults.iou = iou.value_or(1);
  reading->defaults.score = 0.5F;
  // SSD, the one with a softmax, stretches; the others keep the picture's proportions.
  const bool stretches = contains<op::Softmax>(subject.graph);
  reading->preprocess = {.resize = stretches ? ResizeMode::kStretch : ResizeMode::kTopLeft,
                         .pad = with_imagenet_statistics({}).mean};
  return reading;
}

}  // namespace besra::heads
