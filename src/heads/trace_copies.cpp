// The half of the tracer that follows elements through the operators that only move them.

#include "heads/trace.hpp"

namespace besra::heads {
namespace {

Shape coordinates(int64_t index, const Shape& shape) {
  Shape at(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    at[axis] = index % shape[axis];
  }
  return at;
}

/// Extents of 1 broadcast.
int64_t index_at(const Shape& at, const Shape& shape) {
  int64_t index = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    index = index * shape[axis] + (shape[axis] == 1 ? 0 : at[axis]);
  }
  return index;
}

int64_t position_named(const Tensor& indices, int64_t which, int64_t extent) {
  const int64_t position = indices.values<int64_t>()[which];
  return std::clamp<int64_t>(position < 0 ? position + extent : position, 0, extent - 1);
}

bool same_scale(const Graph& graph, const Node& quantize, const Node& dequantize) {
  const Tensor& a = graph.constant(quantize.inputs[1]);
  const Tensor& b = graph.constant(dequantize.inputs[1]);
  return a && b && std::ranges::equal(a.values<float>(), b.values<float>());
}

}  // namespace

Element Tracer::operand(const Node& node, int input, int64_t index) const {
  const ValueId value = node.inputs[input];
  return {value, index_at(coordinates(index, graph_.shape(node.output())), graph_.shape(value))};
}

std::optional<Element> Tracer::scattered_from(const Node& node, int64_t index) const {
  const Tensor& indices = graph_.constant(node.inputs[1]);
  if (!indices) return std::nullopt;
  const Shape& shape = graph_.shape(node.output());
  const int axis = node.as<op::ScatterElements>()->axis;
  const int rank = indices.rank();
  const int64_t inner = extent_between(shape, axis + 1, rank);
  if (extent_between(indices.shape(), axis + 1, rank) != inner) return std::nullopt;
  if (extent_between(shape, 0, axis) != 1) return std::nullopt;

  std::vector<int>& updates = updates_[node.output()];
  if (updates.empty()) {
    updates.assign(element_count(shape), -1);
    for (int i = 0; i < indices.size(); ++i) {
      updates[position_named(indices, i, shape[axis]) * inner + i % inner] = i;
    }
  }
  if (updates[index] < 0) return Element{node.inputs[0], index};
  return Element{node.inputs[2], updates[index]};
}

std::optional<Element> Tracer::copied_from(Element element) const {
  const Node* node = graph_.producer(element.value);
  if (node == nullptr) return std::nullopt;
  const ValueId input = node->inputs[0];
  const Shape& from = graph_.shape(input);
  const Shape& shape = graph_.shape(element.value);
  const auto* unary = node->as<op::Unary>();
  if (node->as<op::Reshape>() != nullptr ||
      (unary != nullptr && unary->kind == op::Unary::kIdentity) ||
      (node->as<op::Cast>() != nullptr && graph_.type(input).dtype == node->as<op::Cast>()->to)) {
    return Element{input, element.index};
  }
  if (node->as<op::Dequantize>() != nullptr) {
    Element stored{input, element.index};
    while (const auto earlier = copied_from(stored)) stored = *earlier;
    const Node* quantize = graph_.produced_by<op::Quantize>(stored.value);
    if (quantize == nullptr || is_layer_result(element.value)) return std::nullopt;
    if (!same_scale(graph_, *quantize, *node)) return std::nullopt;
    return Element{quantize->inputs[0], stored.index};
  }
  if (node->as<op::Expand>() != nullptr) return operand(*node, 0, element.index);
  if (node->as<op::ScatterElements>() != nullptr) return scattered_from(*node, element.index);
  if (const auto* gather = node->as<op::Gather>()) {
    const Tensor& indices = graph_.constant(node->inputs[1]);
    if (!indices) return std::nullopt;
    const int64_t inner = extent_between(from, gather->axis + 1, static_cast<int>(from.size()));
    const int64_t extent = from[gather->axis];
    const Shape at = coordinates(element.index, {element_count(shape), indices.size(), inner});
    return Element{input,
                   (at[0] * extent + position_named(indices, at[1], extent)) * inner + at[2]};
  }

  if (node->as<op::Transpose>() == nullptr && node->as<op::Slice>() == nullptr &&
      node->as<op::Concat>() == nullptr)
    return std::nullopt;
  Shape at = coordinates(element.index, shape);
  if (const auto* transpose = node->as<op::Transpose>()) {
    Shape source(at.size());
    for (std::size_t axis = 0; axis < at.size(); ++axis) source[transpose->order[axis]] = at[axis];
    return Element{input, index_at(source, from)};
  }
  if (const auto* slice = node->as<op::Slice>()) {
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      at[axis] = slice->start[axis] + at[axis] * slice->step[axis];
    }
    return Element{input, index_at(at, from)};
  }
  if (const auto* concat = node->as<op::Concat>()) {
    for (const ValueId part : node->inputs) {
      const int64_t extent = graph_.shape(part)[concat->axis];
      if (at[concat->axis] < extent) return Element{part, index_at(at, graph_.shape(part))};
      at[concat->axis] -= extent;
    }
  }
  return std::nullopt;
}

