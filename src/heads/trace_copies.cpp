// The half of the tracer that follows elements through the operators that only move them.

#include "heads/trace.hpp"

namespace besra::heads {
namespace {

/// The sum of place(axis, coordinate) over the coordinates of element `index`.
template <class Place>
int64_t moved(int64_t index, const Shape& shape, const Place& place) {
  int64_t sum = 0;
  for (int axis = static_cast<int>(shape.size()); axis-- > 0; index /= shape[axis]) {
    sum += place(axis, index % shape[axis]);
  }
  return sum;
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
  const Shape& from = graph_.shape(value);
  return {value, moved(index, graph_.shape(node.output()), [&](int axis, int64_t at) {
            return from[axis] == 1 ? 0 : at * stride_along(from, axis);
          })};
}

const std::vector<int>& Tracer::updates_of(const Node& scatter) const {
  std::vector<int>& updates = updates_[scatter.output()];
  const Tensor& indices = graph_.constant(scatter.inputs[1]);
  if (!updates.empty() || !indices) return updates;
  const Shape& shape = graph_.shape(scatter.output());
  const int axis = scatter.as<op::ScatterElements>()->axis;
  const int64_t inner = stride_along(shape, axis);
  if (stride_along(indices.shape(), axis) != inner || extent_between(shape, 0, axis) != 1) {
    return updates;
  }
  updates.assign(element_count(shape), -1);
  for (int i = 0; i < indices.size(); ++i) {
    updates[position_named(indices, i, shape[axis]) * inner + i % inner] = i;
  }
  return updates;
}

std::optional<Element> Tracer::copied_from(Element element) const {
  const Node* node = graph_.producer(element.value);
  if (node == nullptr) return std::nullopt;
  const ValueId input = node->inputs[0];
  const Shape& from = graph_.shape(input);
  const Shape& shape = graph_.shape(element.value);
  const auto* unary = node->as<op::Unary>();
  if (node->as<op::Reshape>() != nullptr || node->as<op::Counted>() != nullptr ||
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
  if (node->as<op::ScatterElements>() != nullptr) {
    const std::vector<int>& updates = updates_of(*node);
    if (updates.empty()) return std::nullopt;
    const int update = updates[element.index];
    return update < 0 ? Element{input, element.index} : Element{node->inputs[2], update};
  }
  if (const auto* gather = node->as<op::Gather>()) {
    const Tensor& indices = graph_.constant(node->inputs[1]);
    if (!indices) return std::nullopt;
    const int64_t inner = stride_along(from, gather->axis);
    const int64_t extent = from[gather->axis];
    const int64_t line = element.index / inner;
    const int64_t position = position_named(indices, line % indices.size(), extent);
    return Element{input,
                   (line / indices.size() * extent + position) * inner + element.index % inner};
  }
  if (const auto* transpose = node->as<op::Transpose>()) {
    return Element{input, moved(element.index, shape, [&](int axis, int64_t at) {
                     return at * stride_along(from, transpose->order[axis]);
                   })};
  }
  if (const auto* slice = node->as<op::Slice>()) {
    return Element{input, moved(element.index, shape, [&](int axis, int64_t at) {
                     return (slice->start[axis] + at * slice->step[axis]) *
                            stride_along(from, axis);
                   })};
  }
  if (const auto* concat = node->as<op::Concat>()) {
    const int64_t inner = stride_along(shape, concat->axis);
    const int64_t line = shape[concat->axis] * inner;
    int64_t at = element.index % line;
    for (const ValueId part : node->inputs) {
      const int64_t length = graph_.shape(part)[concat->axis] * inner;
      if (at < length) return Element{part, element.index / line * length + at};
      at -= length;
    }
  }
  return std::nullopt;
}

Element Tracer::origin(Element element) const {
  while (true) {
    auto earlier = copied_from(element);
    if (!earlier && loosely_) earlier = loosely_copied_from(element);
    if (!earlier) return element;
    element = *earlier;
  }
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
  const auto row = static_cast<int>(std::ranges::find(*axes, 1) - axes->begin());
  const auto column = static_cast<int>(std::ranges::find(*axes, 2) - axes->begin());
  const auto at = [&](int axis) { return element.index / stride_along(shape, axis) % shape[axis]; };
  return Pixel{shape[row], shape[column], at(row) * shape[column] + at(column)};
}

}  // namespace besra::heads
