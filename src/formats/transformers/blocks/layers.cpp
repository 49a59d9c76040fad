#include "formats/transformers/blocks/layers.hpp"

#include <algorithm>
#include <numbers>

#include "core/text.hpp"

namespace besra::transformers {
namespace {

/// In tiles, so that both sides stay in the cache.
Tensor transposed(const Tensor& matrix) {
  constexpr int64_t kTile = 16;
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  Tensor result(DType::kF32, {columns, rows});
  const float* from = matrix.values<float>().data();
  float* to = result.values<float>().data();
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t x = 0; x < columns; ++x) {
      for (int64_t y = top; y < std::min(top + kTile, rows); ++y) {
        to[x * rows + y] = from[y * columns + x];
      }
    }
  }
  return result;
}

/// The activations that are one operator with its default attributes.
constexpr std::pair<std::string_view, const char*> kPlainActivations[] = {
    {"relu", "Relu"},
    {"sigmoid", "Sigmoid"},
    {"tanh", "Tanh"},
    {"leaky_relu", "LeakyRelu"},
    {"hardswish", "HardSwish"}};

}  // namespace

Value Layers::parameter(const std::string& name, const Shape& shape) {
  return weight(weights_.get(name, shape));
}

Value Layers::floats(const std::vector<float>& values, const Shape& shape) {
  return weight(make_tensor(shape, values));
}

Value Layers::reshape_to(const Value& x, const std::vector<Value>& extents) {
  return add("Reshape", {x, concat(extents, 0)});
}

Value Layers::permute(const Value& x, const Ints& order) {
  return add("Transpose", {x}, {{"perm", order}});
}

Value Layers::concat(const std::vector<Value>& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : add("Concat", parts, {{"axis", axis}});
}

Value Layers::slice(const Value& x, int64_t axis, int64_t begin, int64_t end) {
  return add("Slice", {x, ints({begin}), ints({end}), ints({axis})});
}

Value Layers::extents(const Value& x, int64_t axis, int64_t count) {
  return add("Shape", {x}, {{"start", axis}, {"end", axis + count}});
}

Value Layers::for_each_image(const Value& x, int rank, const Value& like) {
  return add("Expand", {x, concat({extents(like, 0), ints(Ints(rank - 1, 1))}, 0)});
}

Value Layers::to_tokens(const Features& map) {
  return reshape(permute(map.value, {0, 2, 3, 1}), {0, -1, map.channels});
}

Value Layers::to_map(const Value& tokens, const Value& size) {
  return permute(reshape_to(tokens, {ints({0}), size, ints({-1})}), {0, 3, 1, 2});
}

Value Layers::top_rows(const Value& scores, int64_t count) {
  add("TopK", {scores, ints({count})});
  const Value places = network_.layers.back().outputs.emplace_back(fresh_name());
  return unsqueeze(places, {2});
}

Value Layers::gather_rows(const Value& x, const Value& rows) {
  const Value places = add("Expand", {rows, concat({ints({1, 1}), extents(x, 2)}, 0)});
  return add("GatherElements", {x, places}, {{"axis", int64_t{1}}});
}

Value Layers::linear(const Value& x, const std::string& name, int64_t from, int64_t to, bool bias) {
  set_scope(name);
  const Tensor matrix = weights_.get(name + ".weight", {to, from});
  if (!bias) return linear(x, matrix, nullptr);
  const Tensor terms = weights_.get(name + ".bias", {to});
  return linear(x, matrix, &terms);
}

Value Layers::linear(const Value& x, const Tensor& matrix, const Tensor* bias) {
  const Value result = add("MatMul", {x, weight(transposed(matrix))});
  return bias == nullptr ? result : sum(result, weight(*bias));
}

Value Layers::mlp(Value x, const std::string& name, const Ints& widths,
                  const std::string& activation) {
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    if (i > 0) x = activate(x, activation);
    x = linear(x, fmt::format("{}.{}", name, i), widths[i], widths[i + 1]);
  }
  return x;
}

Value Layers::gated_mlp(const Value& x, const std::string& name, int64_t width, int64_t hidden,
                        const std::string& activation, bool bias) {
  const Value gate = activate(linear(x, name + ".gate_proj", width, hidden, bias), activation);
  const Value inner = product(linear(x, name + ".up_proj", width, hidden, bias), gate);
  return linear(inner, name + ".down_proj", hidden, width, bias);
}

Value Layers::activate(const Value& x, const std::string& name) {
  if (name.empty() || name == "linear") return x;
  for (const auto& [known, type] : kPlainActivations) {
    if (name == known) return add(type, {x});
  }
  if (name == "silu" || name == "swish") return product(x, add("Sigmoid", {x}));
  if (name == "quick_gelu") return product(x, add("Sigmoid", {scaled(x, 1.702F)}));
  if (name == "relu6") return add("Clip", {x, scalar(0), scalar(6)});
  if (name == "mish") return product(x, add("Tanh", {add("Softplus", {x})}));
  // The opset has no Gelu, so these are spelled as PyTorch exports them.
  const auto gated = [&](const Value& curve) {
    return scaled(product(x, shifted(curve, 1)), 0.5F);
  };
  if (name == "gelu" || name == "gelu_python") {
    return gated(add("Erf", {add("Div", {x, scalar(std::numbers::sqrt2_v<float>)})}));
  }
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_accurate" ||
      name == "gelu_pytorch_tanh" || name == "gelu_python_tanh") {
    const Value cubic = sum(x, scaled(product(x, product(x, x)), 0.044715F));
    return gated(add("Tanh", {scaled(cubic, 0.7978845608F)}));
  }
  refuse(fmt::format("the activation '{}'", printable(name)));
}

