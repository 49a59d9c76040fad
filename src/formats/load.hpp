#pragma once

#include "detect/model.hpp"
#include "formats/model_files.hpp"

namespace besra {

/// Opens the model's own file: of a folder or an "hf:OWNER/NAME", the one that is best to run.
ModelFiles find_model(const ModelSource& source, const Options& options);

/// Imports a model of any source format, told apart by content, with the labels that lie beside it.
Model import_model(const ModelFiles& files, const Options& options);

}  // namespace besra
