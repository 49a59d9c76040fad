// DINOv3's ViT, whose patches are placed by rotary positions.

#include <cmath>
#include <numbers>

#include "core/error.hpp"
#include "formats/transformers/backbones/backbones.hpp"
#include "formats/transformers/blocks/attention.hpp"
#include "formats/transformers/blocks/positions.hpp"

namespace besra::transformers {
namespace {

class Dinov3 {
 public:
  Dinov3(Layers& net, const Config& config, std::string name)
      : net_(net),
        config_(config),
        name_(std::move(name)),
        design_{.width = config.size("hidden_size", 384),
                .heads = config.size("num_attention_heads", 6),
                .hidden = config.size("intermediate_size", 1536),
                .activation = config.text("hidden_act", "gelu"),
                .epsilon = config.number("layer_norm_eps", 1e-5F),
                .pre_norm = true},
        depth_(head_width(design_.width, design_.heads)),
        registers_(config.integer("num_register_tokens", 0, 0, 1024)) {}

  /// The class token, the registers and then the patches.
  Value embed(const Value& image) {
    const int64_t width = design_.width;
    const Features patches =
        net_.embed_patches(image, name_ + ".embeddings.patch_embeddings", width, square_patch());
    grid_ = net_.extents(patches.value, 2, 2);
    std::vector<Value> first = {net_.parameter(name_ + ".embeddings.cls_token", {1, 1, width})};
    const Tensor registers =
        net_.weights().get(name_ + ".embeddings.register_tokens", {1, registers_, width});
    if (registers_ > 0) first.push_back(net_.weight(registers));
    const Value tokens = net_.concat(
        {net_.for_each_image(net_.concat(first, 1), 3, image), net_.to_tokens(patches)}, 1);
    add_rotation_tables(patches);
    return tokens;
  }

  Value layer(Value x, const std::string& name) {
    const auto scaled = [&](const Value& update, const char* scale) {
      return net_.product(update, net_.parameter(name + scale, {design_.width}));
    };
    x = residual(net_, x, name + ".norm1", design_, [&](const Value& input) {
      return scaled(attend(input, name + ".attention"), ".layer_scale1.lambda1");
    });
    return residual(net_, x, name + ".norm2", design_, [&](const Value& input) {
      return scaled(mlp(input, name + ".mlp"), ".layer_scale2.lambda1");
    });
  }

  Features to_map(const Value& tokens, bool normalized) {
    Value x = net_.slice(tokens, 1, 1 + registers_, kToEnd);
    if (normalized) x = net_.layer_norm(x, name_ + ".norm", design_.width, design_.epsilon);
    return {net_.to_map(x, grid_), design_.width};
  }

 private:
  int64_t square_patch() const {
    const Ints sides = config_.pair("patch_size", {16, 16});
    if (sides[0] != sides[1]) refuse("a patch_size that is not square");
    return sides[0];
  }

  /// Both are [1, tokens, 1, depth]. A head's first quarter turns by the patch's row and its second
  /// by the column, each against its counterpart in the other half. Other tokens do not turn.
  void add_rotation_tables(const Features& patches) {
    require(depth_ % 4 == 0, "rotary positions need a multiple of 4 channels in a head, not {}",
            depth_);
    const Value places = cell_places(net_, cells_on_picture(net_, patches.value, {}), 0.5F);
    net_.set_scope(name_ + ".rotary_emb");
    const double theta = config_.number("rope_theta", 100);
    std::vector<float> frequencies(depth_ / 4);
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
      const double exponent = static_cast<double>(i) / static_cast<double>(frequencies.size());
      frequencies[i] = static_cast<float>(2 * std::numbers::pi / std::pow(theta, exponent));
    }
    const Value centred = net_.unsqueeze(net_.shifted(net_.scaled(places, 2), -1), {3});
    Value angles = net_.product(centred, net_.floats(frequencies, {depth_ / 4}));
    angles = net_.add("Pad", {net_.reshape(angles, {1, -1, 1, depth_ / 2}),
                              net_.ints({0, 1 + registers_, 0, 0, 0, 0, 0, 0})});
    const Value cosines = net_.add("Cos", {angles});
    const Value sines = net_.add("Sin", {angles});
    cosines_ = net_.concat({cosines, cosines}, 3);
    sines_ = net_.concat({net_.add("Neg", {sines}), sines}, 3);
  }

  Value rotated(const Value& tokens) {
    const Value x = net_.reshape(tokens, {0, 0, design_.heads, depth_});
    const Value swapped =
        net_.concat({net_.slice(x, 3, depth_ / 2, depth_), net_.slice(x, 3, 0, depth_ / 2)}, 3);
    const Value along = net_.product(x, cosines_);
    return net_.reshape(net_.sum(along, net_.product(swapped, sines_)), {0, 0, -1});
  }

  Value attend(const Value& x, const std::string& name) {
    const auto project = [&](const Value& input, const char* part, const char* bias, bool absent) {
      return net_.linear(input, name + part, design_.width, design_.width,
                         config_.flag(bias, absent));
    };
    const Value q = rotated(project(x, ".q_proj", "query_bias", true));
    const Value k = rotated(project(x, ".k_proj", "key_bias", false));
    const Value v = project(x, ".v_proj", "value_bias", true);
    net_.set_scope(name);
    return project(dot_product_attention(net_, q, k, v, design_.heads, depth_), ".o_proj",
                   "proj_bias", true);
  }

  Value mlp(const Value& x, const std::string& name) {
    const int64_t width = design_.width;
    const int64_t hidden = design_.hidden;
    const bool bias = config_.flag("mlp_bias", true);
    if (config_.flag("use_gated_mlp", false))
      return net_.gated_mlp(x, name, width, hidden, design_.activation, bias);
    const Value inner = net_.linear(x, name + ".up_proj", width, hidden, bias);
    return net_.linear(net_.activate(inner, design_.activation), name + ".down_proj", hidden, width,
                       bias);
  }

  Layers& net_;
  const Config& config_;
  std::string name_;
  LayerDesign design_;
  int64_t depth_;
  int64_t registers_;
  Value grid_;  ///< The rows and columns of patches.
  Value cosines_, sines_;
};

}  // namespace

std::vector<Features> add_dinov3(Layers& net, const Config& config, const std::string& name,
                                 const Value& image) {
  config.expect_flag("reshape_hidden_states", true);
  net.weights().rename("^" + name + ".model.layer", name + ".layer");
  net.weights().ignore("^" + name + ".embeddings.mask_token");
  net.weights().ignore("^" + name + ".norm");
  const int64_t layers = config.size("num_hidden_layers", 12);
  Dinov3 vit(net, config, name);
  std::vector<Value> stages = {vit.embed(image)};
  for (int64_t i = 0; i < layers; ++i) {
    stages.push_back(vit.layer(stages.back(), fmt::format("{}.layer.{}", name, i)));
  }
  std::vector<Features> maps;
  for (const int64_t stage : selected_stages(config, layers)) {
    maps.push_back(
        vit.to_map(stages[stage], stage == layers || config.flag("apply_layernorm", true)));
  }
  return maps;
}

}  // namespace besra::transformers
