// Exporters write a feature pyramid's pooling as a RoiAlign for each level, whose rows are then
// put back in the boxes' order. Each row of a RoiAlign depends on its own box and source alone, so
// whatever picks or joins rows can work on the boxes instead, and one RoiAlign is left.
#include "graph/rewrite.hpp"
#include "passes/axis_order.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

/// A value of the target graph that is a RoiAlign transposed by `order`, or else all zeros.
struct Crops {
  std::optional<op::RoiAlign> align;  ///< None for zeros.
  AxisOrder order = identity_order(4);
  ValueId boxes = kNoValue;
  ValueId sources = kNoValue;
  std::vector<ValueId> maps;
  int64_t rows = 0;
};

/// The value that `id` repeats, if it is an Expand.
ValueId unexpanded(const Graph& graph, ValueId id) {
  while (const Node* expand = graph.produced_by<op::Expand>(id)) id = expand->inputs[0];
  return id;
}

bool is_identity(const Graph& graph, const Node& node) {
  const bool may_be = node.op == Op(op::Unary{}) || node.as<op::Reshape>() != nullptr ||
                      node.as<op::Expand>() != nullptr || node.as<op::Cast>() != nullptr;
  return may_be && graph.type(node.inputs[0]) == graph.type(node.output());
}

/// By value: whether it is floats that are known to be all zeros.
std::vector<bool> find_zeros(const Graph& graph) {
  std::vector<bool> is_zeros;
  for (const Value& value : graph.values()) {
    is_zeros.push_back(value.constant && value.type.dtype == DType::kF32 &&
                       std::ranges::all_of(value.constant.values<float>(), std::logical_not()));
  }
  for (const Node& node : graph.nodes()) {
    const auto* pad = node.as<op::Pad>();
    const bool only_copies = is_identity(graph, node) || node.as<op::Expand>() != nullptr ||
                             node.as<op::Concat>() != nullptr || node.as<op::Slice>() != nullptr ||
                             node.as<op::Reshape>() != nullptr ||
                             (pad != nullptr && pad->value == 0);
    is_zeros[node.output()] = only_copies && std::ranges::all_of(node.inputs, [&](ValueId id) {
                                return bool{is_zeros[id]};
                              });
  }
  return is_zeros;
}

class RoiAlignMerger {
 public:
  RoiAlignMerger(Rewriter& rewriter, const Node& node, const std::vector<bool>& is_zeros)
      : rewriter_(rewriter), target_(rewriter.target()), node_(node), is_zeros_(is_zeros) {}

  /// The node's output as one RoiAlign, or kNoValue.
  ValueId merge() {
    if (node_.inputs.empty()) return kNoValue;
    if (node_.as<op::Select>() != nullptr) return select();
    return node_.op == Op(op::Concat{0}) ? concat() : pick_rows();
  }

 private:
  ValueId pick_rows() {
    std::optional<Crops> crops = match_crops(node_.inputs[0]);
    if (!crops) return kNoValue;
    const Graph& source = rewriter_.source();
    const Shape& out = source.shape(node_.output());
    if (!std::equal(out.begin() + 1, out.end(), source.shape(node_.inputs[0]).begin() + 1)) {
      return kNoValue;
    }
    const auto* slice = node_.as<op::Slice>();
    const auto* pad = node_.as<op::Pad>();
    if (node_.op == Op(op::Gather{0})) {
      crops->boxes = add(op::Gather{0}, {crops->boxes, rewriter_(node_.inputs[1])});
      crops->sources = add(op::Gather{0}, {crops->sources, rewriter_(node_.inputs[1])});
    } else if (slice != nullptr && slice->start == Shape{slice->start[0], 0, 0, 0}) {
      crops->boxes =
          add(op::Slice{{slice->start[0], 0}, {slice->step[0], 1}, {out[0], 4}}, {crops->boxes});
      crops->sources =
          add(op::Slice{{slice->start[0]}, {slice->step[0]}, {out[0]}}, {crops->sources});
    } else if (pad != nullptr && pad->value == 0) {
      crops->boxes = add(op::Pad{{pad->before[0], 0}, {pad->after[0], 0}}, {crops->boxes});
      crops->sources = add(op::Pad{{pad->before[0]}, {pad->after[0]}, -1}, {crops->sources});
    } else if (!is_identity(source, node_)) {
      return kNoValue;
    }
    return emit(*crops);
  }

  ValueId select() {
    const int64_t rows = rewriter_.source().shape(node_.output())[0];
    const ValueId flags = unexpanded(target_, rewriter_(node_.inputs[0]));
    if (target_.shape(flags) != Shape{rows, 1, 1, 1}) return kNoValue;
    std::optional<std::vector<Crops>> parts = match_parts({node_.inputs[1], node_.inputs[2]});
    if (!parts) return kNoValue;
    for (Crops& part : *parts) {
      if (!part.align) part.rows = rows;
      if (part.rows != rows) return kNoValue;
    }
    Crops all = share_maps(*parts);
    const auto choose = [&](const Shape& shape, ValueId Crops::* field) {
      return add(op::Select{},
                 {add(op::Reshape{shape}, {flags}), (*parts)[0].*field, (*parts)[1].*field});
    };
    // A box is not read where its source is none.
    if ((*parts)[0].align && (*parts)[1].align) all.boxes = choose({rows, 1}, &Crops::boxes);
    all.sources = choose({rows}, &Crops::sources);
    return emit(all);
  }

