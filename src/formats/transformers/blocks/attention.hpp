#pragma once

#include <functional>

#include "formats/transformers/blocks/layers.hpp"

// Attention, and the transformer layers made of it. Tokens are [N, T, width].
namespace besra::transformers {

/// The width of one head. Throws unless the heads divide the width.
int64_t head_width(int64_t width, int64_t heads);

/// softmax(q k' / sqrt(depth) + bias) v for each head, where `depth` is a head's width in `q` and
/// `k`. Heads lie side by side in all three. `bias`, if any, broadcasts to [N, heads, Tq, Tk].
Value dot_product_attention(Layers& net, const Value& q, const Value& k, const Value& v,
                            int64_t heads, int64_t depth, const Value& bias = {});

/// [N, 1, 1, T]: the bias that keeps attention off the keys where `mask`, [N, T, ...] in f32, is 0.
Value mask_bias(Layers& net, const Value& mask);

/// The four linear layers of an attention module, by their names within it.
struct Projections {
  std::string query = "q_proj";
  std::string key = "k_proj";
  std::string value = "v_proj";
  std::string output = "out_proj";
  bool qkv_bias = true;
  bool key_bias = true;  ///< False if the keys lack the bias that the other two have.
};

struct AttentionInputs {
  Value queries, keys, values;  ///< Before their projections.
  Value bias{};
};

Value multi_head_attention(Layers& net, const std::string& name, const AttentionInputs& inputs,
                           int64_t width, int64_t heads, const Projections& projections = {});

/// The sizes of a transformer layer, and the names of its modules within it.
struct LayerDesign {
  int64_t width = 0;
  int64_t heads = 0;
  int64_t hidden = 0;  ///< The width within the feed-forward part.
  std::string activation = "relu";
  float epsilon = 1e-5F;
  bool pre_norm = false;  ///< Each part normalises its input, and not the sum that it gives.

  std::string attention = "self_attn";
  Projections projections{};
  std::string attention_norm = "self_attn_layer_norm";
  std::string fc1 = "fc1";
  std::string fc2 = "fc2";
  std::string mlp_norm = "final_layer_norm";
  /// Whole names of the layer scales on the two updates, such as "layer_scale1.lambda1", if any.
  std::string attention_scale{};
  std::string mlp_scale{};
};

/// `design` as a pre-norm layer with the names of ViT in version 4.
LayerDesign as_vit_layer(LayerDesign design);

using Update = std::function<Value(const Value&)>;

/// x + update(x), with the layer norm `norm` before or after it.
Value residual(Layers& net, const Value& x, const std::string& norm, const LayerDesign& design,
               const Update& update);
/// The first part of `layer`. `positions`, if any, are added to the queries and the keys.
Value self_attention(Layers& net, const Value& x, const std::string& layer,
                     const LayerDesign& design, const Value& positions = {},
                     const Value& bias = {});
/// The last part of `layer`.
Value feed_forward(Layers& net, const Value& x, const std::string& layer,
                   const LayerDesign& design);

/// A layer of DETR's encoder, a ViT or CLIP: self_attention() and feed_forward().
Value encoder_layer(Layers& net, const Value& x, const std::string& layer,
                    const LayerDesign& design, const Value& positions = {}, const Value& bias = {});
/// A layer of DETR's decoder. `cross_attention` gets the queries with their `positions` added.
Value decoder_layer(Layers& net, const Value& x, const std::string& layer,
                    const LayerDesign& design, const Value& positions,
                    const Update& cross_attention);

}  // namespace besra::transformers
