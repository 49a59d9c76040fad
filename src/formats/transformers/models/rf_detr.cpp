// LW-DETR, and RF-DETR, which is that on DINOv2 and may give masks too.

#include "core/error.hpp"
#include "formats/transformers/backbones/backbones.hpp"
#include "formats/transformers/blocks/deformable.hpp"
#include "formats/transformers/blocks/positions.hpp"
#include "formats/transformers/blocks/query_selection.hpp"
#include "formats/transformers/models/detr_parts.hpp"

namespace besra::transformers {
namespace {

/// RF-DETR is saved under the names of Roboflow's own code, or under those of its modules in
/// Transformers. This gives the modules' names, without their leading "model".
void unify_light_names(Weights& weights) {
  constexpr std::pair<const char*, const char*> kNames[] = {
      {"^model", ""},
      {"^model", ""},
      {"^transformer", ""},
      {"^backbone.0.encoder.encoder", "backbone.backbone"},
      {"^backbone.0.projector.stages.0.0", "backbone.projector.projector_layer"},
      {"^backbone.0.projector.stages.0.1", "backbone.projector.layer_norm"},
      {"projector_layer.m", "projector_layer.bottlenecks"},
      {"cv1", "conv1"},
      {"cv2", "conv2"},
      {"bn", "norm"},
      {"^refpoint_embed", "reference_point_embed"},
      {"^decoder.norm", "decoder.layernorm"},
      {"^decoder.layers.#.norm1", "decoder.layers.#.self_attn_layer_norm"},
      {"^decoder.layers.#.norm2", "decoder.layers.#.encoder_attn_layer_norm"},
      {"^decoder.layers.#.norm3", "decoder.layers.#.layer_norm"},
      {"^decoder.layers.#.linear1", "decoder.layers.#.mlp.fc1"},
      {"^decoder.layers.#.linear2", "decoder.layers.#.mlp.fc2"},
      {"cross_attn_layer_norm", "encoder_attn_layer_norm"},
      {"self_attn.o_proj", "self_attn.out_proj"},
      {"^segmentation_head.bias", "segmentation_bias"},
      {"^segmentation_head", ""},
      {"^blocks.#.norm", "blocks.#.layernorm"},
      {"^blocks.#.dwconv", "blocks.#.depthwise_conv"},
      {"^blocks.#.pwconv1", "blocks.#.pointwise_conv"},
      {"^query_features_block.norm_in", "query_features_block.norm"},
      {"^query_features_block.mlp.fc1", "query_features_block.layers.0"},
      {"^query_features_block.mlp.fc2", "query_features_block.layers.2"}};
  for (const auto& [pattern, replacement] : kNames) weights.rename(pattern, replacement);
  weights.split("in_proj_weight", {"q_proj.weight", "k_proj.weight", "v_proj.weight"});
  weights.split("in_proj_bias", {"q_proj.bias", "k_proj.bias", "v_proj.bias"});
  // Training has several groups of queries, each with a first stage. Detection uses the first.
  for (const char* grouped :
       {"^enc_output", "^enc_output_norm", "^enc_out_class_embed", "^enc_out_bbox_embed"}) {
    weights.ignore(grouped);
  }
}

class LightDetr {
 public:
  LightDetr(const Checkpoint& checkpoint, Model& model, bool is_roboflow)
      : config_(checkpoint.config),
        model_(model),
        net_(checkpoint.weights),
        is_roboflow_(is_roboflow),
        width_(config_.size("d_model", 256)),
        layers_(config_.size("decoder_layers", 3)),
        queries_(config_.size("num_queries", 300)) {
    unify_light_names(checkpoint.weights);
  }

  void build() {
    const Value image = net_.input({"pixel_values", DType::kF32, {-1, 3, -1, -1}});
    const Value pixel_mask = add_pixel_mask(net_, model_);
    require(config_.has("backbone_config"), "has no backbone_config");
    Backbone* const backbone = is_roboflow_ ? add_rf_detr_dinov2 : add_lw_detr_vit;
    const std::vector<Features> levels =
        project(backbone(net_, config_.section("backbone_config"), "backbone.backbone", image));
    const Value memory = all_cells(net_, levels);
    const Value references = propose(levels, memory, pixel_mask);
    const Value objects = decode(levels, memory, pixel_mask, references);

    const int64_t classes = model_.head.classes;
    net_.output(net_.linear(objects, "class_embed", width_, classes),
                {"logits", DType::kF32, {-1, queries_, classes}});
    const Value deltas = net_.mlp(objects, "bbox_embed.layers", {width_, width_, width_, 4});
    net_.output(moved(references, deltas), {"pred_boxes", DType::kF32, {-1, queries_, 4}});
    if (is_roboflow_ && net_.weights().has("segmentation_bias")) {
      net_.output(masks(objects, levels[0], image),
                  {"pred_masks", DType::kF32, {-1, queries_, -1, -1}});
    }
    model_.network = std::move(net_).finish();
  }

