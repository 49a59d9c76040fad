#pragma once

// From an open-vocabulary model and its prompts to a detector of those classes.

#include <functional>
#include <span>

#include "text/split.hpp"

namespace besra {

using RunTensors = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

/// What the text part of a model makes of some prompts.
struct EncodedPrompts {
  Prompts prompts;
  std::vector<Tensor> links;  ///< One for each of TextSplit::links.
  TokenPlaces token_places;
  TextValues values;  ///< For the inputs of the specialised model.
  /// Prompts with the same signature give the same specialised network, and so share its plans.
  std::string signature;
};

/// `encoder` runs TextModel::encoder, if there is one, and `text` runs TextSplit::text.
EncodedPrompts encode_prompts(const Model& model, const TextSplit& split, const Prompts& prompts,
                              const RunTensors& encoder, const RunTensors& text);

/// The detector alone, for one image, with the prompts as its classes. What the text part gave is
/// fed through inputs with InputRole::kText.
Model specialized(const Model& model, const TextSplit& split, const EncodedPrompts& encoded);
/// A specialised model with those inputs as weights: one like any other, whose classes are fixed.
Model with_fixed_text(Model model);

/// As specialized(), but nothing is run, so the text inputs hold zeros. It serves to read the head
/// and count the cost. The prompts are the given ones, or the model's defaults, or examples. A
/// model that takes no prompts stays as it is.
Model outline_of(const Model& model, const Prompts& prompts = {});

/// Throws kUnsupported if the tokenizer or the text encoder is missing.
void check_text_model(const Model& model);

/// The model's default prompts, or else everyday words that fit it.
Prompts example_prompts(const Model& model);

}  // namespace besra
