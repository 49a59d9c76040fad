// Follows a picture through the nodes that compute on its channels.

#include <numeric>

#include "heads/picture.hpp"

namespace besra::heads {
namespace {

using Channels = std::vector<Channel>;
using Numbers = std::vector<double>;
using Recolored = std::optional<Picture>;

constexpr double kEndless = std::numeric_limits<double>::infinity();

Channel times(Channel channel, double factor) {
  for (double& weight : channel.weights) weight *= factor;
  channel.bias *= factor;
  return channel;
}

Channel plus(Channel channel, const Channel& other) {
  for (std::size_t i = 0; i < channel.weights.size(); ++i) channel.weights[i] += other.weights[i];
  channel.bias += other.bias;
  return channel;
}

Picture limited(Picture picture, const Node& node, double low, double high, double step = 0) {
  picture.limits.push_back({picture.channels, low, high, step, node.name});
  return picture;
}

Picture stored_as(const Picture& picture, const Node& node, DType dtype) {
  if (dtype == DType::kU8) return limited(picture, node, 0, 255, 1);
  if (dtype == DType::kI8) return limited(picture, node, -128, 127, 1);
  if (dtype == DType::kBool) return limited(picture, node, 0, 1, 1);
  return is_float(dtype) ? picture : limited(picture, node, -kEndless, kEndless, 1);
}

/// A constant's number for each channel. None unless it is the same for all of a channel's pixels.
Numbers per_channel(const Tensor& constant, const Picture& picture) {
  if (!constant || constant.size() == 0) return {};
  const Numbers all = to_vector<double>(constant);
  const int axis = picture.in_patches ? -1 : picture.channel_axis;
  const int64_t count = axis < 0 ? 1 : constant.shape()[axis];
  const int64_t inner = axis < 0 ? 1 : extent_between(constant.shape(), axis + 1, constant.rank());
  for (int64_t i = 0; i < constant.size(); ++i) {
    if (all[i] != all[i / inner % count * inner] || !std::isfinite(all[i])) return {};
  }
  Numbers numbers(std::max<std::size_t>(picture.channels.size(), count));
  for (int64_t c = 0; c < std::ssize(numbers); ++c) numbers[c] = all[c % count * inner];
  return numbers;
}

Recolored after_unary(Picture picture, const Node& node) {
  const auto& unary = *node.as<op::Unary>();
  switch (unary.kind) {
    case op::Unary::kIdentity:
      return picture;
    case op::Unary::kNeg:
      for (Channel& channel : picture.channels) channel = times(channel, -1);
      return picture;
    case op::Unary::kRelu:
      return limited(picture, node, 0, kEndless);
    case op::Unary::kClip:
      return limited(picture, node, unary.alpha, unary.beta);
    case op::Unary::kFloor:
    case op::Unary::kCeil:
    case op::Unary::kRound:
      return limited(picture, node, -kEndless, kEndless, 1);
    default:
      return std::nullopt;
  }
}

Recolored sum_of(Picture a, const Picture& b, op::Binary::Kind kind) {
  if (kind > op::Binary::kSub || a.in_patches || b.in_patches ||
      a.geometry.steps != b.geometry.steps || a.geometry.since != b.geometry.since ||
      a.channels.size() != b.channels.size()) {
    return std::nullopt;
  }
  for (std::size_t c = 0; c < a.channels.size(); ++c)
    a.channels[c] = plus(a.channels[c], times(b.channels[c], kind == op::Binary::kAdd ? 1 : -1));
  if (a.limits.size() < b.limits.size()) a.limits = b.limits;
  return a;
}

Recolored after_binary(const Graph& graph, const Node& node, const PictureOf& picture_of) {
  using enum op::Binary::Kind;
  const op::Binary::Kind kind = node.as<op::Binary>()->kind;
  const Picture* left = picture_of(node.inputs[0]);
  const Picture* right = picture_of(node.inputs[1]);
  if (left != nullptr && right != nullptr) {
    const bool alike = graph.shape(node.inputs[0]) == graph.shape(node.inputs[1]) &&
                       left->row_axis == right->row_axis;
    return alike ? sum_of(*left, *right, kind) : std::nullopt;
  }
  Picture picture = left != nullptr ? *left : *right;
  const Numbers numbers =
      per_channel(graph.constant(node.inputs[left != nullptr ? 1 : 0]), picture);
  const int64_t elements = graph.type(node.inputs[left != nullptr ? 0 : 1]).size();
  if (numbers.empty() || graph.type(node.output()).size() * std::ssize(picture.channels) !=
                             elements * std::ssize(numbers)) {
    return std::nullopt;
  }
  if (kind == kMin) return limited(picture, node, -kEndless, std::ranges::min(numbers));
  if (kind == kMax) return limited(picture, node, std::ranges::max(numbers), kEndless);
  picture.when_normalized = picture.geometry.kind;
  picture.channels.resize(numbers.size(), Channel(picture.channels.front()));
  for (std::size_t c = 0; c < numbers.size(); ++c) {
    Channel& channel = picture.channels[c];
    const double number = numbers[c];
    if (kind == kAdd || kind == kSub) {
      channel.bias += kind == kAdd ? number : -number;
      if (kind == kSub && left == nullptr) channel = times(channel, -1);
    } else if (kind == kMul || (kind == kDiv && left != nullptr && number != 0)) {
      channel = times(channel, kind == kMul ? number : 1 / number);
    } else if (kind != kPow || left == nullptr || number != 1) {
      return std::nullopt;
    }
  }
  return stored_as(picture, node, graph.type(node.output()).dtype);
}

Recolored after_coding(Picture picture, const Graph& graph, const Node& node) {
  // Dynamic quantisation measures its scale, and the convolution behind it takes that out again.
  if (!graph.constant(node.inputs[1]) || !graph.constant(node.inputs[2])) return picture;
  const Numbers scales = per_channel(graph.constant(node.inputs[1]), picture);
  const Numbers zeros = per_channel(graph.constant(node.inputs[2]), picture);
  if (scales.size() != picture.channels.size() || zeros.size() != scales.size() ||
      std::ranges::count(scales, 0.0) > 0) {
    return std::nullopt;
  }
  for (std::size_t c = 0; c < scales.size(); ++c) {
    Channel& channel = picture.channels[c];
    channel = node.as<op::Quantize>() != nullptr
                  ? plus(times(channel, 1 / scales[c]), {.bias = zeros[c]})
                  : times(plus(channel, {.bias = -zeros[c]}), scales[c]);
  }
  return stored_as(picture, node, graph.type(node.output()).dtype);
}

bool is_single(const Channel& channel) { return channel.sources() == 1; }

/// Each of `count` channels is the sum of weight(to, from) times the picture's.
Picture mixed(Picture picture, int64_t count, const auto& weight) {
  Channels channels(count);
  for (int64_t to = 0; to < count; ++to) {
    for (int64_t from = 0; from < std::ssize(picture.channels); ++from)
      channels[to] = plus(channels[to], times(picture.channels[from], weight(to, from)));
  }
  if (picture.before_mixing.empty() &&
      (count != std::ssize(picture.channels) || !std::ranges::all_of(channels, is_single))) {
    picture.before_mixing = picture.channels;
  }
  picture.channels = std::move(channels);
  return picture;
}

/// A convolution that gives no more channels than an image has: a matrix of colours, or a blur.
Recolored after_convolution(const Picture& picture, const Graph& graph, const Node& node) {
  const auto& conv = *node.as<op::Conv>();
  const Tensor& kernels = graph.constant(node.inputs[1]);
  const Tensor& bias = graph.constant(node.inputs[2]);
  if (!kernels || !bias || kernels.size() == 0 || bias.size() > 3 || picture.row_axis != 1 ||
      picture.column_axis != 2)
    return std::nullopt;
  const Numbers weights = to_vector<double>(kernels);
  const int64_t reach = kernels.shape()[1];
  const int64_t area = kernels.shape()[2] * kernels.shape()[3];
  Picture result = mixed(picture, bias.size(), [&](int64_t to, int64_t from) {
    from -= to / (bias.size() / conv.groups) * reach;
    if (from < 0 || from >= reach) return 0.0;
    const auto first = weights.begin() + (to * reach + from) * area;
    return std::accumulate(first, first + area, 0.0);
  });
  if (area > 1 && (std::ranges::min(weights) < 0 || !result.before_mixing.empty()))
    return std::nullopt;
  const Numbers biases = to_vector<double>(bias);
  for (std::size_t c = 0; c < biases.size(); ++c) result.channels[c].bias += biases[c];
  result.channel_axis = 3;
  const Shape& from = graph.shape(node.inputs[0]);
  const Shape& to = graph.shape(node.output());
  if (from[1] == to[1] && from[2] == to[2]) return result;
  return with_geometry(result, graph, node, Geometry::kMoved);
}

Recolored after_product(const Graph& graph, const Node& node, const PictureOf& picture_of) {
  const bool is_left = picture_of(node.inputs[0]) != nullptr;
  const Picture& picture = *picture_of(node.inputs[is_left ? 0 : 1]);
  const Tensor& matrix = graph.constant(node.inputs[is_left ? 1 : 0]);
  const Shape& shape = graph.shape(node.output());
  const int axis = static_cast<int>(shape.size()) - (is_left ? 1 : 2);
  const int64_t count = shape[axis];
  const auto sources = std::ssize(picture.channels);
  if (!matrix || picture.channel_axis != axis || count > 3 || matrix.size() != count * sources)
    return std::nullopt;
  const Numbers weights = to_vector<double>(matrix);
  return mixed(picture, count, [&](int64_t to, int64_t from) {
    return weights[is_left ? from * count + to : to * sources + from];
  });
}

}  // namespace

Recolored recolored(const Graph& graph, const Node& node, const PictureOf& picture_of) {
  if (node.as<op::Binary>() != nullptr) return after_binary(graph, node, picture_of);
  const Picture* picture = picture_of(node.inputs[0]);
  if (node.as<op::MatMul>() != nullptr && (picture == nullptr || !picture->in_patches))
    return after_product(graph, node, picture_of);
  if (picture == nullptr) return std::nullopt;
  if (node.as<op::Unary>() != nullptr) return after_unary(*picture, node);
  if (const auto* cast = node.as<op::Cast>()) return stored_as(*picture, node, cast->to);
  if (node.as<op::Quantize>() != nullptr || node.as<op::Dequantize>() != nullptr)
    return after_coding(*picture, graph, node);
  if (picture->in_patches) return std::nullopt;
  if (node.as<op::Conv>() != nullptr) return after_convolution(*picture, graph, node);
  const auto* reduce = node.as<op::Reduce>();
  if (reduce == nullptr || reduce->kind > op::Reduce::kMean ||
      reduce->axes != std::vector{picture->channel_axis}) {
    return std::nullopt;
  }
  const double share =
      reduce->kind == op::Reduce::kSum ? 1 : 1 / static_cast<double>(picture->channels.size());
  return mixed(*picture, 1, [&](int64_t, int64_t) { return share; });
}

}  // namespace besra::heads
