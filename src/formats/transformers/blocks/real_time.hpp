#pragma once

#include "formats/transformers/blocks/layers.hpp"

// The parts of RT-DETR and of the detectors that grew out of it.
namespace besra::transformers {

/// Each keeps the design of the one before it, but for what its comment says.
enum class RealTimeKind {
  kRtDetr,
  kRtDetrV2,  ///< The config sets how far and how its decoder samples.
  kDFine,     ///< ELAN blocks in the encoder. The decoder refines a distribution for each edge.
  kDeimV2,    ///< Levels are summed, not joined. The decoder has RMS norms and SwiGLU.
};

/// The hybrid encoder on maps of its own width: attention within some levels, and then a path down
/// and a path up the pyramid.
std::vector<Features> add_hybrid_encoder(Layers& net, const Config& config, RealTimeKind kind,
                                         std::vector<Features> maps);
/// DEIMv2's encoder without attention, which makes two levels of one map.
std::vector<Features> add_lite_encoder(Layers& net, const Config& config, const Features& map);

/// `name`.conv and `name`.norm, a batch norm with the config's epsilon, and the activation.
Features conv_unit(Layers& net, const Config& config, const Features& x, const std::string& name,
                   const Convolution& convolution, const std::string& activation = {});
/// The block that fuses two levels of the pyramid, once they are joined or summed.
Features fusion_block(Layers& net, const Config& config, RealTimeKind kind, const Features& x,
                      const std::string& name);

struct Predictions {
  Value logits;  ///< [N, queries, classes]
  Value boxes;   ///< [N, queries, 4]: the centre and the size, in fractions of the input.
};

/// Selects queries among the cells of `levels`, and refines their boxes in each layer.
Predictions add_refining_decoder(Layers& net, const Config& config, RealTimeKind kind,
                                 const std::vector<Features>& levels, int64_t classes);

}  // namespace besra::transformers
