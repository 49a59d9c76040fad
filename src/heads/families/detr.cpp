// Detection transformers: for each of a few hundred queries, class scores and a box. No NMS.

#include "heads/families/families.hpp"
#include "heads/table.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

enum class Kind { kDetr, kDeformable, kRealTime, kRoboflow };
constexpr std::array<std::string_view, 4> kNames{"detr", "deformable-detr", "rt-detr", "rf-detr"};

struct Queries {
  Table scores;
  Table boxes;
  /// The boxes are corners in the source image, not centres and sizes in fractions of the input.
  bool in_source = false;
  int kept = 0;  ///< By the network's own top-k, which is left out.
};

/// Whether deformable attention samples the feature maps once for each of this many queries.
bool samples_for(const Graph& graph, int64_t queries) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.as<op::GridSample>() != nullptr && graph.shape(node.inputs[1])[1] == queries;
  });
}

/// Logits and boxes as outputs of their own. Any others, such as hidden states, come later.
std::optional<Queries> find_separate(const Subject& subject, const Tracer& tracer) {
  const std::vector<ValueId> outputs = subject.outputs();
  if (outputs.size() < 2) return std::nullopt;
  const auto first = as_table(subject.graph, outputs[0]);
  const auto second = as_table(subject.graph, outputs[1]);
  if (!first || !second || first->rows != second->rows) return std::nullopt;
  // With four classes both have one shape, but only logits come straight from one layer.
  const auto holds_boxes = [&](const Table& table) {
    return is_probability(tracer, table.at(0, 0)) ||
           tracer.origin(table.at(0, 0)).value != tracer.origin(table.at(0, 3)).value;
  };
  const bool boxes_first = second->columns != 4 || (first->columns == 4 && !holds_boxes(*second));
  const Queries queries{boxes_first ? *second : *first, boxes_first ? *first : *second};
  if (queries.boxes.columns != 4 || !find_grids(tracer, queries.scores).empty()) {
    return std::nullopt;
  }
  // Beside finished scores, anything but sigmoids may be finished corners.
  const bool raw = !is_probability(tracer, queries.scores.at(0, 0)) &&
                   samples_for(subject.graph, queries.boxes.rows);
  const bool known = raw || subject.named || is_probability(tracer, queries.boxes.at(0, 0));
  return known ? std::optional(queries) : std::nullopt;
}

/// The queries from which a top-k over all pairs of query and class picked this score and this box.
std::optional<Queries> before_top_k(const Tracer& tracer, Element score, Element box) {
  const Graph& graph = tracer.graph();
  const Node* top = graph.produced_by<op::TopK>(tracer.origin(score).value);
  const Node* pick = graph.producer(tracer.origin(box).value);
  if (top == nullptr || pick == nullptr ||
      (pick->as<op::GatherElements>() == nullptr && pick->as<op::Gather>() == nullptr)) {
    return std::nullopt;
  }
  const auto boxes = as_table(graph, pick->inputs[0]);
  const int64_t pairs = graph.type(top->inputs[0]).size();
  if (!boxes || boxes->columns != 4 || pairs % boxes->rows != 0 ||
      !is_probability(tracer, {top->inputs[0], 0})) {
    return std::nullopt;
  }
  const int64_t classes = pairs / boxes->rows;
  return Queries{.scores = {top->inputs[0], 0, boxes->rows, classes, classes},
                 .boxes = *boxes,
                 .kept = static_cast<int>(top->as<op::TopK>()->k)};
}

/// Exports that take the source's size, and give labels, scores and boxes in its pixels.
std::optional<Queries> find_finished(const Subject& subject, const Tracer& tracer) {
  std::vector<Element> starts;
  for (const ValueId output : subject.outputs()) {
    const TensorType& type = subject.graph.type(output);
    const bool paddle_rows = type.rank() == 2 && type.shape[1] >= 6;  // Class, score and box.
    for (int64_t i = 0; i < std::min<int64_t>(paddle_rows ? 3 : 1, type.size()); ++i) {
      if (type.dtype == DType::kF32) starts.push_back({output, i});
    }
  }
  for (const Element score : starts) {
    for (const Element box : starts) {
      std::optional<Queries> queries = before_top_k(tracer, score, box);
      if (!queries) continue;
      queries->in_source = true;
      return queries;
    }
  }
  return std::nullopt;
}

/// Ultralytics joins the box to all of the scores, or to the best one and its class.
std::optional<Queries> find_joined(const Subject& subject, const Tracer& tracer) {
  if (subject.outputs().size() != 1 || !contains<op::GridSample>(subject.graph)) return {};
  const auto rows = as_table(subject.graph, subject.outputs()[0]);
  if (!rows || rows->columns <= 4) return std::nullopt;
  const Queries queries =
      before_top_k(tracer, rows->at(0, 4), rows->at(0, 0))
          .value_or(Queries{rows->part(4, rows->columns - 4), rows->part(0, 4)});
  const bool known = is_probability(tracer, queries.boxes.at(0, 0)) &&
                     is_probability(tracer, queries.scores.at(0, queries.scores.columns - 1));
  return known ? std::optional(queries) : std::nullopt;
}