 private:
  Features unit(const Features& x, const std::string& name, const Convolution& convolution,
                const std::string& activation) {
    if (!is_roboflow_) {
      return net_.conv_norm(x, name + ".conv", name + ".norm", convolution, activation,
                            config_.number("batch_norm_eps", 1e-5F));
    }
    const Features y = net_.channel_norm(net_.conv(x, name + ".conv", convolution), name + ".norm",
                                         config_.number("layer_norm_eps", 1e-5F));
    return {net_.activate(y.value, activation), y.channels};
  }

  /// One level from the backbone's maps: YOLOv8's C2f block, and a layer norm.
  Features fuse(const std::vector<Features>& maps, const std::string& projector) {
    const std::string name = projector + ".projector_layer";
    const std::string activation = config_.text("activation_function", "silu");
    const int64_t hidden = config_.multiple("hidden_expansion", 0.5, width_);
    std::vector<Features> all = {unit(net_.join(maps), name + ".conv1", {2 * hidden}, activation)};
    Features x{net_.slice(all[0].value, 1, hidden, 2 * hidden), hidden};
    for (int64_t i = 0; i < config_.integer("c2f_num_blocks", 3, 0, 1 << 16); ++i) {
      for (const int part : {1, 2}) {
        x = unit(x, fmt::format("{}.bottlenecks.{}.conv{}", name, i, part), {hidden, 3},
                 activation);
      }
      all.push_back(x);
    }
    return net_.channel_norm(unit(net_.join(all), name + ".conv2", {width_}, activation),
                             projector + ".layer_norm", 1e-6F);
  }

  Features rescale(Features x, const std::string& name, double scale) {
    if (scale == 1) return x;
    if (scale == 0.5) return unit(x, name + ".0", {x.channels, 3, 2}, "relu");
    require(scale == 2, "projector_scale_factors holds {}, which is not 0.5, 1 or 2", scale);
    const bool is_wide = x.channels > 512;
    if (is_wide) x = unit(x, name + ".0", {x.channels / 2}, "relu");
    const std::string layer = name + (is_wide ? ".1" : ".0");
    const int64_t channels = x.channels / 2;
    net_.set_scope(layer);
    const Value filters = net_.parameter(layer + ".weight", {x.channels, channels, 2, 2});
    return {
        net_.add("ConvTranspose", {x.value, filters, net_.parameter(layer + ".bias", {channels})},
                 {{"strides", Ints{2, 2}}}),
        channels};
  }

  std::vector<Features> project(const std::vector<Features>& maps) {
    if (is_roboflow_) {
      config_.expect_integer("num_feature_levels", 1);
      return {fuse(maps, "backbone.projector")};
    }
    std::vector<Features> levels;
    for (const Json& scale : config_["projector_scale_factors"].items()) {
      const std::string name = fmt::format("backbone.projector.scale_layers.{}", levels.size());
      std::vector<Features> scaled;
      scaled.reserve(maps.size());
      for (const Features& map : maps) {
        scaled.push_back(rescale(
            map, fmt::format("{}.sampling_layers.{}.layers", name, scaled.size()), scale.number()));
      }
      levels.push_back(fuse(scaled, name));
    }
    require(!levels.empty(), "projector_scale_factors is empty");
    return levels;
  }

  /// `deltas` move a box's centre in units of its size, and scale that by their exponential.
  Value moved(const Value& boxes, const Value& deltas) {
    const Value sizes = net_.slice(boxes, 2, 2, 4);
    const Value step = net_.product(net_.slice(deltas, 2, 0, 2), sizes);
    const Value centres = net_.sum(step, net_.slice(boxes, 2, 0, 2));
    const Value growth = net_.add("Exp", {net_.slice(deltas, 2, 2, 4)});
    return net_.concat({centres, net_.product(growth, sizes)}, 2);
  }

  /// [1, queries, columns]: the first group's rows of an embedding.
  Value first_group(const std::string& name, int64_t columns) {
    net_.set_scope(name);
    const Value all =
        net_.parameter(name + ".weight", {queries_ * config_.size("group_detr", 13), columns});
    return net_.unsqueeze(net_.slice(all, 0, 0, queries_), {0});
  }

  /// The box of each query, which all layers look at.
  Value propose(const std::vector<Features>& levels, const Value& memory, const Value& pixel_mask) {
    const Anchors anchors = add_anchors(net_, levels, pixel_mask);
    // An anchor that is not valid has no size, so its cell's features do not count.
    const Value boxes = net_.product(anchors.boxes, net_.to_float(anchors.valid));
    const SelectedQueries selected = select_cells(net_, memory, boxes,
                                                  {.width = width_,
                                                   .classes = model_.head.classes,
                                                   .queries = queries_,
                                                   .projection = "enc_output.0",
                                                   .norm = "enc_output_norm.0",
                                                   .class_head = "enc_out_class_embed.0",
                                                   .box_head = "enc_out_bbox_embed.0",
                                                   .eligible = anchors.valid});
    const Value proposals = moved(selected.anchors, selected.deltas);
    return moved(proposals, first_group("reference_point_embed", 4));
  }

