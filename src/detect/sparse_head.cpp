#include "detect/sparse_head.hpp"

#include "reference/reference.hpp"

namespace besra {
namespace {

/// The sparse fields, each with its number of channels.
std::vector<std::pair<Field, int>> sized_sparse_fields(const Level& level) {
  std::vector<std::pair<Field, int>> fields{
      {level.boxes, 4 * level.box_coding.bins},
      {level.angles, level.angle_coding.sine_cosine ? 2 : 1},
      {level.keypoints, level.keypoint_coding.count * level.keypoint_coding.values},
      {level.mask_weights, level.mask_channels}};
  if (level.objectness.exists()) {
    fields.insert(fields.end(), {{level.classes, level.class_channels}, {level.uncertainties, 4}});
  }
  std::erase_if(fields, [](const auto& field) { return !field.first.exists(); });
  return fields;
}

/// Whether each of the level's cells has the field in its own pixel of an image of `shape`.
bool lies_in_pixels(const Level& level, const Field& field, int channels, const Shape& shape) {
  return shape == Shape{1, level.rows, level.columns, field.cell_stride} &&
         std::min({field.offset, field.anchor_stride, field.channel_stride}) >= 0 &&
         field.at(level.anchors - 1, 0, channels - 1) < field.cell_stride;
}

}  // namespace

std::vector<Field> sparse_fields(const Level& level) {
  std::vector<Field> fields;
  for (const auto& [field, channels] : sized_sparse_fields(level)) fields.push_back(field);
  return fields;
}

std::vector<bool> find_sparse_outputs(const Graph& graph, const Decoding& decoding) {
  std::vector<bool> is_sparse(graph.outputs().size(), true);
  const auto need_whole = [&](const Field& field) {
    if (field.exists()) is_sparse[field.output] = false;
  };
  need_whole(decoding.prototypes.field);
  for (const Level& level : decoding.levels) {
    for (const Field& field : {level.objectness, level.class_ids, level.count}) need_whole(field);
    if (!level.objectness.exists()) {
      need_whole(level.classes);
      need_whole(level.uncertainties);
    }
    for (const auto& [field, channels] : sized_sparse_fields(level)) {
      if (!lies_in_pixels(level, field, channels, graph.shape(graph.outputs()[field.output]))) {
        need_whole(field);
      }
    }
  }
  return is_sparse;
}

void separate_objectness(Graph& graph, Decoding& decoding) {
  // With fewer filters, the whole convolution takes hardly longer than its objectness alone.
  constexpr int64_t kLeastFilters = 24;
  for (Level& level : decoding.levels) {
    Field& field = level.objectness;
    if (!field.exists()) continue;
    const Node* producer = graph.produced_by<op::Conv>(graph.outputs()[field.output]);
    if (producer == nullptr || producer->inputs.size() != 3 ||
        producer->as<op::Conv>()->groups != 1 || field.cell_stride < kLeastFilters ||
        !lies_in_pixels(level, field, 1, graph.shape(producer->output()))) {
      continue;
    }
    // A quantised convolution would need its input in floats for this.
    if (!graph.constant(producer->inputs[1]) ||
        graph.produced_by<op::Dequantize>(producer->inputs[0]) != nullptr)
      continue;
    Node conv = *producer;
    std::vector<int64_t> filters(level.anchors);
    for (int anchor = 0; anchor < level.anchors; ++anchor) filters[anchor] = field.at(anchor, 0, 0);
    const ValueId chosen = graph.add_constant(make_vector(filters));
    for (const int i : {1, 2})
      conv.inputs[i] = reference::add_or_fold(graph, op::Gather{0}, {conv.inputs[i], chosen});

    std::vector<ValueId> outputs = graph.outputs();
    field = {.output = static_cast<int>(outputs.size()),
             .anchor_stride = 1,
             .cell_stride = level.anchors,
             .squash = field.squash};
    outputs.push_back(graph.add(conv.op, conv.inputs, conv.name));
    graph.set_outputs(std::move(outputs));
  }
}

}  // namespace besra
