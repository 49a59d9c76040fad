#include "heads/second_stage.hpp"

#include <random>

#include "heads/dropped.hpp"
#include "heads/table.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

/// Keeps the outputs for which `stays` holds, and their counts.
void keep_outputs(Subject& subject, const std::function<bool(int)>& stays) {
  const std::vector<ValueId> all = subject.graph.outputs();
  std::vector<ValueId> kept;
  std::map<int, int> places;
  for (int i = 0; i < subject.output_count(); ++i) {
    if (!stays(i)) continue;
    places[i] = static_cast<int>(kept.size());
    kept.push_back(all[i]);
  }
  for (const OutputCount& count : std::exchange(subject.counts, {})) {
    if (!places.contains(count.output)) continue;
    subject.counts.push_back({places[count.output], count.axis, static_cast<int>(kept.size())});
    kept.push_back(all[count.count]);
  }
  subject.graph.set_outputs(std::move(kept));
}

RoiOutput roi_output_of(const Graph& graph, ValueId value, RoiMaps::Kind kind, int64_t boxes) {
  const Shape& shape = graph.shape(value);
  const auto channels = static_cast<int>(graph.type(value).size() / boxes);
  return {{kind, static_cast<int>(shape[2]), static_cast<int>(shape[3])},
          {.output = value, .cell_stride = channels},
          boxes,
          channels};
}

/// MMDeploy gives the masks as [1, boxes, rows, columns].
void take_mask_output(Subject& subject) {
  const Graph& graph = subject.graph;
  for (int i = 0; i < subject.output_count(); ++i) {
    const ValueId id = graph.outputs()[i];
    const Shape& shape = graph.shape(id);
    const auto lists_boxes = [&](ValueId other) {
      const auto table = as_table(graph, other);
      return table && table->rows == shape[1] && table->columns >= 4 && table->columns <= 6;
    };
    if (shape.size() != 4 || shape[0] != 1 || graph.type(id).size() == 0 ||
        !contains<op::Nms>(graph) || std::ranges::none_of(subject.outputs(), lists_boxes)) {
      continue;
    }
    const bool covers_input = shape[2] == subject.input.height && shape[3] == subject.input.width;
    const bool covers_box = has_second_stage(subject) && is_probability(Tracer(graph), {id, 0});
    if (!covers_input && !covers_box) continue;
    subject.roi_output = roi_output_of(
        graph, id, covers_input ? RoiMaps::kInputMask : RoiMaps::kSampledMask, shape[1]);
    keep_outputs(subject, [&](int other) { return other != i; });
    return;
  }
}

/// One run of a loop and the nodes before it, on seeded maps and boxes.
class LoopTrial {
 public:
  static constexpr int64_t kBoxes = 3;

