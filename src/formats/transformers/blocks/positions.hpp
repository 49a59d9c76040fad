#pragma once

#include "formats/transformers/blocks/layers.hpp"

namespace besra::transformers {

/// [N, T, K features] from `places`, [N, T, K] in fractions. For each of the K coordinates it holds
/// sines and cosines in turn, of 2 pi place / temperature ^ (2 (i / 2) / features).
Value sine_embedding(Layers& net, const Value& places, int64_t features, float temperature = 10000);

/// [N or 1, H, W, 1] in f32: 1 for the cells of `map`, [N, C, H, W], whose first pixel shows the
/// picture. `pixel_mask` is the network's input of that name, or empty where nothing is padded.
Value cells_on_picture(Layers& net, const Value& map, const Value& pixel_mask);

/// [N or 1, H W, 2]: the y and x of each cell of such a `mask`, counted from `first`, as a share of
/// the cells on the picture.
Value cell_places(Layers& net, const Value& mask, float first);

}  // namespace besra::transformers
