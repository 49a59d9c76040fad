// torchvision's detectors, exported whole: they resize, normalise, decode and suppress by
// themselves. The one-stage ones decode only the boxes that they have picked, so their candidates
// are put together here. That is a guess until prove_selection() agrees.

#include "heads/families/families.hpp"
#include "heads/read.hpp"
#include "heads/second_stage.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

/// The graph's last step scales each coordinate from its resized picture back to its input.
Prior final_scale(const Tracer& tracer, const Table& boxes) {
  const auto factor = [&](int axis) {
    const Graph& graph = tracer.graph();
    const Node* node = graph.produced_by<op::Binary>(tracer.origin(boxes.at(0, axis)).value);
    if (node == nullptr || node->as<op::Binary>()->kind != op::Binary::kMul) return 1.0F;
    const Tensor& constant = graph.constant(node->inputs[1]);
    return constant && constant.size() == 1 ? constant.values<float>()[0] : 1.0F;
  };
  return {.unit_x = factor(0), .unit_y = factor(1)};
}

/// The tables of four columns from which rows are picked, in the graph's order.
std::vector<Table> picked_box_tables(const Graph& graph, bool constant) {
  std::vector<Table> tables;
  for (const Node& node : graph.nodes()) {
    if (node.as<op::Gather>() == nullptr || graph.constant(node.inputs[1])) continue;
    const ValueId id = node.inputs[0];
    const TensorType& type = graph.type(id);
    if (type.dtype == DType::kF32 && type.rank() == 2 && type.shape[1] == 4 &&
        !!graph.constant(id) == constant && std::ranges::count(tables, id, &Table::value) == 0) {
      tables.push_back({id, 0, type.shape[0], 4, 4});
    }
  }
  return tables;
}

/// SSD decodes all of its boxes before it looks at a score.
Decoding ssd_candidates(const Graph& graph, const Node& softmax, const Prior& scale) {
  const std::vector<Table> boxes = picked_box_tables(graph, false);
  const auto scores = as_table(graph, softmax.inputs[0]);
  if (boxes.empty() || !scores || scores->rows != boxes[0].rows) return {};
  Decoding decoding{.classes = static_cast<int>(scores->columns)};
  decoding.add({.columns = static_cast<int>(scores->rows),
                .classes = scores->field(Field::kSoftmax),
                .class_channels = decoding.classes,
                .background = 0,
                .boxes = boxes[0].field()},
               scale);
  return decoding;
}

/// Each level's scores, which are one long row when they meet the threshold.
std::vector<ValueId> thresholded_scores(const Tracer& tracer) {
  const Graph& graph = tracer.graph();
  std::vector<ValueId> scores;
  for (const Node& node : graph.nodes()) {
    if (node.op != Op(op::Binary{op::Binary::kLess}) || !graph.constant(node.inputs[0])) continue;
    const ValueId id = node.inputs[1];
    const TensorType& type = graph.type(id);
    if (type.dtype == DType::kF32 && type.rank() == 1 && type.size() > 0 &&
        is_score(tracer, {id, 0}))
      scores.push_back(id);
  }
  return scores;
}

/// RetinaNet and FCOS choose each level's best scores first, and decode only those.
Decoding pyramid_candidates(const Tracer& tracer, Size input, const Prior& scale) {
  const Graph& graph = tracer.graph();
  const std::vector<ValueId> scores = thresholded_scores(tracer);
  const std::vector<Table> anchors = picked_box_tables(graph, true);
  if (anchors.size() != scores.size()) return {};
  Decoding decoding;
  for (const Table& offsets : picked_box_tables(graph, false)) {
    const std::size_t index = decoding.levels.size();
    const std::vector<Grid> grids = find_grids(tracer, offsets);
    if (index == scores.size() || grids.size() != 1 || anchors[index].rows != offsets.rows)
      continue;
    const Grid& grid = grids[0];
    const int64_t classes = graph.type(scores[index]).size() / offsets.rows;
    if (classes == 0 || (index > 0 && decoding.classes != classes)) return {};
    decoding.classes = static_cast<int>(classes);

    const auto prior = [&](int anchor, int cell) {
      const float* box =
          &graph.constant(anchors[index].value).values<float>()[4 * grid.row_of(anchor, cell)];
      const float width = (box[2] - box[0]) * scale.unit_x;
      const float height = (box[3] - box[1]) * scale.unit_y;
      return Prior{box[0] * scale.unit_x + width / 2,
                   box[1] * scale.unit_y + height / 2,
                   width,
                   height,
                   width,
                   height};
    };
    std::vector<Prior> priors(grid.anchors);
    for (int anchor = 0; anchor < grid.anchors; ++anchor) priors[anchor] = prior(anchor, 0);
    // FCOS's score is a root, and its boxes are distances.
    const bool fcos = !is_probability(tracer, {scores[index], 0});
    decoding.add({.rows = grid.rows,
                  .columns = grid.columns,
                  .stride_x = grid.columns > 1 ? prior(0, 1).x - priors[0].x : 0,
                  .stride_y = grid.rows > 1 ? prior(0, grid.columns).y - priors[0].y : 0,
                  .classes = Table{scores[index], 0, offsets.rows, classes, classes}.field(grid),
                  .class_channels = decoding.classes,
                  .boxes = offsets.field(grid),
                  .box_coding = {.form = fcos ? BoxCoding::kDistances : BoxCoding::kCenterSize,
                                 .growth = BoxCoding::kExponential,
                                 .exponent_limit = std::log(1000.0F / 16),
                                 .clip_x = static_cast<float>(input.width),
                                 .clip_y = static_cast<float>(input.height)}},
                 priors);
  }
  return decoding.levels.size() == scores.size() ? decoding : Decoding{};
}

