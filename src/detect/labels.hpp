#pragma once

#include "detect/model.hpp"

namespace besra {

/// Call once the head's class count and the model's own labels are known. The labels become those
/// that the user gave, else stay the model's own, else come from the one file beside the model that
/// fits. A count that disagrees with the head, or a choice that cannot be made, is a warning.
void settle_labels(Model& model);

}  // namespace besra
