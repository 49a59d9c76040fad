#pragma once

#include "detect/model.hpp"
#include "formats/model_files.hpp"

namespace besra {

/// Reads an inference model: a .pdmodel and its .pdiparams. Errors name the file at fault.
Model read_paddle_model(const ModelFile& program, const ModelFile& parameters);

}  // namespace besra