Element Tracer::origin(Element element) const {
  while (const auto earlier = copied_from(element)) element = *earlier;
  return element;
}

std::optional<std::vector<int>> Tracer::image_axes(ValueId value) const {
  constexpr int kLongestEpilogue = 24;
  std::vector<int> axes{0, 1, 2, 3};
  for (int steps = 0; steps < kLongestEpilogue; ++steps) {
    const Node* node = graph_.producer(value);
    if (node == nullptr || graph_.type(value).rank() != 4) break;
    if (node->as<op::Conv>() != nullptr) return axes;
    const auto is_whole = [&](ValueId id) {
      return !graph_.constant(id) && graph_.shape(id) == graph_.shape(value);
    };
    if (const auto* transpose = node->as<op::Transpose>()) {
      for (int& axis : axes) axis = transpose->order[axis];
      value = node->inputs[0];
    } else if (node->as<op::Binary>() != nullptr || node->as<op::Unary>() != nullptr ||
               node->as<op::Cast>() != nullptr || node->as<op::Quantize>() != nullptr ||
               node->as<op::Dequantize>() != nullptr) {
      const auto whole = std::ranges::find_if(node->inputs, is_whole);
      if (whole == node->inputs.end()) break;
      value = *whole;
    } else {
      break;
    }
  }
  return std::nullopt;
}

bool Tracer::is_layer_result(ValueId value) const {
  // What follows a convolution's own scales, shifts and rounding is the head's arithmetic.
  bool rounded = false;
  for (const Node* node = graph_.producer(value); node != nullptr; node = graph_.producer(value)) {
    if (node->as<op::Conv>() != nullptr) return !averages_bins(*node);
    if (node->as<op::Quantize>() != nullptr && std::exchange(rounded, true)) return false;
    value = node->inputs[0];
    if (const auto* binary = node->as<op::Binary>()) {
      if (binary->kind > op::Binary::kDiv) return false;
      const int first_is_larger =
          static_cast<int>(graph_.type(value).size() >= graph_.type(node->inputs[1]).size());
      const Shape& other = graph_.shape(node->inputs[first_is_larger]);
      if (std::ranges::count(other, 1) + 1 < std::ssize(other)) return false;
      value = node->inputs[1 - first_is_larger];
    } else if (node->as<op::Transpose>() == nullptr && node->as<op::Cast>() == nullptr &&
               node->as<op::Quantize>() == nullptr && node->as<op::Dequantize>() == nullptr) {
      return false;
    }
  }
  return false;
}

std::optional<Pixel> Tracer::pixel(Element element) const {
  const auto axes = image_axes(element.value);
  if (!axes) return std::nullopt;
  const Shape& shape = graph_.shape(element.value);
  const Shape at = coordinates(element.index, shape);
  const auto row = std::ranges::find(*axes, 1) - axes->begin();
  const auto column = std::ranges::find(*axes, 2) - axes->begin();
  return Pixel{shape[row], shape[column], at[row] * shape[column] + at[column]};
}

}  // namespace besra::heads
