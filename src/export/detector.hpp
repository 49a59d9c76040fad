#pragma once

#include "detect/model.hpp"
#include "export/options.hpp"

namespace besra {

/// A settled model as one network for one image, with the decoding inside, and what else is asked.
Model as_whole_detector(const Model& given, const ExportOptions& with);

}  // namespace besra
