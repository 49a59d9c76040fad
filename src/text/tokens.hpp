#pragma once

// Prompts as the token inputs of a network. Prompts that do not fit are wrong usage, and never cut.

#include <span>

#include "text/text_model.hpp"

namespace besra {

struct Tokens {
  /// One for each of the network's inputs that holds tokens, in their order.
  std::vector<Tensor> inputs;
  TokenPlaces places;  ///< For a caption.
};

/// Whether the prompts go in as one caption, as Grounding DINO's do, and not as a row each.
bool takes_caption(const TextModel& text);

/// How many prompts the input's shape is fixed at; 0 if it takes any number.
int64_t slots_of(const TensorInfo& input);
/// Repeats the first prompt until there are `slots`, if that is not 0. A repeat changes nothing in
/// the others' scores, while a blank would.
Prompts in_slots(Prompts prompts, int64_t slots);

/// A row for each prompt.
Tokens tokens_in_rows(const Network& network, const TextModel& text, const Prompts& prompts);
/// "a cat. a dog.", as Grounding DINO's processor joins them.
Tokens tokens_in_caption(const Network& network, const TextModel& text, const Prompts& prompts);

}  // namespace besra
