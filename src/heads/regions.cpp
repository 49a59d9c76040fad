#include "heads/regions.hpp"

namespace besra::heads {
namespace {

/// The lowest and the highest coordinate of a region's elements along one axis of their value.
struct Span {
  int64_t low = 0;
  int64_t high = 0;
};

Span span_along(const Region& region, const Shape& shape, int axis) {
  const int64_t inner = stride_along(shape, axis);
  const auto coordinate = [&](int64_t index) { return index / inner % shape[axis]; };
  const int64_t start = coordinate(region.first.index);
  Span span{start, start};
  for (int i = 0; i < 3; ++i) {
    const int64_t step = coordinate(region.first.index + region.strides[i]) - start;
    (step < 0 ? span.low : span.high) += step * (region.extents[i] - 1);
  }
  return span;
}

/// Whether no coordinate wraps around within the region. An operator that moves each coordinate
/// evenly then turns the region into another.
bool is_block(const Region& region, const Shape& shape) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Span span = span_along(region, shape, axis);
    if (span.low < 0 || span.high >= shape[axis]) return false;
  }
  return true;
}

/// The region that `move` makes of this one, judged by its first element and its neighbours.
template <class Move>
Region mapped(const Region& region, const Move& move) {
  Region result{move(region.first.index), region.extents};
  for (int i = 0; i < 3; ++i) {
    result.strides[i] = move(region.first.index + region.strides[i]).index - result.first.index;
  }
  return result;
}

/// Whether the numbers at the region's places change evenly along each of its axes.
template <class T>
bool changes_evenly(const T* numbers, const Region& region) {
  const T* first = numbers + region.first.index;
  std::array<int64_t, 3> extents{};
  std::array<double, 3> steps{};
  double largest = std::abs(static_cast<double>(*first));
  for (int i = 0; i < 3; ++i) {
    extents[i] = region.strides[i] == 0 ? 1 : region.extents[i];
    const double far = first[(extents[i] - 1) * region.strides[i]];
    if (extents[i] > 1) steps[i] = (far - *first) / static_cast<double>(extents[i] - 1);
    largest = std::max(largest, std::abs(far));
  }
  const double slack = std::is_integral_v<T> ? 0.25 : 1e-6 * largest;
  for (int64_t i = 0; i < extents[0]; ++i) {
    for (int64_t k = 0; k < extents[2]; ++k) {
      const T* line = first + i * region.strides[0] + k * region.strides[2];
      double expected =
          *first + steps[0] * static_cast<double>(i) + steps[2] * static_cast<double>(k);
      for (int64_t j = 0; j < extents[1]; ++j, expected += steps[1]) {
        if (!(std::abs(line[j * region.strides[1]] - expected) <= slack)) return false;
      }
    }
  }
  return true;
}

}  // namespace

bool is_smooth(const Graph& graph, const Node& node) {
  if (graph.type(node.output()).dtype != DType::kF32) return false;
  if (const auto* unary = node.as<op::Unary>()) {
    using enum op::Unary::Kind;
    return std::ranges::count(std::array{kNeg, kSigmoid, kExp, kSin, kCos}, unary->kind) > 0;
  }
  if (const auto* binary = node.as<op::Binary>()) return binary->kind <= op::Binary::kPow;
  if (const auto* reduce = node.as<op::Reduce>()) {
    return reduce->kind == op::Reduce::kSum && reduce->axes.size() == 1;
  }
  const auto* conv = node.as<op::Conv>();
  if (conv != nullptr) {
    return *conv == op::Conv{} && graph.shape(node.output()).back() == 1 &&
           graph.constant(node.inputs[1]) && graph.constant(node.inputs[2]);
  }
  if (node.as<op::MatMul>() != nullptr) {
    const Tensor& matrix = graph.constant(node.inputs[1]);
    return matrix && extent_between(matrix.shape(), 0, matrix.rank() - 2) == 1;
  }
  return node.as<op::Softmax>() != nullptr;
}

bool RegionWalk::is_even(const Region& given) {
  constexpr int kMostDepth = 200;
  Region region = given;
  for (int i = 0; i < 3; ++i) {
    if (region.extents[i] == 1) region.strides[i] = 0;
  }
  const ValueId value = region.first.value;
  if (std::ranges::count(cut_, value) > 0) return true;
  if (const auto found = known_.find(region); found != known_.end()) return found->second;
  bool even = false;
  if (const Tensor& constant = graph_.constant(value)) {
    even =
        constant.dtype() == DType::kF32 && changes_evenly(constant.values<float>().data(), region);
  } else if (const Node* node = graph_.producer(value); node != nullptr && depth_ < kMostDepth) {
    ++depth_;
    even = follow(*node, region);
    --depth_;
  }
  return known_[region] = even;
}

