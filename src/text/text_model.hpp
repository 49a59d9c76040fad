#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "detect/model.hpp"

namespace besra {

class Tokenizer;

/// How prompts become the inputs of an open-vocabulary model that have InputRole::kText. What each
/// of those inputs holds is told from its name and type.
struct TextModel {
  /// Null until it has been found, and in a model whose prompts are fixed.
  std::shared_ptr<const Tokenizer> tokenizer;
  /// For a network that takes embeddings: from token ids to one embedding for each prompt.
  std::optional<Network> encoder;
  /// The most tokens that the text encoder takes, with its special ones. 0 leaves it to the inputs'
  /// shapes and the tokenizer.
  int max_tokens = 0;

  /// Set once the network has been specialised for these prompts, and has lost its text encoder.
  std::vector<std::string> prompts;
  TextValues values;  ///< For the text inputs that such a network has left.
  /// For a caption: the places of each prompt's tokens in it, as i64 [prompts, longest]. Shorter
  /// rows repeat a place.
  Tensor token_places;
};

}  // namespace besra
