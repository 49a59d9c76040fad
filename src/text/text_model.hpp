#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "detect/model.hpp"

namespace besra {

class Tokenizer;

using Prompts = std::vector<std::string>;

/// For a caption: the places of each prompt's tokens in it. Shorter rows repeat a place.
using TokenPlaces = std::vector<std::vector<int64_t>>;
/// The input that holds them, in a network that has been specialised for its prompts.
constexpr const char* kTokenPlaces = "besra/token_places";

/// How prompts become the inputs of an open-vocabulary model that have InputRole::kText. What each
/// of those inputs holds is told from its name and type.
struct TextModel {
  /// Null if none was found, and in a model that has been specialised.
  std::shared_ptr<const Tokenizer> tokenizer;
  /// For a network that takes embeddings: from token ids to one embedding for each prompt.
  std::shared_ptr<const Network> encoder;
  /// The most tokens that the text encoder takes, with its special ones. 0 leaves it to the inputs'
  /// shapes and the tokenizer.
  int max_tokens = 0;
  std::string problem;  ///< Why the files beside the model gave no tokenizer, if they were faulty.

  /// Set once the network has been specialised for these prompts, and has lost its text encoder.
  Prompts prompts;
  TextValues values;  ///< For the text inputs that such a network has left.
  TokenPlaces token_places;
};

/// Whether the model's classes are still to be named.
inline bool takes_prompts(const Model& model) { return model.text && model.text->prompts.empty(); }

/// What a specialised model's text inputs are fed with.
inline TextValues text_values_of(const Model& model) {
  return model.text ? model.text->values : nullptr;
}

}  // namespace besra
