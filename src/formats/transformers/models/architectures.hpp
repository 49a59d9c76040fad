#pragma once

#include <string_view>

#include "core/file.hpp"
#include "detect/model.hpp"
#include "formats/transformers/blocks/layers.hpp"

namespace besra::transformers {

/// A saved model.
struct Checkpoint {
  Config config;
  Weights& weights;
  fs::path folder{};  ///< For other files, such as a tokenizer's.
};

/// Gives `model` its network. The model comes with its format, labels, pre-processing, head.family
/// and head.classes, and with one input role, the image. Errors need not name the config.
using Build = void(const Checkpoint& checkpoint, Model& model);

struct Architecture {
  std::string_view model_type;  ///< As in config.json.
  std::string_view name;        ///< For people.
  std::string_view family;      ///< Of its head.
  Build* build;
  int max_detections = 0;  ///< How many its processor keeps, if not one for each query.
};

/// Null if Besra does not build it.
const Architecture* find_architecture(std::string_view model_type);
/// Their names, for a message.
std::string list_architectures();

/// Adds the input pixel_mask, with its role, if the model's pre-processing pads. Otherwise it gives
/// an empty value.
Value add_pixel_mask(Layers& net, Model& model);

Build build_detr;
Build build_table_transformer;
Build build_conditional_detr;
Build build_deformable_detr;
Build build_yolos;
Build build_owl_vit;
Build build_owlv2;
Build build_rt_detr;
Build build_rt_detr_v2;
Build build_d_fine;
Build build_deimv2;
Build build_lw_detr;
Build build_rf_detr;

}  // namespace besra::transformers
