#pragma once

#include "formats/transformers/blocks/layers.hpp"

// The first stage of a two-stage DETR: each cell proposes a box, and the best become the queries.
namespace besra::transformers {

/// [N, S, channels]: the cells of all levels in turn.
Value all_cells(Layers& net, const std::vector<Features>& levels);

/// One for each of the S cells. They are constants unless the input is padded.
struct Anchors {
  Value boxes;  ///< [N or 1, S, 4]: the centre and the size, in fractions of the picture.
  Value valid;  ///< [N or 1, S, 1] of bools: false on the padding and at the picture's rim.
};

/// `pixel_mask` is the network's input of that name, or empty where nothing is padded.
Anchors add_anchors(Layers& net, const std::vector<Features>& levels, const Value& pixel_mask);
/// The logits of their boxes. One that is not valid stands for a box of all ones.
Value anchor_logits(Layers& net, const Anchors& anchors);

/// The sizes of the first stage, and the names of its modules.
struct SelectionDesign {
  int64_t width = 0;
  int64_t classes = 0;
  int64_t queries = 0;
  std::string projection, norm, class_head, box_head;
  float epsilon = 1e-5F;
  Value eligible{};  ///< As Anchors::valid, if the other cells are chosen last.
};

/// Each is [N, queries, ...], with the best cell first.
struct SelectedQueries {
  Value features;  ///< After the projection and its norm.
  Value deltas;    ///< From the box head, which runs on these cells alone.
  Value anchors;
};

/// Picks the cells of `memory` whose best class scores highest. `anchors` are [N or 1, S, 4], in
/// any form.
SelectedQueries select_cells(Layers& net, const Value& memory, const Value& anchors,
                             const SelectionDesign& design);

}  // namespace besra::transformers
