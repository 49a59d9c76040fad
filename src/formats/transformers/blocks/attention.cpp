#include "formats/transformers/blocks/attention.hpp"

#include <cmath>

#include "core/error.hpp"

namespace besra::transformers {
namespace {

Value with_layer_scale(Layers& net, const Value& x, const std::string& layer,
                       const std::string& scale, int64_t width) {
  return scale.empty() ? x : net.product(x, net.parameter(layer + "." + scale, {width}));
}

}  // namespace

int64_t head_width(int64_t width, int64_t heads) {
  require(heads > 0 && width % heads == 0, "a width of {} is not a multiple of {} heads", width,
          heads);
  return width / heads;
}

Value dot_product_attention(Layers& net, const Value& q, const Value& k, const Value& v,
                            int64_t heads, int64_t depth, const Value& bias) {
  const auto by_head = [&](const Value& x, const Ints& order) {
    return net.permute(net.reshape(x, {0, 0, heads, -1}), order);
  };
  const Value scaled = net.scaled(q, 1 / std::sqrt(static_cast<float>(depth)));
  Value scores = net.add("MatMul", {by_head(scaled, {0, 2, 1, 3}), by_head(k, {0, 2, 3, 1})});
  if (!bias.empty()) scores = net.sum(scores, bias);
  const Value mixed = net.add("MatMul", {net.add("Softmax", {scores}), by_head(v, {0, 2, 1, 3})});
  return net.reshape(net.permute(mixed, {0, 2, 1, 3}), {0, 0, -1});
}

Value mask_bias(Layers& net, const Value& mask) {
  // Low enough to count for nothing in a softmax, and within the range of FP16.
  return net.scaled(net.shifted(net.reshape(mask, {0, 1, 1, -1}), -1), 1e4F);
}

Value multi_head_attention(Layers& net, const std::string& name, const AttentionInputs& inputs,
                           int64_t width, int64_t heads, const Projections& projections) {
  const int64_t depth = head_width(width, heads);
  const auto project = [&](const Value& x, const std::string& part) {
    const bool bias = projections.qkv_bias && (projections.key_bias || part != projections.key);
    return net.linear(x, name + "." + part, width, width, bias);
  };
  const Value q = project(inputs.queries, projections.query);
  const Value k = project(inputs.keys, projections.key);
  const Value v = project(inputs.values, projections.value);
  net.set_scope(name);
  const Value mixed = dot_product_attention(net, q, k, v, heads, depth, inputs.bias);
  return net.linear(mixed, name + "." + projections.output, width, width);
}

LayerDesign as_vit_layer(LayerDesign design) {
  design.pre_norm = true;
  design.attention = "attention";
  design.projections = {"attention.query", "attention.key", "attention.value", "output.dense",
                        design.projections.qkv_bias};
  design.attention_norm = "layernorm_before";
  design.fc1 = "intermediate.dense";
  design.fc2 = "output.dense";
  design.mlp_norm = "layernorm_after";
  return design;
}

Value residual(Layers& net, const Value& x, const std::string& norm, const LayerDesign& design,
               const Update& update) {
  const auto normalized = [&](const Value& value) {
    return net.layer_norm(value, norm, design.width, design.epsilon);
  };
  return design.pre_norm ? net.sum(update(normalized(x)), x) : normalized(net.sum(update(x), x));
}

Value self_attention(Layers& net, const Value& x, const std::string& layer,
                     const LayerDesign& design, const Value& positions, const Value& bias) {
  return residual(net, x, layer + "." + design.attention_norm, design, [&](const Value& input) {
    const Value placed = positions.empty() ? input : net.sum(input, positions);
    const Value update =
        multi_head_attention(net, layer + "." + design.attention, {placed, placed, input, bias},
                             design.width, design.heads, design.projections);
    return with_layer_scale(net, update, layer, design.attention_scale, design.width);
  });
}

Value feed_forward(Layers& net, const Value& x, const std::string& layer,
                   const LayerDesign& design) {
  return residual(net, x, layer + "." + design.mlp_norm, design, [&](const Value& input) {
    const Value inner = net.linear(input, layer + "." + design.fc1, design.width, design.hidden);
    const Value update = net.linear(net.activate(inner, design.activation),
                                    layer + "." + design.fc2, design.hidden, design.width);
    return with_layer_scale(net, update, layer, design.mlp_scale, design.width);
  });
}

Value encoder_layer(Layers& net, const Value& x, const std::string& layer,
                    const LayerDesign& design, const Value& positions, const Value& bias) {
  return feed_forward(net, self_attention(net, x, layer, design, positions, bias), layer, design);
}

Value decoder_layer(Layers& net, const Value& x, const std::string& layer,
                    const LayerDesign& design, const Value& positions,
                    const Update& cross_attention) {
  const Value attended = self_attention(net, x, layer, design, positions);
  const Value crossed =
      residual(net, attended, layer + ".encoder_attn_layer_norm", design,
               [&](const Value& input) { return cross_attention(net.sum(input, positions)); });
  return feed_forward(net, crossed, layer, design);
}

}  // namespace besra::transformers
