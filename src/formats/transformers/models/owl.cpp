// OWL-ViT and OWLv2. Each patch of CLIP's vision tower gives a box, and an embedding that is
// compared with each prompt's. OWLv2's objectness has no part in detection by text.

#include <cmath>

#include "core/error.hpp"
#include "formats/transformers/blocks/clip_towers.hpp"
#include "formats/transformers/models/architectures.hpp"

namespace besra::transformers {
namespace {

/// `x` with rows of length one. The largest element is divided out first, so that the sum of
/// squares stays within the range of FP16.
Value unit_rows(Layers& net, const Value& x) {
  const Attributes last{{"axes", Ints{-1}}};
  const Value largest = net.add("ReduceMax", {net.add("Abs", {x})}, last);
  const Value small = net.add("Div", {x, net.add("Max", {largest, net.scalar(1e-4F)})});
  return net.add("Div", {small, net.shifted(net.add("ReduceL2", {small}, last), 1e-6F)});
}

/// [patches, 4]: the logits of a box of one patch's size, around the patch's lower right corner.
Value box_priors(Layers& net, int64_t cells) {
  const auto logit = [&](int64_t count) {
    const float share = static_cast<float>(count) / static_cast<float>(cells);
    return std::log(share + 1e-4F) - std::log1p(1e-4F - share);
  };
  std::vector<float> priors;
  for (int64_t y = 1; y <= cells; ++y) {
    for (int64_t x = 1; x <= cells; ++x) {
      priors.insert(priors.end(), {logit(x), logit(y), logit(1), logit(1)});
    }
  }
  return net.floats(priors, {cells * cells, 4});
}

Value predict_boxes(Layers& net, Value x, int64_t width, int64_t cells) {
  x = net.activate(net.linear(x, "box_head.dense0", width, width), "gelu");
  x = net.activate(net.linear(x, "box_head.dense1", width, width), "gelu");
  x = net.linear(x, "box_head.dense2", width, 4);
  return net.add("Sigmoid", {net.sum(x, box_priors(net, cells))});
}

/// [N, patches, prompts]: each patch shifts and scales its cosine with each of `queries`, which
/// are [depth, prompts].
Value predict_classes(Layers& net, const Value& x, int64_t width, const Value& queries,
                      int64_t depth) {
  const Value embeddings = unit_rows(net, net.linear(x, "class_head.dense0", width, depth));
  const Value cosines = net.add("MatMul", {embeddings, queries});
  const Value shifted = net.sum(cosines, net.linear(x, "class_head.logit_shift", width, 1));
  const Value scale = net.add("Elu", {net.linear(x, "class_head.logit_scale", width, 1)});
  return net.product(shifted, net.shifted(scale, 1));
}

void build_owl(const Checkpoint& checkpoint, const std::string& name, int64_t usual_patch,
               Model& model) {
  const Config text = checkpoint.config.section("text_config");
  const Config vision = checkpoint.config.section("vision_config");
  const int64_t side = vision.size("image_size", 768);
  const int64_t patch = vision.size("patch_size", usual_patch);
  require(patch <= side, "the patch_size, {}, is larger than the image_size, {}", patch, side);
  const int64_t cells = side / patch;
  const int64_t patches = cells * cells;
  const int64_t width = vision.size("hidden_size", 768);
  const int64_t depth = text.size("hidden_size", 512);
  const int64_t length = text.size("max_position_embeddings", 16);
  const int64_t projected = checkpoint.config.size("projection_dim", 512);
  require(projected == depth, "the projection_dim, {}, must be the text's hidden_size, {}",
          projected, depth);
  checkpoint.weights.ignore(name + ".visual_projection");
  checkpoint.weights.ignore(name + ".logit_scale");

  Layers net(checkpoint.weights);
  const Value image = net.input({"pixel_values", DType::kF32, {-1, 3, side, side}});
  const Value ids = net.input({"input_ids", DType::kI64, {-1, length}});
  const Value mask = net.input({"attention_mask", DType::kI64, {-1, length}});
  const TextTower tower{name + ".text_model", name + ".text_projection", length};
  const Value prompts = clip_text_embeddings(net, text, tower, ids, mask);
  const Value queries = net.permute(unit_rows(net, prompts), {1, 0});

  const Value tokens =
      clip_image_tokens(net, vision, {name + ".vision_model", patch, cells}, image);
  const Value first = net.slice(tokens, 1, 0, 1);
  const Value features =
      net.layer_norm(net.product(net.slice(tokens, 1, 1, 1 + patches), first), "layer_norm", width,
                     vision.number("layer_norm_eps", 1e-5F));
  net.output(predict_classes(net, features, width, queries, depth),
             {"logits", DType::kF32, {-1, patches, -1}});
  net.output(predict_boxes(net, features, width, cells),
             {"pred_boxes", DType::kF32, {-1, patches, 4}});
  model.network = std::move(net).finish();
  // The prompts are its classes.
  model.input_roles.clear();
  model.labels.clear();
  model.head.classes = 0;
}

}  // namespace

void build_owl_vit(const Checkpoint& checkpoint, Model& model) {
  build_owl(checkpoint, "owlvit", 32, model);
}

void build_owlv2(const Checkpoint& checkpoint, Model& model) {
  build_owl(checkpoint, "owlv2", 16, model);
}

}  // namespace besra::transformers
