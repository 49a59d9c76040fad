#include "heads/families/yolo/yolo.hpp"

#include "heads/families/families.hpp"
#include "heads/metadata.hpp"
#include "heads/selection.hpp"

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
std::string_view member_by_metadata(const Subject& subject) {
  const std::vector<ValueId> outputs = subject.outputs();
  if (outputs.size() != 1 || subject.metadata("stride").empty()) return "";
  const Shape& shape = subject.graph.shape(outputs.front());
  const auto classes = std::ssize(subject.model.labels);
  if (shape.size() != 3) return "";
  if (subject.metadata("task").empty()) return shape[2] == 5 + classes ? "yolov5" : "";
  return subject.metadata("task") == "detect" && shape[1] == 4 + classes ? "yolov8" : "";
}

/// For a list of rows whose making cannot be followed.
std::optional<Found> find_by_shape(const Subject& subject, const Tracer& tracer,
                                   std::string_view member) {
  const std::vector<ValueId> outputs = subject.outputs();
  if (outputs.size() != 1 || member.empty()) return std::nullopt;
  if (is_one_of(member, {"yolov10", "yolo26"})) {
    if (auto rows = read_box_list(subject))
      return Found{member, *std::move(rows), "head: as named"};
  }
  std::optional<Table> table = as_table(subject.graph, outputs.front());
  if (!table) return std::nullopt;
  if (table->columns > table->rows) table = table->transposed();
  const int first_class = has_objectness(member) ? 5 : 4;
  if (table->columns <= first_class) return std::nullopt;
  // What a convolution or a sigmoid gives is not yet in pixels.
  if (subject.graph.produced_by<op::Conv>(tracer.origin(table->at(0, 0)).value) != nullptr ||
      is_probability(tracer, table->at(0, 0))) {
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

/// The sizes of the graph's top-k layers, without those that only pick a best class.
std::vector<int> top_k_sizes(const Graph& graph) {
  std::vector<int> sizes;
  for (const Node& node : graph.nodes()) {
    const auto* top = node.as<op::TopK>();
    if (top != nullptr && top->k > 1) sizes.push_back(static_cast<int>(top->k));
  }
  return sizes;
}

/// Whether the tail only picks and scales the boxes on their way to its NMS.
bool leaves_boxes_in_place(const Network& tail) {
  std::string boxes;
  for (auto layer = tail.layers.rbegin(); layer != tail.layers.rend(); ++layer) {
    if (layer->type != "NonMaxSuppression") {
      if (boxes.empty() || std::ranges::count(layer->outputs, boxes) == 0) continue;
      if (!is_one_of(layer->type, {"Gather", "GatherND", "Mul", "Div", "Unsqueeze"})) return false;
    }
    boxes = layer->inputs.front();
  }
  return std::ranges::count(tail.inputs, boxes, &TensorInfo::name) > 0;
}

/// A graph makes NMS keep classes apart by moving each class's boxes somewhere else.
bool mixes_classes(const Subject& subject, const Tracer& tracer, const GraphNms& nms) {
  // Ultralytics first drops the low scores, which hides the boxes from the tracer.
  if (!nms.boxes.exists() && export_argument(subject.model, "nms") == "True") {
    return subject.tail && leaves_boxes_in_place(*subject.tail);
  }
  if (nms.scores.columns != 1) return false;
  return std::ranges::all_of(tracer.formula(nms.boxes.at(0, 0)).terms(), [&](const auto& term) {
    return term.first.empty() ||
           tracer.graph().type(term.first.front().element.value).dtype == DType::kF32;
  });
}

void choose_selection(const Subject& subject, const Tracer& tracer, Reading& reading) {
  Selection& selection = reading.defaults;
  if (reading.decoding.levels.front().angles.exists()) selection.overlap = Overlap::kProbabilistic;
  if (const auto nms = find_nms(subject, selection)) {
    selection = nms->selection;
    if (mixes_classes(subject, tracer, *nms)) selection.nms = NmsMode::kAgnostic;
    reading.notes.emplace_back("head: the network's NMS is left out, and gives the defaults");
    return;
  }
  // Ultralytics spells the NMS of rotated boxes with a top-k and a matrix.
  if (has_objectness(reading.family) || export_argument(subject.model, "nms") == "True") return;
  const std::vector<int> sizes = top_k_sizes(subject.graph);
  if (sizes.empty() && !yolo::is_one_to_one(subject, reading.family)) return;
  selection.nms = NmsMode::kNone;
  // The second top-k is over every class of the boxes that the first has kept.
  selection.multi_label = sizes.size() != 1;
  if (!sizes.empty()) selection.max_detections = sizes.back();
  if (!subject.named) {
    reading.family = reading.decoding.levels.front().box_coding.bins > 1 ? "yolov10" : "yolo26";
  }
}

}  // namespace

std::optional<Reading> read_yolo(Subject& subject) {
  const Tracer tracer(subject.graph);
  std::optional<Found> found = yolo::find_decoded(subject, tracer);
  if (!found) found = yolo::find_raw(subject, tracer);
  if (!found)
    found = find_by_shape(
        subject, tracer,
        subject.named ? std::string_view(subject.model.head.family) : member_by_metadata(subject));
  if (!found) return std::nullopt;

  Reading reading = reading_of(subject.named ? subject.model.head.family : found->member);
  reading.decoding = std::move(found->decoding);
  reading.notes = {std::move(found->note)};
  reading.takes_anchors = found->takes_anchors;
  reading.evidence = std::move(found->evidence);
  choose_selection(subject, tracer, reading);
  yolo::apply_member_rules(subject, reading);
  return reading;
}

}  // namespace besra::heads