bool RegionWalk::follow(const Node& node, const Region& region) {
  const Shape& shape = graph_.shape(node.output());
  const ValueId input = node.inputs[0];
  Region same = region;
  same.first.value = input;
  if (node.as<op::Quantize>() != nullptr || node.as<op::Dequantize>() != nullptr) {
    met_rounding_ = true;
    return is_even(same);
  }
  if (tracer_.copied_from(region.first)) return follow_copy(node, region);
  if (!is_smooth(graph_, node)) return false;
  if (node.as<op::Unary>() != nullptr) return is_even(same);
  if (node.as<op::Binary>() != nullptr) {
    return std::ranges::all_of(std::array{0, 1}, [&](int which) {
      const Shape& from = graph_.shape(node.inputs[which]);
      return (from == shape || element_count(from) == 1 || is_block(region, shape)) &&
             is_even(mapped(region, [&](int64_t at) { return tracer_.operand(node, which, at); }));
    });
  }

  // Each of the others reads whole lines along one axis.
  int axis = static_cast<int>(shape.size()) - 1;
  if (const auto* softmax = node.as<op::Softmax>()) axis = softmax->axis;
  if (const auto* reduce = node.as<op::Reduce>()) axis = reduce->axes[0];
  if (!is_block(region, shape)) return false;
  const Span span = span_along(region, shape, axis);
  const int64_t inner = stride_along(shape, axis);
  // The columns of a matrix have nothing in common, and a softmax may only span the channels.
  if (span.low != span.high && (node.as<op::Softmax>() == nullptr || region.strides[2] != inner ||
                                span.high - span.low != region.extents[2] - 1)) {
    return false;
  }
  const int64_t length = graph_.shape(input)[axis];
  Region lines = mapped(region, [&](int64_t at) {
    return Element{input, at / inner / shape[axis] * length * inner + at % inner};
  });
  if (lines.strides[2] != 0) return false;
  lines.extents[2] = length;
  lines.strides[2] = inner;
  return is_even(lines);
}

bool RegionWalk::follow_copy(const Node& node, const Region& region) {
  const Shape& shape = graph_.shape(node.output());
  const bool moves_coordinates =
      node.as<op::Transpose>() != nullptr || node.as<op::Slice>() != nullptr ||
      node.as<op::Expand>() != nullptr || node.as<op::Concat>() != nullptr ||
      node.as<op::Gather>() != nullptr;
  if (moves_coordinates && !is_block(region, shape)) return false;
  if (const auto* concat = node.as<op::Concat>()) {
    const Span span = span_along(region, shape, concat->axis);
    int64_t end = 0;
    for (const ValueId part : node.inputs) {
      end += graph_.shape(part)[concat->axis];
      if (span.low < end && span.high >= end) return false;
    }
  } else if (const auto* gather = node.as<op::Gather>()) {
    const Tensor& indices = graph_.constant(node.inputs[1]);
    const Shape& from = graph_.shape(node.inputs[0]);
    const int64_t inner = stride_along(from, gather->axis);
    const Region places = mapped(
        region, [&](int64_t at) { return Element{node.inputs[1], at / inner % indices.size()}; });
    std::vector<int> positions;
    for (const int64_t index : indices.values<int64_t>()) {
      const int64_t extent = from[gather->axis];
      positions.push_back(
          static_cast<int>(std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent - 1)));
    }
    if (!changes_evenly(positions.data(), places)) return false;
  } else if (node.as<op::ScatterElements>() != nullptr) {
    const std::vector<int>& updates = tracer_.updates_of(node);
    // An update of 0 lies one from the mark for none, so the two could pass for an even row.
    int64_t lowest = region.first.index;
    int64_t highest = lowest;
    for (int i = 0; i < 3; ++i) {
      const int64_t reach = (region.extents[i] - 1) * region.strides[i];
      (updates[region.first.index + reach] < updates[region.first.index] ? lowest : highest) +=
          reach;
    }
    if (!changes_evenly(updates.data(), region) ||
        (updates[lowest] < 0) != (updates[highest] < 0)) {
      return false;
    }
  }
  return is_even(mapped(region, [&](int64_t at) {
    return tracer_.copied_from({node.output(), at}).value_or(Element{});
  }));
}

}  // namespace besra::heads
