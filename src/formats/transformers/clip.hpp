#pragma once

#include "core/file.hpp"
#include "network/network.hpp"

namespace besra {

/// The text encoder of the CLIPModel or CLIPTextModelWithProjection that is saved in `folder`. It
/// takes input_ids and attention_mask, i64 [texts, tokens], and gives text_embeds, not normalised.
Network read_clip_text_encoder(const fs::path& folder);

}  // namespace besra
