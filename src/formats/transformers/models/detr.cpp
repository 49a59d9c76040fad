// DETR; Table Transformer, which is DETR with pre-norm layers; and Conditional DETR, whose decoder
// keeps content and position apart.

#include "core/error.hpp"
#include "formats/transformers/blocks/positions.hpp"
#include "formats/transformers/models/detr_parts.hpp"

namespace besra::transformers {
namespace {

/// Version 4's names of the projections in a layer of Conditional DETR's decoder, and version 5's.
constexpr std::pair<std::string_view, std::string_view> kConditionalNames[] = {
    {"sa_qcontent_proj", "self_attn.q_content_proj"},
    {"sa_qpos_proj", "self_attn.q_pos_proj"},
    {"sa_kcontent_proj", "self_attn.k_content_proj"},
    {"sa_kpos_proj", "self_attn.k_pos_proj"},
    {"sa_v_proj", "self_attn.v_proj"},
    {"ca_qcontent_proj", "encoder_attn.q_content_proj"},
    {"ca_qpos_proj", "encoder_attn.q_pos_proj"},
    {"ca_kcontent_proj", "encoder_attn.k_content_proj"},
    {"ca_kpos_proj", "encoder_attn.k_pos_proj"},
    {"ca_v_proj", "encoder_attn.v_proj"},
    {"ca_qpos_sine_proj", "encoder_attn.q_pos_sine_proj"}};

class Detr {
 public:
  /// Adds everything up to the end of the encoder.
  Detr(const Checkpoint& checkpoint, Model& model, int64_t default_queries, bool pre_norm)
      : config_(checkpoint.config),
        model_(model),
        net_(checkpoint.weights),
        decoder_(detr_layer_design(config_, "decoder", 2048)),
        width_(decoder_.width),
        queries_(config_.size("num_queries", default_queries)) {
    prepare_detr_weights(checkpoint.weights);
    decoder_.pre_norm = pre_norm;
    encode(pre_norm);
    slots_ = net_.unsqueeze(
        net_.parameter("model.query_position_embeddings.weight", {queries_, width_}), {0});
  }

  void add_plain_decoder() {
    const Value keys = net_.sum(memory_, positions_);
    const Value objects = decode([&](const Value& x, const std::string& layer, int64_t) {
      return decoder_layer(net_, x, layer, decoder_, slots_, [&](const Value& queries) {
        return multi_head_attention(net_, layer + ".encoder_attn",
                                    {batched(queries), keys, memory_, padding_bias_}, width_,
                                    decoder_.heads);
      });
    });
    const int64_t columns = model_.head.classes + 1;
    const Value logits = net_.linear(objects, "class_labels_classifier", width_, columns);
    const Value boxes = net_.add("Sigmoid", {box_logits(objects)});
    finish_detector(net_, logits, boxes, queries_, columns, model_);
  }

  void add_conditional_decoder() {
    for (const auto& [old, name] : kConditionalNames) net_.weights().rename(old, name);
    net_.weights().ignore("encoder_attn.q_pos_proj");  // Only the first layer's has a use.
    net_.weights().ignore("decoder.query_scale");      // Only later layers use it.
    const Value points = net_.add(
        "Sigmoid", {net_.mlp(slots_, "model.decoder.ref_point_head.layers", {width_, width_, 2})});
    const Value y_and_x = net_.add("Gather", {points, net_.ints({1, 0})}, {{"axis", int64_t{2}}});
    const Value sines = sine_embedding(net_, y_and_x, width_ / 2);
    const Value objects = decode([&](Value x, const std::string& layer, int64_t index) {
      Value place = sines;
      if (index > 0) {
        place =
            net_.product(place, net_.mlp(x, "model.decoder.query_scale.layers", Ints(3, width_)));
      }
      x = residual(net_, x, layer + ".self_attn_layer_norm", decoder_, [&](const Value& input) {
        return conditional_self_attention(input, layer + ".self_attn");
      });
      x = residual(net_, x, layer + ".encoder_attn_layer_norm", decoder_, [&](const Value& input) {
        return conditional_cross_attention(input, place, layer + ".encoder_attn", index == 0);
      });
      return feed_forward(net_, x, layer, decoder_);
    });
    const Value boxes = refine_boxes(net_, box_logits(objects), points, false);
    const int64_t columns = model_.head.classes;
    const Value logits = net_.linear(objects, "class_labels_classifier", width_, columns);
    finish_detector(net_, logits, boxes, queries_, columns, model_);
  }

 private:
  using DecoderLayer =
      std::function<Value(const Value& x, const std::string& layer, int64_t index)>;

