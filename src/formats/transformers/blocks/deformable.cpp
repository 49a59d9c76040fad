#include "formats/transformers/blocks/deformable.hpp"

#include "formats/transformers/blocks/attention.hpp"
#include "formats/transformers/blocks/positions.hpp"

namespace besra::transformers {
namespace {

/// [N, Q, heads, P, 2]. An offset from a point counts in cells, and one from a box in its size.
Value sampling_locations(Layers& net, const Value& offsets, const References& references,
                         const DeformableDesign& design) {
  if (references.are_boxes) {
    std::vector<float> scales;
    for (const SampledLevel& level : design.levels) {
      scales.insert(scales.end(), level.points,
                    design.offset_scale / static_cast<float>(level.points));
    }
    for (std::size_t i = 0; i < design.point_scales.size(); ++i) {
      scales[i] = design.offset_scale * design.point_scales[i];
    }
    const Value shares = net.product(offsets, net.floats(scales, {design.points(), 1}));
    const Value steps = net.product(shares, net.slice(references.value, 4, 2, 4));
    return net.sum(net.slice(references.value, 4, 0, 2), steps);
  }
  std::vector<Value> sizes;
  for (const SampledLevel& level : design.levels) {
    const Value width_and_height = net.add("Gather", {level.size, net.ints({1, 0})});
    sizes.push_back(net.add("Expand", {width_and_height, net.ints({level.points, 2})}));
  }
  const Value cells = net.to_float(net.concat(sizes, 0));
  return net.sum(references.value, net.add("Div", {offsets, cells}));
}

/// The cell at each place of `grid`, where its x and y in cells round to the nearest.
Value nearest_cells(Layers& net, const Value& map, const Value& grid, const Value& size) {
  const Value cells = net.to_float(net.add("Gather", {size, net.ints({1, 0})}));
  return net.add("GridSample", {map, net.sum(grid, net.add("Reciprocal", {cells}))},
                 {{"mode", std::string("nearest")}, {"padding_mode", std::string("border")}});
}

}  // namespace

int64_t DeformableDesign::points() const {
  int64_t count = 0;
  for (const SampledLevel& level : levels) count += level.points;
  return count;
}

References box_references(Layers& net, const Value& boxes) {
  return {net.reshape(boxes, {0, 0, 1, 1, 4})};
}

Padding::Padding(Layers& net, const std::vector<Features>& levels, const Value& pixel_mask)
    : net_(net) {
  if (pixel_mask.empty()) return;
  std::vector<Value> masks;
  for (const Features& level : levels) {
    const Value mask = cells_on_picture(net, level.value, pixel_mask);
    const auto along = [&](int64_t axis) {
      return net.add("ReduceMean", {net.slice(mask, 3 - axis, 0, 1)}, {{"axes", Ints{axis}}});
    };
    shares_.push_back(net.unsqueeze(net.concat({along(2), along(1)}, 3), {1}));
    masks.push_back(net.reshape(mask, {0, -1, 1}));
  }
  mask_ = net.concat(masks, 1);
}

References Padding::references(const Value& places, bool are_boxes,
                               const DeformableDesign& design) const {
  const Value common = net_.unsqueeze(places, {2, 3});
  if (mask_.empty()) return {common, are_boxes};
  std::vector<Value> shares;
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    const Value repeats = net_.ints({1, 1, 1, design.levels[i].points, are_boxes ? 2 : 1});
    shares.push_back(net_.add("Tile", {shares_[i], repeats}));
  }
  return {net_.product(common, net_.concat(shares, 3)), are_boxes};
}

Value sample_levels(Layers& net, const Value& values, const Value& locations, const Value& weights,
                    const DeformableDesign& design) {
  const int64_t depth = head_width(design.width, design.heads);
  const Value queries = net.extents(locations, 1);
  const Value grids = net.shifted(net.scaled(locations, 2), -1);
  std::vector<Value> samples;
  Value first_cell = net.ints({0});
  int64_t first_point = 0;
  for (const auto& [size, points] : design.levels) {
    const Value end = net.sum(first_cell, net.add("ReduceProd", {size}));
    const Value cells = net.add("Slice", {values, first_cell, end, net.ints({1})});
    const Value map = net.reshape_to(net.permute(cells, {0, 2, 1}), {net.ints({-1, depth}), size});
    const Value own = net.slice(grids, 3, first_point, first_point + points);
    const Value grid = net.reshape_to(net.permute(own, {0, 2, 1, 3, 4}),
                                      {net.ints({-1}), queries, net.ints({points, 2})});
    // Each is [N heads, depth, Q, points].
    samples.push_back(design.discrete ? nearest_cells(net, map, grid, size)
                                      : net.add("GridSample", {map, grid}));
    first_cell = end;
    first_point += points;
  }
  const Value shares = net.reshape_to(net.permute(weights, {0, 2, 1, 3}),
                                      {net.ints({-1, 1}), queries, net.ints({first_point})});
  const Value weighted = net.product(net.concat(samples, 3), shares);
  const Value sums = net.add("ReduceSum", {weighted, net.ints({3})}, {{"keepdims", int64_t{0}}});
  return net.permute(net.reshape_to(sums, {net.ints({-1, design.width}), queries}), {0, 2, 1});
}

Value deformable_sampling(Layers& net, const std::string& name, const Value& queries,
                          const Value& values, const References& references,
                          const DeformableDesign& design) {
  const int64_t heads = design.heads;
  const int64_t points = design.points();
  const Value offsets =
      net.reshape(net.linear(queries, name + ".sampling_offsets", design.width, heads * points * 2),
                  {0, 0, heads, points, 2});
  const Value logits =
      net.reshape(net.linear(queries, name + ".attention_weights", design.width, heads * points),
                  {0, 0, heads, points});
  net.set_scope(name);
  const Value weights = net.add("Softmax", {logits});
  const Value locations = sampling_locations(net, offsets, references, design);
  return sample_levels(net, values, locations, weights, design);
}

Value deformable_attention(Layers& net, const std::string& name, const Value& queries,
                           const Value& memory, const References& references,
                           const DeformableDesign& design, const Value& mask) {
  Value values = net.linear(memory, name + ".value_proj", design.width, design.width);
  if (!mask.empty()) values = net.product(values, mask);
  const Value sampled = deformable_sampling(net, name, queries, values, references, design);
  return net.linear(sampled, name + ".output_proj", design.width, design.width);
}

}  // namespace besra::transformers