  Value decode(const std::vector<Features>& levels, const Value& memory, const Value& pixel_mask,
               const Value& boxes) {
    config_.expect_flag("attention_bias", true);
    const LayerDesign design{.width = width_,
                             .heads = config_.size("decoder_self_attention_heads", 8),
                             .hidden = config_.size("decoder_ffn_dim", 2048),
                             .activation = config_.text("decoder_activation_function", "relu"),
                             .fc1 = "mlp.fc1",
                             .fc2 = "mlp.fc2",
                             .mlp_norm = "layer_norm"};
    DeformableDesign sampling{.width = width_,
                              .heads = config_.size("decoder_cross_attention_heads", 16)};
    for (const Features& level : levels) {
      sampling.levels.push_back(
          {net_.extents(level.value, 2, 2), config_.size("decoder_n_points", 4)});
    }
    const Padding padding(net_, levels, pixel_mask);
    const References references = padding.references(boxes, true, sampling);
    // The embedding is of y, x, width and height on the first level.
    const Value first = net_.reshape(net_.slice(references.value, 3, 0, 1), {0, 0, 4});
    const Value places =
        net_.add("Gather", {first, net_.ints({1, 0, 2, 3})}, {{"axis", int64_t{2}}});
    const Value positions = net_.mlp(sine_embedding(net_, places, width_ / 2),
                                     "decoder.ref_point_head.layers", {2 * width_, width_, width_});
    Value x = net_.for_each_image(first_group("query_feat", width_), 3, memory);
    for (int64_t i = 0; i < layers_; ++i) {
      const std::string layer = fmt::format("decoder.layers.{}", i);
      const std::string attention = layer + ".cross_attn";
      x = decoder_layer(net_, x, layer, design, positions, [&](const Value& placed) {
        return deformable_attention(net_, attention, placed, memory, references, sampling,
                                    padding.mask());
      });
    }
    return net_.layer_norm(x, "decoder.layernorm", width_);
  }

  /// [N, queries, H, W]: logits, as the product of each query with a refined copy of `map`.
  Value masks(const Value& objects, const Features& map, const Value& image) {
    const std::string activation = config_.text("segmentation_head_activation_function", "gelu");
    net_.set_scope("segmentation_head");
    const Value size = net_.add(
        "Div", {net_.extents(image, 2, 2), net_.ints({config_.size("mask_downsample_ratio", 4)})});
    Features x = net_.resize(map, size);
    for (int64_t i = 0; i < layers_; ++i) {
      const std::string block = fmt::format("blocks.{}", i);
      const Features mixed =
          net_.conv(x, block + ".depthwise_conv",
                    {.channels = width_, .kernel = 3, .groups = width_, .bias = true});
      Value y = net_.layer_norm(net_.permute(mixed.value, {0, 2, 3, 1}), block + ".layernorm",
                                width_, 1e-6F);
      const std::string pointwise = block + ".pointwise_conv";
      y = net_.activate(net_.linear(y, pointwise, width_, width_), activation);
      x.value = net_.sum(net_.permute(y, {0, 3, 1, 2}), x.value);
    }

    const std::string block = "query_features_block";
    const int64_t hidden = config_.size("intermediate_size", 1024);
    Value q = net_.layer_norm(objects, block + ".norm", width_);
    q = net_.activate(net_.linear(q, block + ".layers.0", width_, hidden), activation);
    q = net_.sum(net_.linear(q, block + ".layers.2", hidden, width_), objects);
    q = net_.linear(q, "query_features_proj", width_, width_);

    // The map's last projection is applied to the queries, which are far fewer than its cells.
    const std::string projection = "spatial_features_proj";
    net_.set_scope(projection);
    const auto by = [&](const char* part, const Shape& stored, int64_t columns) {
      const Tensor matrix = net_.weights().get(projection + part, stored);
      return net_.add("MatMul", {q, net_.weight(matrix.reshaped({width_, columns}))});
    };
    const Value weights = by(".weight", {width_, width_, 1, 1}, width_);
    const Value terms = by(".bias", {width_}, 1);
    const Value bias = net_.sum(terms, net_.parameter("segmentation_bias", {1}));
    const Value sums = net_.add("MatMul", {weights, net_.reshape(x.value, {0, width_, -1})});
    return net_.reshape_to(net_.sum(sums, bias), {net_.ints({0, 0}), size});
  }

  const Config& config_;
  Model& model_;
  Layers net_;
  bool is_roboflow_;
  int64_t width_;
  int64_t layers_;  ///< Of the decoder.
  int64_t queries_;
};

}  // namespace

void build_lw_detr(const Checkpoint& checkpoint, Model& model) {
  LightDetr(checkpoint, model, false).build();
}

void build_rf_detr(const Checkpoint& checkpoint, Model& model) {
  LightDetr(checkpoint, model, true).build();
}

}  // namespace besra::transformers