  ValueId concat() {
    std::optional<std::vector<Crops>> parts = match_parts(node_.inputs);
    if (!parts) return kNoValue;
    Crops all = share_maps(*parts);
    std::vector<ValueId> boxes;
    std::vector<ValueId> sources;
    for (const Crops& part : *parts) {
      boxes.push_back(part.boxes);
      sources.push_back(part.sources);
    }
    all.boxes = add(op::Concat{0}, boxes);
    all.sources = add(op::Concat{0}, sources);
    return emit(all);
  }

  ValueId add(const Op& op, std::vector<ValueId> inputs) {
    return reference::add_or_fold(target_, op, std::move(inputs), node_.name);
  }

  ValueId integer(int64_t value) { return target_.add_constant(make_vector<int64_t>({value})); }

  /// Only where nothing else reads the crops, which would then be made twice.
  std::optional<Crops> match_crops(ValueId source_value) {
    const Graph& source = rewriter_.source();
    if (source.type(source_value).rank() != 4) return std::nullopt;
    for (ValueId id = source_value;; id = source.producer(id)->inputs[0]) {
      if (rewriter_.uses(id) != 1) return std::nullopt;
      if (source.produced_by<op::Transpose>(id) == nullptr) break;
    }
    Crops crops;
    ValueId id = rewriter_(source_value);
    while (const Node* transpose = target_.produced_by<op::Transpose>(id)) {
      crops.order = permuted(transpose->as<op::Transpose>()->order, crops.order);
      id = transpose->inputs[0];
    }
    const Node* align = target_.produced_by<op::RoiAlign>(id);
    if (align == nullptr || crops.order[0] != 0) return std::nullopt;
    crops.align = *align->as<op::RoiAlign>();
    crops.boxes = align->inputs[0];
    crops.sources = align->inputs[1];
    crops.maps.assign(align->inputs.begin() + 2, align->inputs.end());
    crops.rows = target_.shape(id)[0];
    return crops;
  }

  /// If each is zeros or crops, and the crops differ only in their boxes and maps.
  std::optional<std::vector<Crops>> match_parts(const std::vector<ValueId>& source_values) {
    const Graph& source = rewriter_.source();
    const Shape& out = source.shape(node_.output());
    std::vector<Crops> parts;
    std::optional<Crops> first;
    for (const ValueId id : source_values) {
      const Crops& part =
          parts.emplace_back(match_crops(id).value_or(Crops{.rows = source.shape(id)[0]}));
      if (!part.align) continue;
      if (!first) first = part;
      if (!std::equal(out.begin() + 1, out.end(), source.shape(id).begin() + 1) ||
          part.order != first->order || part.align->samples != first->align->samples ||
          part.align->half_pixel != first->align->half_pixel) {
        return std::nullopt;
      }
    }
    if (!first) return std::nullopt;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i].align && !is_zeros_[source_values[i]]) return std::nullopt;
    }
    return parts;
  }

  /// Returns crops with the maps of all `parts`, and numbers each part's sources for those maps.
  Crops share_maps(std::vector<Crops>& parts) {
    const auto has_maps = [](const Crops& part) { return part.align.has_value(); };
    Crops all = *std::ranges::find_if(parts, has_maps);
    std::vector<float> scales;
    all.maps.clear();
    int64_t images = 0;
    for (auto part = parts.begin(); part != parts.end(); ++part) {
      if (!part->align) {
        part->boxes = target_.add_constant(Tensor(DType::kF32, {part->rows, 4}));
        part->sources = add(op::Expand{{part->rows}}, {integer(-1)});
        continue;
      }
      const int64_t first = images;
      for (const ValueId map : part->maps) images += target_.shape(map)[0];
      all.maps.insert(all.maps.end(), part->maps.begin(), part->maps.end());
      scales.insert(scales.end(), part->align->scales.begin(), part->align->scales.end());

      // A source outside the part's own maps must not come to name another's.
      const auto below = [&](int64_t bound) {
        return add(op::Binary{op::Binary::kLess}, {part->sources, integer(bound)});
      };
      if (std::any_of(part + 1, parts.end(), has_maps)) {
        part->sources = add(op::Select{}, {below(images - first), part->sources, integer(-1)});
      }
      if (first > 0) {
        const ValueId moved = add(op::Binary{op::Binary::kAdd}, {part->sources, integer(first)});
        part->sources = add(op::Select{}, {below(0), integer(-1), moved});
      }
    }
    all.align->scales = std::move(scales);
    return all;
  }

  ValueId emit(const Crops& crops) {
    std::vector<ValueId> inputs{crops.boxes, crops.sources};
    inputs.insert(inputs.end(), crops.maps.begin(), crops.maps.end());
    return add(op::Transpose{crops.order}, {add(*crops.align, inputs)});
  }

  Rewriter& rewriter_;
  Graph& target_;
  const Node& node_;
  const std::vector<bool>& is_zeros_;
};

}  // namespace

Graph merge_roi_aligns(const Graph& graph) {
  const std::vector<bool> is_zeros = find_zeros(graph);
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const TensorType& type = graph.type(node.output());
    if (type.dtype != DType::kF32 || type.rank() != 4 || type.size() == 0) return kNoValue;
    return RoiAlignMerger(rewriter, node, is_zeros).merge();
  });
}

}  // namespace besra
