#pragma once

#include <filesystem>

#include "besra/options.hpp"
#include "detect/model.hpp"

namespace besra {

/// Imports a model of any supported format, told apart by content, with the labels that `options`
/// names or that lie beside it. `source` may also be a folder, or "hf:OWNER/NAME".
Model load_model(const std::filesystem::path& source, const Options& options);

}  // namespace besra
