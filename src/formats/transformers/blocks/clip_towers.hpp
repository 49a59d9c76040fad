#pragma once

#include <optional>

#include "formats/transformers/blocks/attention.hpp"

// CLIP's two towers, which OWL has too. A `name` is a tower's, such as "owlvit.text_model".
namespace besra::transformers {

struct TextTower {
  std::string name;
  std::string projection;  ///< The linear layer after it.
  int64_t positions = 0;   ///< The most tokens of a text.
  /// The first such token stands for the text. If unset, the token of the highest id does.
  std::optional<int64_t> end_token{};
};

/// [texts, width of the projection], from `ids` and `mask`, which are i64 [texts, tokens].
Value clip_text_embeddings(Layers& net, const Config& config, const TextTower& tower,
                           const Value& ids, const Value& mask);

/// A tower of vision, for square images.
struct VisionTower {
  std::string name;
  int64_t patch = 0;  ///< A patch's side in pixels.
  int64_t cells = 0;  ///< The patches along a side.
};

/// [N, 1 + patches, width]: the class token and then the patches, after the last layer norm.
Value clip_image_tokens(Layers& net, const Config& config, const VisionTower& tower,
                        const Value& image);

}  // namespace besra::transformers
