#include "formats/transformers/models/architectures.hpp"

#include "core/error.hpp"

namespace besra::transformers {
namespace {

constexpr Architecture kArchitectures[] = {
    {"detr", "DETR", "detr", build_detr},
    {"table-transformer", "Table Transformer", "detr", build_table_transformer},
    {"conditional_detr", "Conditional DETR", "deformable-detr", build_conditional_detr, 100},
    {"deformable_detr", "Deformable DETR", "deformable-detr", build_deformable_detr, 100},
    {"yolos", "YOLOS", "detr", build_yolos},
    {"owlvit", "OWL-ViT", "owl-vit", build_owl_vit},
    {"owlv2", "OWLv2", "owlv2", build_owlv2},
    {"rt_detr", "RT-DETR", "rt-detr", build_rt_detr},
    {"rt_detr_v2", "RT-DETRv2", "rt-detr", build_rt_detr_v2},
    {"d_fine", "D-FINE", "rt-detr", build_d_fine},
    {"deimv2", "DEIMv2", "rt-detr", build_deimv2},
    {"lw_detr", "LW-DETR", "rf-detr", build_lw_detr, 100},
    {"rf_detr", "RF-DETR", "rf-detr", build_rf_detr},
};

}  // namespace

const Architecture* find_architecture(std::string_view model_type) {
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.model_type == model_type) return &architecture;
  }
  return nullptr;
}

std::string list_architectures() {
  std::vector<std::string_view> names;
  for (const Architecture& architecture : kArchitectures) names.push_back(architecture.name);
  return fmt::to_string(fmt::join(names, ", "));
}

Value add_pixel_mask(Layers& net, Model& model) {
  const Preprocess& preprocess = model.preprocess.value();
  if (!preprocess.pads_to_size && preprocess.resize == ResizeMode::kStretch) return {};
  model.input_roles.push_back(InputRole::kPixelMask);
  return net.input({"pixel_mask", DType::kI64, {-1, -1, -1}});
}

}  // namespace besra::transformers
