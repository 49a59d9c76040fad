#include "formats/transformers/backbones/backbones.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace besra::transformers {
namespace {

constexpr std::pair<std::string_view, Backbone*> kBackbones[] = {
    {"convnext", add_convnext},
    {"convnextv2", add_convnext},
    {"swin", add_swin},
    {"resnet", add_resnet},
    {"timm_backbone", add_timm_backbone},
    {"rt_detr_resnet", add_resnet},
    {"hgnet_v2", add_hgnet_v2},
    {"dinov3_vit", add_dinov3},
};

}  // namespace

std::vector<Features> add_backbone(Layers& net, const Config& config, const std::string& name,
                                   const Value& image) {
  config.expect_integer("num_channels", 3);
  const std::string type = config.text("model_type", "resnet");
  for (const auto& [known, add] : kBackbones) {
    if (known == type) return add(net, config, name, image);
  }
  refuse(fmt::format("the backbone '{}'", printable(type)));
}

std::string stage_name(int64_t stage) {
  return stage == 0 ? "stem" : fmt::format("stage{}", stage);
}

Ints selected_stages(const Config& config, int64_t stages) {
  const auto stated = [&](const std::string& key) { return config.has(key) ? key : "_" + key; };
  Ints selected = config.integers(stated("out_indices"), {}, -stages - 1, stages);
  for (int64_t& stage : selected) stage += stage < 0 ? stages + 1 : 0;
  if (const Json names = config[stated("out_features")]; selected.empty() && names) {
    for (const Json& item : names.items()) {
      int64_t stage = stages;
      while (stage >= 0 && item.text() != stage_name(stage)) --stage;
      require(stage >= 0, "out_features names '{}', which is no stage", printable(item.text()));
      selected.push_back(stage);
    }
  }
  require(std::ranges::adjacent_find(selected, std::greater_equal{}) == selected.end(),
          "the backbone's outputs, {}, are not in rising order", selected);
  return selected.empty() ? Ints{stages} : selected;
}

}  // namespace besra::transformers
