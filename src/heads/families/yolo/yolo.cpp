#include "heads/families/yolo/yolo.hpp"

#include "heads/families/families.hpp"

namespace besra::heads {
namespace {

using yolo::Found;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool has_objectness(std::string_view member) {
  return is_one_of(member, {"yolov3", "yolov5", "yolov6", "yolov7", "yolox"});
}

/// The member whose exporter writes such metadata, if the one output fits its classes.
std::string_view member_by_metadata(const LoweredModel& lowered) {
  const std::vector<ValueId> outputs = lowered.outputs();
  if (outputs.size() != 1 || lowered.metadata("stride").empty()) return "";
  const Shape& shape = lowered.graph.shape(outputs.front());
  const auto classes = std::ssize(lowered.model.labels);
  if (shape.size() != 3) return "";
  if (lowered.metadata("task").empty()) return shape[2] == 5 + classes ? "yolov5" : "";
  return lowered.metadata("task") == "detect" && shape[1] == 4 + classes ? "yolov8" : "";
}

/// For a list of rows whose making cannot be followed.
std::optional<Found> find_by_shape(LoweredModel& lowered, const Tracer& tracer,
                                   std::string_view member) {
  const std::vector<ValueId> outputs = lowered.outputs();
  if (outputs.size() != 1 || member.empty()) return std::nullopt;
  if (is_one_of(member, {"yolov10", "yolo26"})) {
    if (auto rows = read_box_list(lowered))
      return Found{member, *std::move(rows), "head: as named"};
  }
  std::optional<Table> table = as_table(lowered.graph, outputs.front());
  if (!table) return std::nullopt;
  if (table->columns > table->rows) table = table->transposed();
  const int first_class = has_objectness(member) ? 5 : 4;
  if (table->columns <= first_class) return std::nullopt;
  // What a convolution or a sigmoid gives is not yet in pixels.
  if (lowered.graph.produced_by<op::Conv>(tracer.origin(table->at(0, 0)).value) != nullptr ||
      is_probability(tracer, table->at(0, 0))) {
    return std::nullopt;
  }
  // Metadata describes the model as it was exported. Where its scores can be followed but its boxes
  // cannot, it has been changed since.
  if (!lowered.named && (!read_outputs(lowered).problem.empty() ||
                         !find_grids(tracer, table->part(table->columns - 1, 1)).empty())) {
    return std::nullopt;
  }
  Found found{.member = member, .note = "head: taken to hold centres and sizes in pixels"};
  found.decoding.classes = static_cast<int>(table->columns) - first_class;
  found.decoding.add({.columns = static_cast<int>(table->rows),
                      .classes = table->part(first_class, found.decoding.classes).field(),
                      .class_channels = found.decoding.classes,
                      .objectness = table->part(4, first_class - 4).field(),
                      .boxes = table->field(),
                      .box_coding = {.form = BoxCoding::kCenterSize}});
  return found;
}

/// YOLOX's offsets from their cells, beside scores that the graph has changed.
std::optional<Found> find_offsets(LoweredModel& lowered) {
  const Outputs& outputs = read_outputs(lowered);
  if (outputs.layouts.size() != 1) return std::nullopt;
  const Layout& layout = outputs.layout();
  if (!layout.form.is_raw || !layout.objectness.exists() || layout.grids.size() < 2 ||
      layout.form.anchored || layout.classes.value != layout.boxes.value) {
    return std::nullopt;
  }
  Found found{.member = "yolox",
              .decoding = decoding_of(lowered, outputs.layouts),
              .note = "head: the grid is not applied in the graph"};
  for (Level& level : found.decoding.levels) {
    const float x = level.stride_x = stride_of(lowered.input.width, level.columns);
    const float y = level.stride_y = stride_of(lowered.input.height, level.rows);
    level.box_coding = {.form = BoxCoding::kCenterSize, .growth = BoxCoding::kExponential};
    found.decoding.priors[level.first_prior] = {0, 0, x, y, x, y};
  }
  return found;
}

/// The member that decodes in this way. Empty where detectors with another pre-processing do too.
std::string_view member_for(const LoweredModel& lowered, const Outputs& outputs) {
  const Layout& layout = outputs.layout();
  const BoxForm& form = (outputs.candidates ? *outputs.candidates : layout).form;
  const bool joined = layout.classes.value == layout.boxes.value;
  switch (form.sizing) {
    case Sizing::kSquared:
      return layout.keypoints.exists() ? "yolov5" : yolo::anchored_member(lowered);
    case Sizing::kExponential:
      return form.anchored ? "yolov3" : "yolox";
    case Sizing::kDistances:
      if (layout.constant_objectness) return "yolov6";
      if (form.bins == 16 || !lowered.metadata("task").empty()) return "yolov8";
      if (form.from_corner) return "";
      if (form.bins == 17 && (layout.picked || (!joined && layout.classes.column_stride == 1)))
        return "yolo-nas";
      return joined || (layout.picked && form.bins == 1) ? "yolov8" : "";
    default:
      if (!joined) return "";
      if (form.anchored) return "yolov5";
      return layout.objectness.exists() ? "" : "yolov8";
  }
}

/// Whether the head gives one box for each object, and so needs no NMS.
bool is_end_to_end(LoweredModel& lowered, std::string_view member) {
  const Outputs& outputs = read_outputs(lowered);
  if (has_objectness(member) || outputs.suppressed) return false;
  // Such a head's export picks the best boxes, and then the best of all their classes.
  // It gives corners, so beside centres and sizes the name alone does not turn NMS off.
  const bool has_centres =
      outputs.follow_cells() && outputs.layout().form.coding.form == BoxCoding::kCenterSize;
  return yolo::is_one_to_one(lowered, has_centres ? "" : member) ||
         (outputs.by_pairs && outputs.layout().class_ids.exists() &&
          lowered.metadata("end2end") != "False");
}

}  // namespace

std::optional<HeadSpec> read_yolo(LoweredModel& lowered) {
  const Outputs& outputs = read_outputs(lowered);
  const std::string_view named = lowered.model.head.family;
  std::optional<Found> found;
  if (!outputs.follow_cells()) {
    const Tracer tracer(lowered.graph);
    found = yolo::find_raw(lowered, tracer);
    if (!found) found = find_offsets(lowered);
    if (!found)
      found = find_by_shape(lowered, tracer, lowered.named ? named : member_by_metadata(lowered));
    if (!found) return std::nullopt;
  }
  const std::string_view member = lowered.named ? named
                                  : found       ? found->member
                                                : member_for(lowered, outputs);
  if (member.empty()) return std::nullopt;

  HeadSpec spec = spec_of(member);
  if (found) {
    spec.decoding = std::move(found->decoding);
    spec.notes = {std::move(found->note)};
    spec.takes_anchors = found->takes_anchors;
    spec.evidence = std::move(found->evidence);
    if (spec.decoding.levels.front().angles.exists())
      spec.defaults.overlap = Overlap::kProbabilistic;
  } else {
    adopt_outputs(lowered, outputs, spec);
  }
  if (is_end_to_end(lowered, member)) {
    spec.defaults.nms = NmsMode::kNone;
    spec.defaults.multi_label = true;
    const int bins =
        found ? spec.decoding.levels.front().box_coding.bins : outputs.layout().form.bins;
    if (!lowered.named) spec.family = bins > 1 ? "yolov10" : "yolo26";
  }
  // Ultralytics leaves such boxes out, and the older repositories with anchors do not.
  spec.defaults.drops_empty_masks = profile_of(member).boxes == Profile::kDistances &&
                                    spec.outputs.value_or(spec.decoding).prototypes.field.exists();
  yolo::apply_member_rules(lowered, spec);
  return spec;
}

}  // namespace besra::heads
