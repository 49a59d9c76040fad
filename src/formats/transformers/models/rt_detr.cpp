// RT-DETR, RT-DETRv2, D-FINE and DEIMv2.

#include "core/error.hpp"
#include "formats/transformers/backbones/backbones.hpp"
#include "formats/transformers/blocks/real_time.hpp"
#include "formats/transformers/models/detr_parts.hpp"

namespace besra::transformers {
namespace {

using enum RealTimeKind;

/// Gives the modules that the four share one name, whichever of them and whichever version saved
/// the checkpoint.
void unify_real_time_names(Weights& weights) {
  constexpr std::pair<const char*, const char*> kNames[] = {
      {"^class_embed", "model.decoder.class_embed"},
      {"^bbox_embed", "model.decoder.bbox_embed"},
      {"^model.encoder.encoder", "model.encoder.aifi"},
      {"self_attn.o_proj", "self_attn.out_proj"},
      {"layers.#.fc1", "layers.#.mlp.layers.0"},
      {"layers.#.fc2", "layers.#.mlp.layers.1"},
      {"layers.#.mlp.fc1", "layers.#.mlp.layers.0"},
      {"layers.#.mlp.fc2", "layers.#.mlp.layers.1"},
      {"decoder_input_proj.#.0", "decoder_input_proj.#.conv"},
      {"decoder_input_proj.#.1", "decoder_input_proj.#.norm"}};
  for (const auto& [pattern, replacement] : kNames) weights.rename(pattern, replacement);
  // Only training reads these, but for the last layer's heads.
  for (const char* unused :
       {"denoising_class_embed", "decoder.class_embed", "decoder.lqe_layers"}) {
    weights.ignore(unused);
  }
}

/// DEIMv2's pyramid on a ViT: three of its layers, each resized to a map of a small convolutional
/// network, which brings the fine detail.
std::vector<Features> adapt_vit(Layers& net, const Config& config, const Value& image) {
  std::vector<Features> maps =
      add_backbone(net, config.section("backbone_config"), "model.conv_encoder.backbone", image);
  require(maps.size() == 3, "the backbone must give 3 maps, not {}", maps.size());
  const std::string adapter = "model.conv_encoder.spatial_tuning_adapter";
  const int64_t planes = config.size("spatial_tuning_adapter_inplanes", 16);
  Features detail =
      conv_unit(net, config, {image, 3}, adapter + ".stem_conv", {planes, 3, 2}, "gelu");
  detail = net.pool("MaxPool", detail, 3, 2, 1);
  for (std::size_t i = 0; i < maps.size(); ++i) {
    if (i > 0) detail.value = net.activate(detail.value, "gelu");
    detail = conv_unit(net, config, detail, fmt::format("{}.conv{}", adapter, i + 2),
                       {i == 0 ? 2 * planes : 4 * planes, 3, 2});
    const Features resized = net.resize(maps[i], net.extents(detail.value, 2, 2));
    maps[i] = conv_unit(net, config, net.join({resized, detail}),
                        fmt::format("model.conv_encoder.fusion_proj.{}", i),
                        {config.size("encoder_hidden_dim", 256)});
  }
  return maps;
}

std::vector<Features> encode_image(Layers& net, const Config& config, RealTimeKind kind,
                                   const Value& image) {
  if (!config.has("backbone_config")) refuse("a backbone without a backbone_config");
  const Config backbone = config.section("backbone_config");
  const bool is_deim = kind == kDeimV2;
  const bool is_lite = is_deim && config.text("encoder_type", "hybrid") == "lite";
  const bool is_vit = is_deim && backbone.text("model_type", "") == "dinov3_vit";
  std::vector<Features> maps =
      is_vit ? adapt_vit(net, config, image)
             : add_backbone(net, backbone,
                            is_deim ? "model.conv_encoder.model" : "model.backbone.model", image);
  const std::size_t levels = config.sizes("encoder_in_channels", {512, 1024, 2048}).size();
  require(maps.size() == levels,
          "the backbone gives {} maps, but encoder_in_channels has {} values", maps.size(), levels);
  if (is_lite) {
    if (levels != 1) refuse("a lite encoder on several maps");
    return add_lite_encoder(net, config, maps[0]);
  }
  if (is_deim) config.expect_text("encoder_fuse_op", "sum");
  const Convolution projection{config.size("encoder_hidden_dim", 256)};
  for (std::size_t i = 0; i < levels && !is_vit; ++i) {
    const std::string name =
        fmt::format("model.{}encoder_input_proj.{}", is_deim ? "conv_encoder." : "", i);
    maps[i] = is_deim ? conv_unit(net, config, maps[i], name, projection)
                      : net.conv_norm(maps[i], name + ".0", name + ".1", projection);
  }
  return add_hybrid_encoder(net, config, kind, std::move(maps));
}

/// The encoder's maps at the decoder's width. Each further level is made from the last map.
std::vector<Features> decoder_levels(Layers& net, const Config& config, RealTimeKind kind,
                                     const std::vector<Features>& maps) {
  const int64_t width = config.size("d_model", 256);
  const int64_t count = config.integer("num_feature_levels", 3, std::ssize(maps), 256);
  if (kind == kRtDetrV2) {
    const int64_t sampled = config.size("decoder_n_levels", 3);
    require(sampled == count, "decoder_n_levels is {}, but there are {} levels", sampled, count);
  }
  std::vector<Features> levels;
  for (int64_t i = 0; i < count; ++i) {
    const bool is_extra = i >= std::ssize(maps);
    const Features& map = is_extra ? maps.back() : maps[i];
    levels.push_back(kind >= kDFine && map.channels == width
                         ? map
                         : conv_unit(net, config, map,
                                     fmt::format("model.decoder_input_proj.{}", i),
                                     is_extra ? Convolution{width, 3, 2} : Convolution{width}));
  }
  return levels;
}

void build_real_time(const Checkpoint& checkpoint, RealTimeKind kind, Model& model) {
  const Config& config = checkpoint.config;
  unify_real_time_names(checkpoint.weights);
  Layers net(checkpoint.weights);
  const Value image = net.input({"pixel_values", DType::kF32, {-1, 3, -1, -1}});
  const std::vector<Features> levels =
      decoder_levels(net, config, kind, encode_image(net, config, kind, image));
  const int64_t classes = model.head.classes;
  const auto [logits, boxes] = add_refining_decoder(net, config, kind, levels, classes);
  finish_detector(net, logits, boxes, config.size("num_queries", 300), classes, model);
}

}  // namespace

void build_rt_detr(const Checkpoint& checkpoint, Model& model) {
  build_real_time(checkpoint, kRtDetr, model);
}

void build_rt_detr_v2(const Checkpoint& checkpoint, Model& model) {
  build_real_time(checkpoint, kRtDetrV2, model);
}

void build_d_fine(const Checkpoint& checkpoint, Model& model) {
  build_real_time(checkpoint, kDFine, model);
}

void build_deimv2(const Checkpoint& checkpoint, Model& model) {
  build_real_time(checkpoint, kDeimV2, model);
}

}  // namespace besra::transformers
