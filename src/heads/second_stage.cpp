#include "heads/second_stage.hpp"

#include <random>

#include "heads/table.hpp"
#include "heads/traits.hpp"
#include "reference/reference.hpp"

namespace besra::heads {
namespace {

/// Keeps the outputs for which `stays` holds, and their counts.
void keep_outputs(LoweredModel& lowered, const std::function<bool(int)>& stays) {
  const std::vector<ValueId> all = lowered.graph.outputs();
  std::vector<ValueId> kept;
  std::map<int, int> places;
  for (int i = 0; i < lowered.output_count(); ++i) {
    if (!stays(i)) continue;
    places[i] = static_cast<int>(kept.size());
    kept.push_back(all[i]);
  }
  for (const OutputCount& count : std::exchange(lowered.counts, {})) {
    if (!places.contains(count.output)) continue;
    lowered.counts.push_back({places[count.output], count.axis, static_cast<int>(kept.size())});
    kept.push_back(all[count.count]);
  }
  lowered.graph.set_outputs(std::move(kept));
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
void take_mask_output(LoweredModel& lowered) {
  const Graph& graph = lowered.graph;
  for (int i = 0; i < lowered.output_count(); ++i) {
    const ValueId id = graph.outputs()[i];
    const Shape& shape = graph.shape(id);
    const auto lists_boxes = [&](ValueId other) {
      const auto table = as_table(graph, other);
      return table && table->rows == shape[1] && table->columns >= 4 && table->columns <= 6;
    };
    if (shape.size() != 4 || shape[0] != 1 || graph.type(id).size() == 0 ||
        !contains<op::Nms>(graph) || std::ranges::none_of(lowered.outputs(), lists_boxes)) {
      continue;
    }
    const bool covers_input = shape[2] == lowered.input.height && shape[3] == lowered.input.width;
    const bool covers_box =
        has_second_stage(lowered) && is_probability(Tracer(graph, Loosely{}), {id, 0});
    if (!covers_input && !covers_box) continue;
    lowered.roi_output = roi_output_of(
        graph, id, covers_input ? RoiMaps::kInputMask : RoiMaps::kSampledMask, shape[1]);
    keep_outputs(lowered, [&](int other) { return other != i; });
    return;
  }
}

/// One run of a loop and the nodes before it, on seeded maps and boxes.
class LoopTrial {
 public:
  static constexpr int64_t kBoxes = 3;

  LoopTrial(const LoweredModel& lowered, ValueId maps, ValueId boxes) : input_(lowered.input) {
    const Graph& graph = lowered.graph;
    const std::vector<ValueId>& fed = graph.outputs();
    // The cut is at the maps, the counts, and the rows that the graph's selection has picked.
    std::vector<bool> needed(graph.values().size());
    needed[boxes] = true;
    for (int i = 0; i < std::ssize(fed); ++i)
      needed[fed[i]] = needed[fed[i]] || i >= lowered.output_count() || !passes_through(lowered, i);
    std::vector<Tensor> values(needed.size());
    std::vector<const Node*> dropped;
    for (auto id = static_cast<ValueId>(needed.size()); id-- > 0;) {
      if (!needed[id]) continue;
      const Node* node = graph.producer(id);
      const bool is_count =
          std::find(fed.begin() + lowered.output_count(), fed.end(), id) != fed.end();
      if (graph.constant(id)) {
        values[id] = graph.constant(id);
      } else if (id == maps || is_count || node == nullptr || node->outputs.size() > 1 ||
                 node->as<op::Conv>() != nullptr ||
                 (node->as<op::Gather>() != nullptr && !graph.constant(node->inputs[1]))) {
        values[id] = seed(graph.type(id));
      } else {
        dropped.push_back(node);
        for (const ValueId input : node->inputs) needed[input] = true;
      }
    }
    const auto tensors = [&](const std::vector<ValueId>& ids) {
      std::vector<Tensor> found;
      found.reserve(ids.size());
      for (const ValueId id : ids)
        found.push_back(values[id] ? values[id] : Tensor(graph.type(id).dtype, graph.shape(id)));
      return found;
    };
    for (auto node = dropped.rbegin(); node != dropped.rend(); ++node)
      values[(*node)->output()] =
          reference::evaluate((*node)->op, tensors((*node)->inputs)).front();
    maps_ = values[maps];
    boxes_ = values[boxes];
    outputs_ =
        Lowered{.counts = lowered.counts, .interpreted = lowered.interpreted}.finish(tensors(fed));
  }

  /// Whether the graph's output is one of the network's too.
  static bool passes_through(const LoweredModel& lowered, int output) {
    const Network& interpreted = *lowered.interpreted;
    const std::string& name = interpreted.inputs[output].name;
    return std::ranges::count(interpreted.outputs, name, &TensorInfo::name) > 0;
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
      std::ranges::generate(values.first(values.size() / std::max(type.shape[0], kBoxes) * kBoxes),
                            share);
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
void lift_roi_loop(LoweredModel& lowered) {
  const Graph& graph = lowered.graph;
  ValueId boxes = kNoValue;
  std::vector<ValueId> maps;
  for (int i = 0; i < lowered.output_count(); ++i) {
    const ValueId id = graph.outputs()[i];
    const TensorType& type = graph.type(id);
    if (type.dtype != DType::kF32 || type.size() == 0) continue;
    if (LoopTrial::passes_through(lowered, i) && type.rank() == 2 && type.shape[1] == 4) boxes = id;
    if (type.rank() == 4) maps.push_back(before_padding(graph, id));
  }
  if (boxes == kNoValue || maps.size() != 1) return;
  const int64_t capacity = graph.shape(boxes)[0];
  if (graph.shape(maps[0])[0] != capacity || capacity < LoopTrial::kBoxes) return;

  const LoopTrial trial(lowered, maps[0], boxes);
  for (const RoiMaps::Kind kind : {RoiMaps::kResizedMask, RoiMaps::kHeatMaps}) {
    RoiOutput roi = roi_output_of(graph, maps[0], kind, capacity);
    if (kind == RoiMaps::kHeatMaps)
      std::tie(roi.maps.density_x, roi.maps.density_y) = std::tuple_cat(trial.density());
    if (!(roi.maps.density_x > 0 && roi.maps.density_y > 0) || !trial.gives(roi)) continue;
    lowered.roi_output = roi;
    keep_outputs(lowered, [&](int i) { return LoopTrial::passes_through(lowered, i); });
    lowered.interpreted.reset();
    return;
  }
}

struct Clipped {
  Element element;   ///< The clip's result.
  double limit = 0;  ///< Its upper bound, in the units that the coordinate is given in.
};

/// Follows a coordinate back through picks and scaling, to where it is clipped.
std::optional<Clipped> find_clip(const Tracer& loose, Element element) {
  const Graph& graph = loose.graph();
  double scale = 1;
  while (const Node* node = graph.producer((element = loose.origin(element)).value)) {
    if (const auto* unary = node->as<op::Unary>();
        unary != nullptr && unary->kind == op::Unary::kClip) {
      if (std::isfinite(unary->beta)) return Clipped{element, scale * unary->beta};
      element.value = node->inputs[0];
      continue;
    }
    const auto* binary = node->as<op::Binary>();
    if (binary == nullptr) break;
    const int fixed = graph.constant(node->inputs[1]) ? 1 : 0;
    const Tensor& constant = graph.constant(node->inputs[fixed]);
    if (!constant) break;
    const double number = number_at(constant, loose.operand(*node, fixed, element.index).index);
    if (binary->kind == op::Binary::kMin) return Clipped{element, scale * number};
    if (binary->kind == op::Binary::kMul) {
      scale *= number;
    } else if (binary->kind == op::Binary::kDiv && fixed == 1) {
      scale /= number;
    } else if (binary->kind != op::Binary::kMax) {
      break;
    }
    element = loose.operand(*node, 1 - fixed, element.index);
  }
  return std::nullopt;
}

}  // namespace

bool are_clipped_corners(const LoweredModel& lowered, const Table& boxes) {
  const Tracer loose(lowered.graph, Loosely{});
  std::array<Element, 4> clips;
  for (int column = 0; column < 4; ++column) {
    const auto clipped = find_clip(loose, boxes.at(0, column));
    const int side = column % 2 == 0 ? lowered.input.width : lowered.input.height;
    // Some heads count the last pixel in.
    if (!clipped || !(std::abs(clipped->limit - side) <= 1.01)) return false;
    clips[column] = clipped->element;
  }
  return clips[0] < clips[1] && clips[0] < clips[2] && clips[1] < clips[3] && clips[2] < clips[3];
}

bool has_second_stage(const LoweredModel& lowered) { return contains<op::RoiAlign>(lowered.graph); }

void take_roi_maps(LoweredModel& lowered) {
  if (!lowered.interpreted) return take_mask_output(lowered);
  if (has_second_stage(lowered)) lift_roi_loop(lowered);
}

}  // namespace besra::heads