  LoopTrial(const Subject& subject, ValueId maps, ValueId boxes) : input_(subject.input) {
    const Graph& graph = subject.graph;
    // What only passes through the loop's network stays out of the trial.
    std::vector<ValueId> read{maps, boxes};
    std::vector<ValueId> needed;
    for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
      const bool is_count = i >= subject.output_count();
      if (is_count || !passes_through(subject, i)) needed.push_back(graph.outputs()[i]);
      if (is_count) read.push_back(graph.outputs()[i]);
    }
    const DroppedNodes dropped(graph, read, needed);
    std::map<ValueId, Tensor> seeded;
    for (const ValueId id : dropped.cut()) seeded[id] = seed(graph.type(id));
    const std::map<ValueId, Tensor> values = dropped.run(seeded);
    maps_ = values.at(maps);
    boxes_ = values.at(boxes);
    std::vector<Tensor> results;
    for (const ValueId id : graph.outputs()) {
      const TensorType& type = graph.type(id);
      results.push_back(values.contains(id) ? values.at(id).to(type.dtype)
                                            : Tensor(type.dtype, type.shape));
    }
    outputs_ = Lowered{.counts = subject.counts, .tail = subject.tail}.finish(std::move(results));
  }

  /// Whether the graph's output is one of the network's too.
  static bool passes_through(const Subject& subject, int output) {
    const Network& tail = *subject.tail;
    const std::string& name = tail.inputs[output].name;
    return std::ranges::count(tail.outputs, name, &TensorInfo::name) > 0;
  }

  /// How many of the pixels in which the boxes were seeded make one of their final units.
  std::array<float, 2> density() const {
    if (!seeded_boxes_) return {1, 1};
    const auto ratio = [&](int at) {
      return seeded_boxes_.values<float>()[at] / boxes_.values<float>()[at];
    };
    return {ratio(2), ratio(3)};
  }

  bool gives(const RoiOutput& roi) const {
    return std::ranges::any_of(outputs_, [&](const Tensor& output) {
      const std::vector<float> values = to_vector<float>(output);
      const std::size_t each = values.size() / kBoxes;
      for (int64_t i = 0; i < kBoxes; ++i) {
        const float* corners = &boxes_.values<float>()[4 * i];
        const Outline box{corners[0], corners[1], corners[2], corners[3]};
        const auto own = maps_.values<float>().subspan(i * roi.channels, roi.channels);
        const auto expected = std::span(values).subspan(i * each, each);
        if (roi.maps.kind == RoiMaps::kHeatMaps
                ? !same_points(find_peaks(roi.maps, own, box), expected)
                : !same_mask(paste_mask(roi.maps, own, box, input_.width, input_.height), expected))
          return false;
      }
      return true;
    });
  }

 private:
  Tensor seed(const TensorType& type) {
    if (type.rank() == 0) return make_scalar(kBoxes).to(type.dtype);
    const Tensor tensor(DType::kF32, type.shape);
    const std::span<float> values = tensor.values<float>();
    const auto share = [&] { return static_cast<float>(random_() >> 8) / (1 << 24); };
    if (type.rank() == 2 && type.shape[1] == 4) {
      // Small ones lie in the picture at any scale that the network may work at.
      const auto side = static_cast<float>(std::min({input_.width, input_.height, 256})) / 4;
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = (i % 4 < 2 ? 0 : values[i - 2] + 2) + side * share();
      seeded_boxes_ = tensor;
    } else {
      std::ranges::generate(values.first(values.size() / type.shape[0] * kBoxes), share);
    }
    return tensor.to(type.dtype);
  }

  static bool same_points(const std::vector<Keypoint>& points, std::span<const float> expected) {
    if (expected.size() != 3 * points.size()) return false;
    return std::ranges::all_of(points, [&](const Keypoint& point) {
      const float* own = &expected[3 * (&point - points.data())];
      return std::abs(point.x - own[0]) + std::abs(point.y - own[1]) < 0.01F && own[2] == 1;
    });
  }

  bool same_mask(const Mask& mask, std::span<const float> expected) const {
    if (std::ssize(expected) != int64_t{input_.width} * input_.height) return false;
    const float* probability = expected.data();
    for (int y = -mask.top; y < input_.height - mask.top; ++y) {
      for (int x = -mask.left; x < input_.width - mask.left; ++x, ++probability) {
        const bool is_set = x >= 0 && x < mask.width && y >= 0 && y < mask.height &&
                            mask.pixels[y * mask.width + x] != 0;
        if (!(is_set ? *probability > 0.499F : *probability < 0.501F)) return false;
      }
    }
    return true;
  }

  Size input_;
  std::mt19937 random_;
  Tensor seeded_boxes_;
  Tensor maps_;
  Tensor boxes_;
  std::vector<Tensor> outputs_;
};

/// The value before any padding and copying.
ValueId before_padding(const Graph& graph, ValueId id) {
  for (const Node* node = graph.producer(id);
       node != nullptr && (node->as<op::Pad>() != nullptr || node->op == Op(op::Unary{}));
       node = graph.producer(id)) {
    id = node->inputs[0];
  }
  return id;
}

/// torchvision ends in a loop over the boxes, since their sizes are those of what it resizes.
void lift_roi_loop(Subject& subject) {
  const Graph& graph = subject.graph;
  ValueId boxes = kNoValue;
  std::vector<ValueId> maps;
  for (int i = 0; i < subject.output_count(); ++i) {
    const ValueId id = graph.outputs()[i];
    const TensorType& type = graph.type(id);
    if (type.dtype != DType::kF32 || type.size() == 0) continue;
    if (LoopTrial::passes_through(subject, i) && type.rank() == 2 && type.shape[1] == 4) boxes = id;
    if (type.rank() == 4) maps.push_back(before_padding(graph, id));
  }
  if (boxes == kNoValue || maps.size() != 1) return;
  const int64_t capacity = graph.shape(boxes)[0];
  if (graph.shape(maps[0])[0] != capacity || capacity < LoopTrial::kBoxes) return;

  const LoopTrial trial(subject, maps[0], boxes);
  for (const RoiMaps::Kind kind : {RoiMaps::kResizedMask, RoiMaps::kHeatMaps}) {
    RoiOutput roi = roi_output_of(graph, maps[0], kind, capacity);
    if (kind == RoiMaps::kHeatMaps)
      std::tie(roi.maps.density_x, roi.maps.density_y) = std::tuple_cat(trial.density());
    if (!(roi.maps.density_x > 0 && roi.maps.density_y > 0) || !trial.gives(roi)) continue;
    subject.roi_output = roi;
    keep_outputs(subject, [&](int i) { return LoopTrial::passes_through(subject, i); });
    subject.tail.reset();
    return;
  }
}

}  // namespace

bool has_second_stage(const Subject& subject) { return contains<op::RoiAlign>(subject.graph); }

void take_roi_maps(Subject& subject) {
  if (!subject.tail) return take_mask_output(subject);
  if (has_second_stage(subject)) lift_roi_loop(subject);
}

}  // namespace besra::heads
