#include "heads/read.hpp"

#include "detect/labels.hpp"
#include "heads/dropped.hpp"
#include "heads/picks.hpp"
#include "heads/second_stage.hpp"

namespace besra::heads {
namespace {

void add_grids(const Tracer& tracer, Layout& layout) {
  if (layout.picked) return;
  layout.grids = find_grids(tracer, layout.classes);
  if (layout.grids.empty()) layout.grids = find_grids(tracer, layout.boxes);
  if (!layout.grids.empty()) layout.form.anchored = layout.grids.front().anchors > 1;
}

/// Of several layouts, those that between them list every candidate once.
std::vector<Layout> choose(std::vector<Layout> all) {
  // A list that the graph has selected is its result, and what it selected from a by-product.
  std::ranges::stable_sort(all, std::greater(), [](const Layout& layout) {
    return std::tuple(layout.form.source != BoxForm::kUnknown, layout.picked, layout.boxes.rows);
  });
  std::vector<Layout> chosen;
  std::vector<int> covered;
  for (Layout& layout : all) {
    if (!chosen.empty()) {
      const Layout& first = chosen.front();
      const auto widths = [](const Layout& l) {
        return std::array{l.objectness.columns, l.classes.columns,   l.class_ids.columns,
                          l.angles.columns,     l.keypoints.columns, l.mask_weights.columns};
      };
      // This also leaves out a second head on the same grids.
      const bool is_further_level =
          !covered.empty() && !layout.grids.empty() &&
          std::ranges::count(covered, layout.grids.front().cells()) == 0 &&
          layout.form.source == first.form.source && widths(layout) == widths(first) &&
          layout.form.units.space == first.form.units.space;
      if (!is_further_level) continue;
    }
    std::ranges::transform(layout.grids, std::back_inserter(covered), &Grid::cells);
    chosen.push_back(std::move(layout));
  }
  return chosen;
}

Outputs find_outputs(const LoweredModel& lowered) {
  const Sampler sampler(lowered);
  Outputs outputs;
  std::vector<Layout> all;
  // From the last: YOLOv9 gives its auxiliary head before the one that it is judged by.
  const std::vector<ValueId> values = lowered.outputs();
  for (auto value = values.rbegin(); value != values.rend(); ++value) {
    const auto table = as_table(lowered.graph, *value);
    if (!table) continue;
    const bool is_upright = table->columns <= table->rows;
    for (const bool transposed : {!is_upright, is_upright}) {
      const Table view = transposed ? table->transposed() : *table;
      auto layout = find_layout(lowered, sampler, view, outputs.problem);
      if (!layout) continue;
      add_grids(sampler.tracer(), *layout);
      all.push_back(*std::move(layout));
      if (all.back().form.source != BoxForm::kUnknown) break;
    }
  }
  outputs.layouts = choose(std::move(all));
  if (outputs.layouts.size() != 1) return outputs;
  outputs.candidates = find_candidates_of(sampler, outputs.layout());
  if (outputs.candidates) add_grids(sampler.tracer(), *outputs.candidates);
  const Layout& list = outputs.layout();
  if (!list.picked) return outputs;
  const DroppedNodes path(lowered.graph, {}, {}, {list.boxes.value});
  outputs.suppressed = std::ranges::any_of(path.nodes(), [&](const Node* node) {
    // The NMS of rotated boxes is spelled out, and ends in a search for those that are left.
    return node->as<op::Nms>() != nullptr ||
           (list.angles.exists() && node->as<op::Compact>() != nullptr);
  });
  outputs.by_pairs =
      std::ranges::count(sampler.tracer().picks(list.classes.at(0, 0)), false, &Pick::best) > 1;
  return outputs;
}

/// A list of ids shows how many classes there are only if each is the place of a row's best score.
/// A file of names cannot stand in: were it too short, boxes would be lost.
int count_classes(const LoweredModel& lowered, const Layout& layout) {
  if (!layout.class_ids.exists()) return static_cast<int>(layout.classes.columns);
  const Graph& graph = lowered.graph;
  const ValueId origin = Tracer(graph, Loosely{}).origin(layout.class_ids.at(0, 0)).value;
  const Node* best = graph.producer(origin);
  if (best != nullptr && best->as<op::TopK>() != nullptr && best->as<op::TopK>()->k == 1) {
    return static_cast<int>(graph.shape(best->inputs[0])[best->as<op::TopK>()->axis]);
  }
  if (has_second_stage(lowered)) {
    // The ids of a second stage are looked up in a table, or are the remainders of places.
    const bool looks_up = best == nullptr || best->as<op::Gather>() != nullptr;
    const Tensor& numbers = graph.constant(best == nullptr ? origin
                                           : looks_up      ? best->inputs[0]
                                                           : best->inputs.back());
    if (numbers && (looks_up || best->op == Op(op::Binary{op::Binary::kMod}))) {
      const int64_t classes = std::ranges::max(to_vector<int64_t>(numbers)) + (looks_up ? 1 : 0);
      if (classes > 0 && classes < kUncountedClasses) return static_cast<int>(classes);
    }
  }
  return lowered.model.head.classes > 0 ? lowered.model.head.classes : kUncountedClasses;
}

/// A level has one pair of units, so keypoints in another pair are scaled by the graph.
Table in_units_of_boxes(Graph& graph, const Layout& layout) {
  Table points = layout.keypoints;
  const float x = layout.keypoint_units.unit_x / layout.form.units.unit_x;
  const float y = layout.keypoint_units.unit_y / layout.form.units.unit_y;
  if (!points.exists() || (x == 1 && y == 1)) return points;
  Shape shape = graph.shape(points.value);
  const bool by_row = points.column_stride == 1;
  const int64_t width = element_count(shape) / points.rows;
  std::vector<float> factors(width, 1);
  for (int64_t column = 0; column < points.columns; column += layout.keypoint_values) {
    const int64_t at = points.offset / points.column_stride + column;
    factors[at] = x;
    factors[at + 1] = y;
  }
  shape = by_row ? Shape{points.rows, width} : Shape{width, points.rows};
  const ValueId table = graph.add(op::Reshape{shape}, {points.value}, "keypoints");
  const ValueId scales =
      graph.add_constant(make_tensor(by_row ? Shape{1, width} : Shape{width, 1}, factors));
  points.value = graph.add(op::Binary{op::Binary::kMul}, {table, scales}, "keypoints");
  return points;
}

}  // namespace

const Outputs& read_outputs(LoweredModel& lowered) {
  if (!lowered.outputs_read)
    lowered.outputs_read = std::make_shared<const Outputs>(find_outputs(lowered));
  return *lowered.outputs_read;
}

Decoding decoding_of(LoweredModel& lowered, std::span<const Layout> layouts) {
  const Layout& first = layouts.front();
  Decoding decoding{.classes = count_classes(lowered, first),
                    .prototypes = first.prototypes,
                    .space = first.form.units.space};
  for (const Layout& layout : layouts) {
    const Table points = in_units_of_boxes(lowered.graph, layout);
    const Units& units = layout.form.units;
    const std::vector list{Grid{.columns = static_cast<int>(layout.boxes.rows)}};
    for (const Grid& grid : layout.grids.empty() ? list : layout.grids) {
      decoding.add(
          {.rows = grid.rows,
           .columns = grid.columns,
           .classes = layout.classes.field(grid),
           .class_channels = static_cast<int>(layout.classes.columns),
           .objectness = layout.objectness.field(grid),
           .class_ids = layout.class_ids.field(grid),
           .count = {.output = layout.count},
           .boxes = layout.boxes.field(grid),
           .box_coding = layout.form.coding,
           .angles = layout.angles.field(grid),
           .keypoints = points.field(grid),
           .keypoint_coding = {.count = static_cast<int>(points.columns) / layout.keypoint_values,
                               .values = layout.keypoint_values},
           .mask_weights = layout.mask_weights.field(grid),
           .mask_channels = static_cast<int>(layout.mask_weights.columns)},
          std::vector(grid.anchors,
                      Prior{0, 0, units.unit_x, units.unit_y, units.unit_x, units.unit_y}));
    }
  }
  return decoding;
}

void adopt_outputs(LoweredModel& lowered, const Outputs& outputs, HeadSpec& spec) {
  spec.decoding = decoding_of(lowered, outputs.layouts);
  if (outputs.layout().angles.exists()) spec.defaults.overlap = Overlap::kProbabilistic;
  if (const std::optional<RoiOutput>& roi = lowered.roi_output) {
    Level& level = spec.decoding.levels.front();
    require(level.size() == roi->boxes && level.anchors == 1 && !level.mask_weights.exists(),
            ErrorCode::kUnsupported, "the network gives maps for {} boxes, but lists {}",
            roi->boxes, level.size());
    level.mask_weights = roi->field;
    level.mask_channels = roi->channels;
    spec.decoding.roi_maps = roi->maps;
  }
  const bool is_two_stage = has_second_stage(lowered);
  require(!is_two_stage || lowered.named || are_clipped_corners(lowered, outputs.layout().boxes),
          ErrorCode::kUnsupported,
          "cannot tell what the outputs mean: the second stage's boxes are not seen to be corners "
          "that are clipped to the input. If they are corners in its pixels, name the family with "
          "--head");
  if (lowered.roi_output || is_two_stage) {
    // Layers follow the graph's selection, so it stays, and all that it lists has passed.
    spec.defaults = {.score = 0, .iou = 1, .nms = NmsMode::kNone};
    for (const char* setting : {"score", "iou", "nms", "max-detections"})
      spec.evidence[setting] = {Evidence::kStated, "the graph's own selection runs"};
    return;
  }
  if (!outputs.layout().picked && !outputs.candidates) return;
  spec.outputs = std::exchange(spec.decoding, {});
  if (outputs.candidates) spec.decoding = decoding_of(lowered, {&*outputs.candidates, 1});
}

}  // namespace besra::heads
