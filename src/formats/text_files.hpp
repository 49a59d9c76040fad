#pragma once

#include "detect/model.hpp"
#include "formats/model_files.hpp"

namespace besra {

/// Gives an open-vocabulary model its tokenizer, and its text encoder if it takes embeddings. They
/// come from `named`, which is Options::text_model, or else the tokenizer from beside the model.
/// What is not found is left for resolve() to miss, since the bare network runs without it.
void find_text_model(Model& model, const ModelFiles& files, const std::string& named);

}  // namespace besra
