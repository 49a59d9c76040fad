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
  int masks = -1;      ///< Mask R-CNN's [N, 1, H, W], over the whole input.
  int keypoints = -1;  ///< Keypoint R-CNN's [N, K, 3].
};

std::optional<Lists> find_lists(const Network& network) {
  Lists lists;
  for (int i = static_cast<int>(network.outputs.size()); i-- > 0;) {
    const TensorInfo& output = network.outputs[i];
    if (output.shape.size() == 1) (is_float(output.dtype) ? lists.scores : lists.labels) = i;
    if (output.shape.size() == 3) lists.keypoints = i;
    if (output.shape.size() == 4) lists.masks = i;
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
  std::vector<std::vector<float>> values{to_vector<float>(results[lists.boxes]),
                                         to_vector<float>(results[lists.scores]),
                                         to_vector<float>(results[lists.labels])};
  const auto count = static_cast<int>(values[1].size());
  require(values[0].size() == 4 * values[1].size() && values[2].size() == values[1].size(),
          "the network gave {} coordinates and {} labels for {} scores", values[0].size(),
          values[2].size(), count);
  constexpr int kMostClasses = 1 << 16;  // The lists do not say how many there are.
  Decoding decoding{.classes = kMostClasses};
  Level level{.columns = count,
              .classes = {.output = 1, .cell_stride = 1},
              .class_ids = {.output = 2, .cell_stride = 1},
              .boxes = {.output = 0, .cell_stride = 4}};
  const auto append = [&](std::vector<float> more) {
    values.push_back(std::move(more));
    return static_cast<int>(values.size() - 1);
  };
  const auto rows_of = [&](int output, int rank) {
    const bool fits = output >= 0 && count > 0 && results[output].rank() == rank &&
                      results[output].shape()[0] == count;
    return fits ? results[output] : Tensor();
  };
  if (const Tensor points = rows_of(lists.keypoints, 3); points && points.shape()[2] == 3) {
    level.keypoint_coding = {.count = static_cast<int>(points.shape()[1]), .values = 3};
    level.keypoints = {.output = append(to_vector<float>(points)),
                       .cell_stride = 3 * level.keypoint_coding.count};
  }
  if (const Tensor masks = rows_of(lists.masks, 4); masks && masks.shape()[1] == 1) {
    // Each mask is a prototype, which only its own detection gives any weight.
    std::vector<float> maps = to_vector<float>(masks);
    for (float& probability : maps) probability -= 0.5F;
    std::vector<float> weights(static_cast<std::size_t>(count) * count);
    for (std::size_t i = 0; i < weights.size(); i += count + 1) weights[i] = 1;
    const auto rows = static_cast<int>(masks.shape()[2]);
    const auto columns = static_cast<int>(masks.shape()[3]);
    decoding.prototypes = {
        {.output = append(std::move(maps)), .cell_stride = 1, .channel_stride = rows * columns},
        rows,
        columns};
    level.mask_weights = {.output = append(std::move(weights)), .cell_stride = count};
    level.mask_channels = count;
  }
  decoding.add(level);
  std::vector<const float*> outputs;
  outputs.reserve(values.size());
  for (const std::vector<float>& output : values) outputs.push_back(output.data());
  return decode(decoding, outputs, placement, selection);
}

/// For an ending that cannot be lifted: runs it as it is.
Reading run_tail(const Subject& subject, const Lists& lists) {
  Reading reading;
  reading.notes.emplace_back("head: the network's own threshold and NMS apply");
  const RunWhole run =
      subject.open_tail ? subject.open_tail(*subject.tail)
                        : [tail = *subject.tail](auto inputs) { return interpret(tail, inputs); };
  reading.decoding.on_host = [run, lists, types = subject.graph.types(subject.graph.outputs())](
                                 std::span<const float* const> outputs, const Placement& placement,
                                 const Selection& selection) {
    std::vector<Tensor> inputs;
    for (const TensorType& type : types) {
      Tensor copy(DType::kF32, type.shape);
      std::copy_n(outputs[inputs.size()], copy.size(), copy.values<float>().begin());
      inputs.push_back(copy.to(type.dtype));
    }
    return decode_lists(run(inputs), lists, placement, selection);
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
  // An R-CNN's first stage looks like a whole detector, but only makes proposals.
  const bool has_two_stages =
      std::ranges::count(subject.tail->layers, "RoiAlign", &Layer::type) > 0;
  const std::optional<float> iou =
      has_two_stages ? std::nullopt : find_torchvision_iou(*subject.tail);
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
