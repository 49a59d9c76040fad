#include "backends/cuda/plan/layout.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cuda/conv/conv.hpp"

namespace besra::cuda {
namespace {

constexpr int64_t kVectorBytes = 16;
/// A last layer with no more filters than this gives coordinates, and costs little in FP32.
constexpr int64_t kMostBoxFilters = 16;
/// Up to this many weights, a layer waits for memory even without the tensor cores.
constexpr int64_t kMostCheapWeights = 1024;
/// From here on, FP16's steps are 1/32 or wider.
constexpr float kLargeBias = 32;

/// What the values in one buffer ask of it.
struct Needs {
  bool is_used = false;
  bool is_external = false;  ///< Someone else reads or writes it, densely and as its own type.
  bool meets_conv = false;
  bool is_conv_input = false;
  bool needs_floats = false;
  bool is_reshaped = false;
  int64_t row_stride = 0;
};

/// How many of the node's first inputs choose boxes: it ranks them, or takes them as coordinates.
std::size_t choosing_inputs(const Node& node) {
  if (node.as<op::RoiAlign>() != nullptr) return 2;
  return node.as<op::Nms>() != nullptr || node.as<op::Compact>() != nullptr ? node.inputs.size()
                                                                            : 0;
}

/// What the layers after a value do with it.
struct Role {
  bool is_feature = false;  ///< A tuned convolution depends on it, other than by a choice of boxes.
  bool chooses = false;     ///< A choice of boxes depends on it, with no convolution in between.
};

/// By ValueId.
std::vector<Role> find_roles(const Graph& graph) {
  std::vector<Role> roles(graph.values().size());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    Role passed;
    for (const ValueId id : node->outputs) {
      passed.is_feature |= roles[id].is_feature;
      passed.chooses |= roles[id].chooses;
    }
    if (is_tuned_conv(graph, *node) || node->as<op::Attention>() != nullptr)
      passed = {.is_feature = true};
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      const bool chooses = i < choosing_inputs(*node);
      Role& role = roles[node->inputs[i]];
      role.is_feature |= passed.is_feature && !chooses;
      role.chooses |= passed.chooses || chooses;
    }
  }
  return roles;
}

/// A large bias takes a large mean off the sums, and leaves all of its rounding errors in them.
/// Narrow pointwise layers after depthwise ones are prone to that, and cost little in FP32.
bool is_cheap_and_cancels(const Graph& graph, const Node& conv) {
  const TensorType& weights = graph.type(conv.inputs[1]);
  const bool is_pointwise = weights.size() == weights.shape[0] * weights.shape[1];
  return is_pointwise && weights.size() <= kMostCheapWeights &&
         std::ranges::any_of(graph.constant(conv.inputs[2]).values<const float>(),
                             [](float bias) { return std::abs(bias) >= kLargeBias; });
}

