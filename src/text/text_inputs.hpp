#pragma once

// What a network's text inputs hold, and how much they have room for.

#include <set>

#include "text/text_model.hpp"

namespace besra {

enum class TextInput {
  kIds,         ///< [rows, tokens]: a row for each prompt, or one for a caption of them all.
  kMask,        ///< [rows, tokens]: 0 on the padding.
  kTypes,       ///< [rows, tokens]: BERT's segment ids.
  kPositions,   ///< [rows, tokens]. In a caption they start again at each phrase.
  kPhraseMask,  ///< [1, tokens, tokens]: 1 where two tokens of a caption are of one phrase.
  kEmbeddings,  ///< [1, prompts, width] or [prompts, width], each of length 1.
};

/// Numbers say nothing of themselves, so this goes by the names that exporters give.
std::optional<TextInput> text_input_of(const TensorInfo& input);

/// The network's first input of that kind, or null.
const TensorInfo* find_text_input(const Network& network, TextInput kind);
/// Whether it has an input of token ids or of embeddings.
bool takes_text(const Network& network);

using NameSet = std::set<std::string, std::less<>>;
/// `names`, and the values that layers of these types make of them through their first inputs.
NameSet reached_from(NameSet names, const Network& network,
                     std::initializer_list<std::string_view> types);

/// The rows of the table in which the network looks its token ids up; 0 if none is seen.
int64_t vocabulary_of(const Network& network);

}  // namespace besra