bool normalizes_itself(const Graph& graph) {
  const auto first = std::ranges::find_if(graph.nodes(), [](const Node& node) {
    return node.as<op::Conv>() != nullptr || node.as<op::Binary>() != nullptr;
  });
  return first != graph.nodes().end() && first->as<op::Binary>() != nullptr;
}

/// Boxes, scores and classes, each a list of its own with no axis for the batch.
std::optional<Layout> find_lists(const LoweredModel& lowered) {
  const Graph& graph = lowered.graph;
  Layout list{.picked = true};
  for (const ValueId id : lowered.outputs()) {
    const TensorType& type = graph.type(id);
    const bool is_boxes = type.rank() == 2 && type.shape[1] == 4;
    Table& table = is_boxes ? list.boxes : is_float(type.dtype) ? list.classes : list.class_ids;
    if ((!is_boxes && type.rank() != 1) || table.exists()) return std::nullopt;
    table = {id, 0, type.shape[0], is_boxes ? 4 : 1, is_boxes ? 4 : 1};
  }
  const int64_t rows = list.boxes.rows;
  if (rows == 0 || list.classes.rows != rows || list.class_ids.rows != rows) return std::nullopt;
  list.count = lowered.count_of(list.boxes.value);
  return list;
}

}  // namespace

std::optional<HeadSpec> read_torchvision(LoweredModel& lowered) {
  if (lowered.counts.empty() || !(lowered.named || normalizes_itself(lowered.graph))) return {};
  const std::optional<Layout> list = find_lists(lowered);
  if (!list) return std::nullopt;
  const bool is_stock = are_clipped_corners(lowered, list->boxes);
  const bool follows_cells = !is_stock && read_outputs(lowered).follow_cells();
  require(
      is_stock || follows_cells || lowered.named, ErrorCode::kUnsupported,
      "cannot tell what the outputs mean: they are lists as torchvision's, but the boxes are not "
      "corners that are clipped to the input. If they are corners in its pixels, give --head "
      "torchvision");
  HeadSpec spec = spec_of("torchvision");
  for (const char* setting : {"resize", "interpolation", "color", "mean", "std"})
    spec.evidence[setting] = {Evidence::kProved, "the network has torchvision's own transform"};
  adopt_outputs(lowered, follows_cells ? read_outputs(lowered) : Outputs{.layouts = {*list}}, spec);
  if (has_second_stage(lowered)) return spec;

  const Graph& graph = lowered.graph;
  const Tracer tracer(graph);
  const Prior scale = final_scale(tracer, list->boxes);
  const auto softmax =
      std::find_if(graph.nodes().rbegin(), graph.nodes().rend(),
                   [](const Node& node) { return node.as<op::Softmax>() != nullptr; });
  spec.decoding = pyramid_candidates(tracer, lowered.input, scale);
  // Their top-k is for each level, and SSD's for each class, which leaves its NMS nearly all.
  spec.defaults.top_k_per_level = true;
  if (!spec.decoding.levels.empty()) {
    for (const Node& node : graph.nodes()) {
      if (const auto* top = node.as<op::TopK>())
        spec.defaults.top_k = std::max(spec.defaults.top_k, static_cast<int>(top->k));
    }
  } else if (softmax != graph.nodes().rend()) {
    spec.decoding = ssd_candidates(graph, *softmax, scale);
    spec.preprocess.resize = ResizeMode::kStretch;
  }
  return spec;
}

}  // namespace besra::heads
