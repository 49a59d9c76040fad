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
  bool discrete = false;      ///< A point reads one cell, as RT-DETRv2 may, and not four.
  /// The factor on each point's offset from a box. If empty, 1 over the points of its level.
  std::vector<float> point_scales{};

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

/// Which part of each level shows the picture.
class Padding {
 public:
  /// `pixel_mask` is the network's input of that name, or empty where nothing is padded.
  Padding(Layers& net, const std::vector<Features>& levels, const Value& pixel_mask);

  /// [N, S, 1]: 0 on the cells of padding. Empty without any.
  const Value& mask() const { return mask_; }
  /// From `places`, [N or 1, Q, 2 or 4], in fractions of the picture.
  References references(const Value& places, bool are_boxes, const DeformableDesign& design) const;

 private:
  Layers& net_;
  Value mask_;
  std::vector<Value> shares_;  ///< [N, 1, 1, 1, 2] for each level: of its width and its height.
};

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