Value Layers::inverse_sigmoid(const Value& x, float epsilon) {
  const auto clipped = [&](const Value& term) {
    return add("Clip", {term, scalar(epsilon), scalar(1)});
  };
  // A difference of logarithms, since the quotient may pass the range of FP16.
  const Value above = add("Log", {clipped(x)});
  return add("Sub", {above, add("Log", {clipped(add("Sub", {scalar(1), x}))})});
}

Value Layers::layer_norm(const Value& x, const std::string& name, int64_t width, float epsilon) {
  set_scope(name);
  return add("LayerNormalization",
             {x, parameter(name + ".weight", {width}), parameter(name + ".bias", {width})},
             {{"epsilon", epsilon}});
}

Value Layers::rms_norm(const Value& x, const std::string& name, int64_t width, float epsilon) {
  set_scope(name);
  return add("RMSNormalization", {x, parameter(name + ".weight", {width})}, {{"epsilon", epsilon}});
}

Features Layers::channel_norm(const Features& x, const std::string& name, float epsilon) {
  const Value normalized = layer_norm(permute(x.value, {0, 2, 3, 1}), name, x.channels, epsilon);
  return {permute(normalized, {0, 3, 1, 2}), x.channels};
}

Features Layers::group_norm(const Features& x, const std::string& name, int64_t groups) {
  require(x.channels % groups == 0, "{} has {} channels, which do not make {} groups", name,
          x.channels, groups);
  set_scope(name);
  const Value normalized =
      add("InstanceNormalization",
          {reshape(x.value, {0, groups, -1}), floats(std::vector<float>(groups, 1), {groups}),
           floats(std::vector<float>(groups, 0), {groups})});
  const auto by_channel = [&](const char* part) {
    return reshape(parameter(name + part, {x.channels}), {x.channels, 1, 1});
  };
  const Value map = reshape_to(normalized, {extents(x.value, 0, 4)});
  const Value weighted = product(map, by_channel(".weight"));
  return {sum(weighted, by_channel(".bias")), x.channels};
}

// Calibration tables are tied to the attributes of these two, and name their values by the order in
// which they are made.

Features Layers::batch_norm(const Features& x, const std::string& name, float epsilon) {
  std::vector<Value> inputs = {x.value};
  for (const char* part : {".weight", ".bias", ".running_mean", ".running_var"}) {
    inputs.push_back(parameter(name + part, {x.channels}));
  }
  Attributes attributes;
  if (epsilon != 1e-5F) attributes["epsilon"] = epsilon;
  return {add("BatchNormalization", std::move(inputs), std::move(attributes)), x.channels};
}

Features Layers::conv(const Features& x, const std::string& name, const Convolution& convolution) {
  const auto& [channels, kernel, stride, dilation, groups, padding, bias, scope] = convolution;
  require(groups > 0 && x.channels % groups == 0, "{} has {} channels, which do not make {} groups",
          name, x.channels, groups);
  set_scope(scope.empty() ? name : scope);
  std::vector<Value> inputs = {
      x.value, parameter(name + ".weight", {channels, x.channels / groups, kernel, kernel})};
  if (bias) inputs.push_back(parameter(name + ".bias", {channels}));
  Attributes attributes = {{"strides", Ints(2, stride)},
                           {"dilations", Ints(2, dilation)},
                           {"pads", Ints(4, padding < 0 ? (kernel - 1) / 2 * dilation : padding)}};
  if (groups > 1) attributes["group"] = groups;
  return {add("Conv", std::move(inputs), std::move(attributes)), channels};
}

Features Layers::conv_norm(const Features& x, const std::string& conv_name,
                           const std::string& norm_name, const Convolution& convolution,
                           const std::string& activation, float epsilon) {
  const Features normalized = batch_norm(conv(x, conv_name, convolution), norm_name, epsilon);
  return {activate(normalized.value, activation), normalized.channels};
}

Features Layers::embed_patches(const Value& image, const std::string& name, int64_t width,
                               int64_t patch) {
  return conv({image, 3}, name,
              {.channels = width, .kernel = patch, .stride = patch, .padding = 0, .bias = true});
}

Features Layers::join(const std::vector<Features>& maps) {
  std::vector<Value> values;
  int64_t channels = 0;
  for (const Features& map : maps) {
    values.push_back(map.value);
    channels += map.channels;
  }
  return {concat(values, 1), channels};
}

Features Layers::pool(const std::string& type, const Features& x, int64_t kernel, int64_t stride,
                      int64_t padding) {
  Attributes attributes = {
      {"kernel_shape", Ints(2, kernel)}, {"strides", Ints(2, stride)}, {"pads", Ints(4, padding)}};
  if (type == "AveragePool") attributes["count_include_pad"] = int64_t{1};
  return {add(type, {x.value}, std::move(attributes)), x.channels};
}

Features Layers::resize(const Features& x, const Value& size, Attributes filter) {
  const Value shape = concat({extents(x.value, 0, 2), size}, 0);
  return {add("Resize", {x.value, "", "", shape}, std::move(filter)), x.channels};
}

}  // namespace besra::transformers
