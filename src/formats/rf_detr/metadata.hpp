#pragma once

#include "detect/model.hpp"

namespace besra {

/// Takes the family, the pre-processing, the labels and the selection from the metadata's entry
/// `rfdetr_inference`, which RF-DETR's exporter writes. If the entry cannot be followed, the model
/// has no head until the user names one. Returns whether there is such an entry.
bool apply_rf_detr_metadata(Model& model);

}  // namespace besra