std::vector<Needs> gather_needs(const Graph& graph, const Storage& storage, const Fusion& fusion,
                                const HalfRange& range, ValueId free_input) {
  std::vector<Needs> all(storage.buffers.size());
  const auto needs_of = [&](ValueId id) -> Needs& { return all[storage.views[id].buffer]; };
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (!fusion.is_stored[id] || graph.constant(id)) continue;
    Needs& needs = needs_of(id);
    const int64_t row_stride = storage.views[id].row_stride;
    needs.is_reshaped |= needs.is_used && needs.row_stride != row_stride;
    needs.row_stride = row_stride;
    needs.is_used = true;
    needs.needs_floats |= !range.fits(id);
  }
  for (const ValueId id : graph.inputs()) needs_of(id).is_external |= id != free_input;
  for (const ValueId id : graph.outputs()) needs_of(id).is_external = true;

  const std::vector<Role> roles = find_roles(graph);
  for (const Task& task : fusion.tasks) {
    const Node& node = *task.node;
    if (task.method == Task::kCustom) {
      for (const ValueId id : node.outputs) needs_of(id).is_external = true;
      for (const ValueId id : node.inputs) {
        if (!graph.constant(id)) needs_of(id).is_external = true;
      }
    }
    const bool is_conv = task.method == Task::kConv;
    // What follows the last convolutions is the arithmetic of boxes and scores.
    if (const Role& role = roles[node.output()]; !role.is_feature) {
      needs_of(node.output()).needs_floats |=
          !is_conv || role.chooses || graph.shape(node.output()).back() <= kMostBoxFilters;
    }
    if (task.method == Task::kAttention) {
      for (const ValueId id : std::span(node.inputs).first(3)) needs_of(id).meets_conv = true;
      needs_of(node.output()).meets_conv = true;
      if (node.inputs.size() > 3 && !graph.constant(node.inputs[3]))
        needs_of(node.inputs[3]).needs_floats = true;
    }
    if (!is_conv) continue;
    Needs& input = needs_of(node.inputs[0]);
    input.meets_conv = input.is_conv_input = true;
    input.needs_floats |= is_cheap_and_cancels(graph, node);
    needs_of(node.output()).meets_conv = true;
    if (node.inputs.size() > 3 && !graph.constant(node.inputs[3]))
      needs_of(node.inputs[3]).meets_conv = true;
  }
  for (const ValueId id : fusion.upsampled_residuals) {
    needs_of(graph.producer(id)->inputs[0]).meets_conv = true;
  }
  return all;
}

int64_t padded_row_stride(const Needs& needs, DType dtype) {
  if (needs.is_external || needs.is_reshaped || !needs.meets_conv) return needs.row_stride;
  if (needs.is_conv_input && needs.row_stride <= kStemPixelStride) return kStemPixelStride;
  return round_up(needs.row_stride, kVectorBytes / static_cast<int64_t>(size_of(dtype)));
}

}  // namespace

Layout lay_out(const Graph& graph, const Storage& storage, const Fusion& fusion,
               const HalfRange& range, ValueId free_input) {
  const std::vector<Needs> all_needs = gather_needs(graph, storage, fusion, range, free_input);
  Layout layout{.places = std::vector<Place>(graph.values().size()),
                .buffer_bytes = std::vector<std::size_t>(all_needs.size())};
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (!fusion.is_stored[id]) continue;
    const TensorType& type = graph.type(id);
    const View& view = storage.views[id];
    Place& place = layout.places[id];
    place = {.is_stored = true, .dtype = type.dtype, .row_stride = row_length(type.shape)};
    if (graph.constant(id)) continue;

    const Needs& needs = all_needs[view.buffer];
    if (needs.meets_conv && !needs.needs_floats && !needs.is_external) place.dtype = DType::kF16;
    const int64_t padding = padded_row_stride(needs, place.dtype) - needs.row_stride;
    place.buffer = view.buffer;
    place.offset = view.offset;
    place.row_stride = view.row_stride + padding;
    place.is_padded = padding > 0 && view.row_stride == row_length(type.shape);
    if (type.size() == 0) continue;
    place.image_stride = type.size() / row_length(type.shape) * place.row_stride;
    require(place.image_stride <= std::numeric_limits<std::int32_t>::max(),
            ErrorCode::kLimitExceeded, "{} is too large for the GPU once its rows are padded",
            type);
    layout.buffer_bytes[view.buffer] = place.image_stride * size_of(place.dtype);
  }
  for (const ValueId id : fusion.upsampled_residuals) {
    const Node& upsample = *graph.producer(id);
    layout.places[id] = layout.places[upsample.inputs[0]];
    layout.places[id].upsampling = upsample.as<op::Upsample>()->factor;
  }
  return layout;
}

Shape strides_of(const Shape& shape, const Place& place) {
  Shape strides(shape.size(), 1);
  int64_t stride = place.row_stride;
  for (auto axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace besra::cuda