  void encode(bool pre_norm) {
    const Value image = net_.input({"pixel_values", DType::kF32, {-1, 3, -1, -1}});
    const Value pixel_mask = add_pixel_mask(net_, model_);
    const Features features = add_detr_backbone(net_, config_, image, {4}).back();
    // Calibration tables are tied to this scope, and to a layer without attributes.
    net_.set_scope("input_projection");
    const Value map = net_.add(
        "Conv", {features.value,
                 net_.parameter("model.input_projection.weight", {width_, features.channels, 1, 1}),
                 net_.parameter("model.input_projection.bias", {width_})});
    const Value mask = cells_on_picture(net_, map, pixel_mask);
    if (!pixel_mask.empty()) padding_bias_ = mask_bias(net_, mask);
    positions_ = detr_positions(net_, config_, mask, 1);

    LayerDesign design = detr_layer_design(config_, "encoder", 2048);
    design.pre_norm = pre_norm;
    memory_ = net_.to_tokens({map, width_});
    for (int64_t i = 0; i < config_.integer("encoder_layers", 6, 0, 1024); ++i) {
      const std::string layer = fmt::format("model.encoder.layers.{}", i);
      memory_ = encoder_layer(net_, memory_, layer, design, positions_, padding_bias_);
    }
    if (pre_norm) memory_ = net_.layer_norm(memory_, "model.encoder.layernorm", width_);
  }

  Value decode(const DecoderLayer& add_layer) {
    const auto normalized = [&](const Value& x) {
      return net_.layer_norm(x, "model.decoder.layernorm", width_);
    };
    Value x = net_.weight(Tensor(DType::kF32, {1, queries_, width_}));
    for (int64_t i = 0; i < config_.size("decoder_layers", 6); ++i) {
      x = add_layer(x, fmt::format("model.decoder.layers.{}", i), i);
      // Transformers passes on what it normalises for this loss, in inference too.
      if (config_.flag("auxiliary_loss", false)) x = normalized(x);
    }
    return normalized(x);
  }

  /// Until it meets the memory, the decoder is the same for every image.
  Value batched(const Value& x) { return net_.for_each_image(x, 3, memory_); }

  Value project(const Value& x, const std::string& name) {
    return net_.linear(x, name, width_, width_);
  }

  Value conditional_self_attention(const Value& x, const std::string& name) {
    const auto placed = [&](const std::string& part) {
      const Value content = project(x, name + part + "_content_proj");
      return net_.sum(content, project(slots_, name + part + "_pos_proj"));
    };
    const Value q = placed(".q");
    const Value k = placed(".k");
    const Value v = project(x, name + ".v_proj");
    const int64_t depth = head_width(width_, decoder_.heads);
    return project(dot_product_attention(net_, q, k, v, decoder_.heads, depth), name + ".out_proj");
  }

  /// Each head's query and key hold content and position side by side.
  Value conditional_cross_attention(const Value& x, const Value& place, const std::string& name,
                                    bool is_first) {
    const int64_t depth = head_width(width_, decoder_.heads);
    const auto side_by_side = [&](const Value& content, const Value& position) {
      const auto by_head = [&](const Value& part) {
        return net_.reshape(batched(part), {0, 0, decoder_.heads, depth});
      };
      return net_.reshape(net_.concat({by_head(content), by_head(position)}, 3), {0, 0, -1});
    };
    Value q = project(x, name + ".q_content_proj");
    Value k = project(memory_, name + ".k_content_proj");
    const Value key_place = project(positions_, name + ".k_pos_proj");
    if (is_first) {
      q = net_.sum(q, project(slots_, name + ".q_pos_proj"));
      k = net_.sum(k, key_place);
    }
    q = side_by_side(q, project(place, name + ".q_pos_sine_proj"));
    k = side_by_side(k, key_place);
    const Value v = project(memory_, name + ".v_proj");
    return project(dot_product_attention(net_, q, k, v, decoder_.heads, 2 * depth, padding_bias_),
                   name + ".out_proj");
  }

  Value box_logits(const Value& objects) {
    return net_.mlp(objects, "bbox_predictor.layers", {width_, width_, width_, 4});
  }

  const Config& config_;
  Model& model_;
  Layers net_;
  LayerDesign decoder_;
  int64_t width_;
  int64_t queries_;
  Value memory_;        ///< The encoder's output.
  Value positions_;     ///< Of the memory's cells.
  Value padding_bias_;  ///< Keeps attention off the cells of padding. Empty without a mask.
  Value slots_;         ///< The queries' position embeddings.
};

}  // namespace

void build_detr(const Checkpoint& checkpoint, Model& model) {
  Detr(checkpoint, model, 100, false).add_plain_decoder();
}

void build_table_transformer(const Checkpoint& checkpoint, Model& model) {
  Detr(checkpoint, model, 100, true).add_plain_decoder();
}

void build_conditional_detr(const Checkpoint& checkpoint, Model& model) {
  Detr(checkpoint, model, 300, false).add_conditional_decoder();
}

}  // namespace besra::transformers
