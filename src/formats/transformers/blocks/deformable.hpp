#pragma once

#include "formats/transformers/blocks/layers.hpp"

// Multi-scale deformable attention. Its memory is [N, S, width]: the cells of all levels in turn.
// Each head of each query samples P points, which belong to the levels in turn.
namespace besra::transformers {

struct SampledLevel {
  Value size;          ///< An i64 vector of its height and width.
  int64_t points = 0;  ///< For each head.
};

struct DeformableDesign {
  int64_t width = 0;
  int64_t heads = 0;
  std::vector<SampledLevel> levels;
  float offset_scale = 0.5F;  ///< For offsets from a box, as a share of its size.

  int64_t points() const;
};

/// Where each query looks, in fractions of the levels.
struct References {
  /// [N or 1, Q, 1, P or 1, 2] of x and y, or [..., 4] of a box's centre and size.
  Value value;
  bool are_boxes = true;
};

/// References from `boxes`, [N, Q, 4], that hold for every level.
References box_references(Layers& net, const Value& boxes);

/// [N, Q, width]: the sums of bilinear samples of `values`, [N, S, width], at `locations`,
/// [N, Q, heads, P, 2] in fractions, with `weights`, [N, Q, heads, P].
Value sample_levels(Layers& net, const Value& values, const Value& locations, const Value& weights,
                    const DeformableDesign& design);

/// sample_levels() at the offsets and with the weights that `name`.sampling_offsets and
/// `name`.attention_weights give for `queries`, [N, Q, width].
Value deformable_sampling(Layers& net, const std::string& name, const Value& queries,
                          const Value& values, const References& references,
                          const DeformableDesign& design);

/// The same between `name`.value_proj and `name`.output_proj. `mask`, if any, is [N, S, 1], and 0
/// on the cells of padding.
Value deformable_attention(Layers& net, const std::string& name, const Value& queries,
                           const Value& memory, const References& references,
                           const DeformableDesign& design, const Value& mask = {});

}  // namespace besra::transformers