std::optional<Queries> find_queries(const Subject& subject, const Tracer& tracer) {
  if (subject.takes(InputRole::kSourceSizeWh) || subject.takes(InputRole::kScaleHw)) {
    if (auto finished = find_finished(subject, tracer)) return finished;
  }
  return subject.outputs().size() == 1 ? find_joined(subject, tracer)
                                       : find_separate(subject, tracer);
}

/// Whether each query's box is an offset from a point of its own. DETR's are not, and it alone
/// scores by a softmax.
bool has_reference_points(const Tracer& tracer, const Table& boxes) {
  const Graph& graph = tracer.graph();
  const auto x = tracer.formula(boxes.at(0, 0)).as_atom();
  const auto width = tracer.formula(boxes.at(0, 2)).as_atom();
  if (!x || !width || x->element.value != width->element.value) return true;
  const Node* sum = graph.produced_by<op::Binary>(x->element.value);
  return sum != nullptr &&
         std::ranges::all_of(sum->inputs, [&](ValueId id) { return graph.type(id).size() > 4; });
}

Kind kind_of(const Tracer& tracer, const Queries& queries) {
  const Graph& graph = tracer.graph();
  const int64_t rows = queries.boxes.rows;
  if (queries.kept > 0 || queries.scores.value == queries.boxes.value) return Kind::kRealTime;
  if (!samples_for(graph, rows) && !has_reference_points(tracer, queries.boxes)) return Kind::kDetr;
  // The rest are read alike, so what follows only chooses the profile. The real-time kinds pick
  // their queries by a top-k and sample for those alone. The others sample for every cell too.
  int samples_for_cells = 0;
  int samples_for_queries = 0;
  bool picks_queries = false;
  for (const Node& node : graph.nodes()) {
    picks_queries |= node.as<op::TopK>() != nullptr && node.as<op::TopK>()->k == rows;
    if (node.as<op::GridSample>() == nullptr) continue;
    samples_for_cells += graph.shape(node.inputs[1])[1] > rows ? 1 : 0;
    samples_for_queries += graph.shape(node.inputs[1])[1] == rows ? 1 : 0;
  }
  const bool real_time = samples_for_cells > 0 ? samples_for_queries > 2 * samples_for_cells
                                               : samples_for_queries > 0 || picks_queries;
  if (!real_time) return Kind::kDeformable;
  return embeds_patches(graph) ? Kind::kRoboflow : Kind::kRealTime;
}

Preprocess preprocess_of(Kind kind, const Subject& subject) {
  Preprocess preprocess = profile_of(kNames.at(static_cast<int>(kind))).preprocess;
  if (kind != Kind::kRealTime) return preprocess;
  if (subject.takes(InputRole::kScaleHw)) preprocess.interpolation = Interpolation::kBicubic;
  if (subject.outputs().size() == 1) preprocess.interpolation = Interpolation::kBilinear;
  // Backbones of the DINO line keep the statistics that they were trained with.
  return embeds_patches(subject.graph) ? with_imagenet_statistics(preprocess) : preprocess;
}

}  // namespace

std::optional<Reading> read_detr(Subject& subject) {
  const Tracer tracer(subject.graph);
  const std::optional<Queries> queries = find_queries(subject, tracer);
  if (!queries) return std::nullopt;
  const auto named = std::ranges::find(kNames, subject.model.head.family) - kNames.begin();
  const Kind kind = subject.named ? static_cast<Kind>(named) : kind_of(tracer, *queries);

  const Table& scores = queries->scores;
  const Grid list{.columns = static_cast<int>(scores.rows)};
  Level level{.columns = list.columns,
              .classes = find_field(tracer, scores, list).value_or(scores.field()),
              .class_channels = static_cast<int>(scores.columns),
              .boxes = queries->boxes.field()};
  if (!is_probability(tracer, scores.at(0, 0))) {
    level.classes = scores.field(kind == Kind::kDetr ? Field::kSoftmax : Field::kSigmoid);
  }
  if (kind == Kind::kDetr) level.background = level.class_channels - 1;
  if (level.background == 0) return std::nullopt;

  Reading reading = reading_of(kNames.at(static_cast<int>(kind)));
  reading.preprocess = preprocess_of(kind, subject);
  reading.defaults.max_detections = queries->kept > 0 ? queries->kept : list.columns;
  reading.decoding.classes = kind == Kind::kDetr ? level.background : level.class_channels;
  if (queries->in_source) {
    reading.decoding.space = Decoding::Space::kSourcePixels;
    reading.decoding.add(level);
  } else {
    level.box_coding.form = BoxCoding::kCenterSize;
    reading.decoding.add(level, fractions_of(subject.input));
  }
  return reading;
}

}  // namespace besra::heads
