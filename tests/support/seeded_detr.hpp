#pragma once

#include <string_view>

#include "core/file.hpp"

namespace besra::test {

/// The config.json of facebook/detr-resnet-50, but with two classes.
constexpr std::string_view kDetrResNet50 = R"({"model_type": "detr"})";

/// The same design, small enough for the reference back end.
constexpr std::string_view kTinyDetr = R"({
  "model_type": "detr", "id2label": {"0": "cat", "1": "dog", "2": "owl"},
  "use_timm_backbone": false,
  "backbone_config": {"embedding_size": 8, "hidden_sizes": [16, 24, 32], "depths": [1, 2, 1]},
  "d_model": 16, "num_queries": 5,
  "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 24,
  "decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 20})";

/// Fills `folder`, which any command then takes as its MODEL, with `config` and with random weights
/// that keep activations near one. The test must link besra_formats.
void write_seeded_detr(const fs::path& folder, std::string_view config, unsigned seed);

}  // namespace besra::test
