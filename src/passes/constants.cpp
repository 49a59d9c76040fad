#include "passes/constants.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "reference/reference.hpp"

namespace besra {

std::optional<float> scalar_constant(const Graph& graph, ValueId id) {
  const Tensor& constant = graph.constant(id);
  if (!constant || constant.size() != 1 || constant.dtype() != DType::kF32) return std::nullopt;
  return constant.values<float>()[0];
}

bool is_linear_layer(const Graph& graph, const Node& node) {
  const auto* conv = node.as<op::Conv>();
  return conv != nullptr && conv->window == op::Window{} && conv->groups == 1 &&
         conv->integers == op::Integers{} && graph.type(node.output()).size() > 0 &&
         graph.constant(node.inputs[1]) && graph.constant(node.inputs[2]);
}

bool is_plain_norm(const Graph& graph, const Node& node) {
  const auto is_all = [&](int input, float value) {
    const Tensor& tensor = graph.constant(node.inputs[input]);
    return tensor && std::ranges::count(tensor.values<float>(), value) == tensor.size();
  };
  return node.as<op::LayerNorm>() != nullptr && is_all(1, 1) && is_all(2, 0);
}

std::optional<Scaling> match_scaling(const Graph& graph, const Node& node) {
  const bool divides = node.op == Op(op::Binary{op::Binary::kDiv});
  if (!divides && node.op != Op(op::Binary{op::Binary::kMul})) return std::nullopt;
  const int operand = !divides && graph.constant(node.inputs[0]) ? 1 : 0;
  const std::optional<float> number = scalar_constant(graph, node.inputs[1 - operand]);
  if (!number || !std::isnormal(*number) || !std::isnormal(1 / *number)) return std::nullopt;
  return Scaling{node.inputs[operand], divides ? 1 / *number : *number};
}

Tensor without_repeats(Tensor constant) {
  const int rank = static_cast<int>(constant.shape().size());
  for (int axis = 0; axis < rank && constant.size() > 1; ++axis) {
    Shape shape = constant.shape();
    if (shape[axis] == 1) continue;
    const std::size_t step = extent_between(shape, axis + 1, rank) * size_of(constant.dtype());
    const std::size_t block = step * shape[axis];
    const auto* bytes = static_cast<const std::byte*>(constant.data());
    bool repeats = true;
    for (std::size_t at = 0; repeats && at < constant.byte_size(); at += block) {
      repeats = std::memcmp(bytes + at, bytes + at + step, block - step) == 0;
    }
    if (!repeats) continue;
    shape[axis] = 1;
    const op::Slice first{Shape(rank, 0), Shape(rank, 1), shape};
    constant = reference::evaluate(first, {&constant, 1}).front();
  }
  return constant;
}

bool ChannelAffine::scales() const {
  return std::ranges::any_of(scale, [](float factor) { return factor != 1; });
}

Tensor ChannelAffine::applied_to_bias(const Tensor& bias) const {
  std::vector<float> result = to_vector<float>(bias);
  for (std::size_t c = 0; c < result.size(); ++c) result[c] = result[c] * scale[c] + shift[c];
  return make_vector(result);
}

Tensor ChannelAffine::applied_to_weights(const Tensor& weights) const {
  if (!scales()) return weights;
  Tensor result = weights.clone();
  const int64_t depth = weights.size() / std::ssize(scale);
  float* weight = result.values<float>().data();
  for (const float factor : scale) {
    for (int64_t i = 0; i < depth; ++i) *weight++ *= factor;
  }
  return result;
}

std::optional<ChannelAffine> match_channel_affine(const Graph& graph, const Node& node) {
  using enum op::Binary::Kind;
  const auto* binary = node.as<op::Binary>();
  if (binary == nullptr || binary->kind > kDiv) return std::nullopt;
  const int operand = graph.constant(node.inputs[0]) ? 1 : 0;
  const Tensor& constant = graph.constant(node.inputs[1 - operand]);
  const TensorType& type = graph.type(node.output());
  if (!constant || type.dtype != DType::kF32 || type.rank() == 0 || type.size() == 0 ||
      type != graph.type(node.inputs[operand]) || constant.size() != constant.shape().back() ||
      (binary->kind == kDiv && operand == 1)) {
    return std::nullopt;
  }

  const int64_t channels = type.shape.back();
  ChannelAffine affine{operand, std::vector<float>(channels, 1), std::vector<float>(channels)};
  for (int64_t c = 0; c < channels; ++c) {
    const float value = constant.values<float>()[c % constant.size()];
    if (binary->kind == kAdd) affine.shift[c] = value;
    if (binary->kind == kMul) affine.scale[c] = value;
    if (binary->kind == kDiv) affine.scale[c] = 1 / value;
    if (binary->kind == kSub) {
      affine.scale[c] = operand == 0 ? 1 : -1;
      affine.shift[c] = operand == 0 ? -value : value;
    }
    if (!std::isfinite(value) || !std::isfinite(affine.scale[c])) return std::nullopt;
  }
  return affine;
}

}  // namespace besra
