// Detection transformers: for each of a few hundred queries, class scores and a box. No NMS.

#include "heads/families/detr_masks.hpp"
#include "heads/families/families.hpp"
#include "heads/read.hpp"
#include "heads/traits.hpp"

namespace besra::heads {
namespace {

enum class Kind { kDetr, kDeformable, kRealTime, kRoboflow };
constexpr std::array<std::string_view, 4> kNames{"detr", "deformable-detr", "rt-detr", "rf-detr"};

/// Whether deformable attention samples the feature maps once for each of this many queries.
bool samples_for(const Graph& graph, int64_t queries) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.as<op::GridSample>() != nullptr && graph.shape(node.inputs[1])[1] == queries;
  });
}

/// Logits and boxes as outputs of their own. Any others, such as hidden states, come later.
Outputs find_logits(const LoweredModel& lowered, const Sampler& sampler) {
  const Tracer& tracer = sampler.tracer();
  const std::vector<ValueId> outputs = lowered.outputs();
  if (outputs.size() < 2) return {};
  const auto first = as_table(lowered.graph, outputs[0]);
  const auto second = as_table(lowered.graph, outputs[1]);
  if (!first || !second || first->rows != second->rows) return {};
  // With four classes both have one shape. Where their names do not tell, only logits come straight
  // from one layer.
  const auto holds_boxes = [&](const Table& table) {
    const std::string& name = lowered.model.network.outputs[1].name;
    if (name == "pred_boxes" || name == "logits" || name == "labels") return name == "pred_boxes";
    return tracer.formula(table.at(0, 0)).is_squashed() ||
           tracer.origin(table.at(0, 0)).value != tracer.origin(table.at(0, 3)).value;
  };
  const bool boxes_first = second->columns != 4 || (first->columns == 4 && !holds_boxes(*second));
  Layout layout{.boxes = boxes_first ? *first : *second, .classes = boxes_first ? *second : *first};
  if (layout.boxes.columns != 4 || !find_grids(tracer, layout.classes).empty()) return {};
  const auto is_activated = [&](const Atom& atom) {
    return atom.kind != Atom::kPlain ||
           lowered.graph.produced_by<op::Unary>(atom.element.value) != nullptr;
  };
  const std::vector<Atom> logit = tracer.formula(layout.classes.at(0, 0)).atoms();
  if (!logit.empty() && std::ranges::all_of(logit, is_activated)) return {};

  layout.form = find_box_form(sampler, layout.boxes);
  if (layout.form.source == BoxForm::kUnknown) {
    // D-FINE and RF-DETR refine boxes in more steps than can be followed. They stay fractions.
    const Formula x = tracer.formula(layout.boxes.at(0, 0));
    const bool is_scaled =
        std::ranges::any_of(x.terms(), [](const auto& term) { return std::abs(term.second) > 8; });
    const bool is_plain =
        std::ranges::count(x.atoms(), Atom::kSigmoid, &Atom::kind) == std::ssize(x.atoms());
    if (is_scaled || is_plain || !(lowered.named || samples_for(lowered.graph, layout.boxes.rows)))
      return {};
    if (!layout.form.seems_corners) layout.form.coding.form = BoxCoding::kCenterSize;
    layout.form.units = fractions_in(lowered.input);
  }
  return layout.form.source == BoxForm::kCells ? Outputs{} : Outputs{.layouts = {layout}};
}

bool takes_source_size(const LoweredModel& lowered) {
  return lowered.takes(InputRole::kSourceSizeWh) || lowered.takes(InputRole::kScaleHw);
}

/// Outputs whose scores are finished. A guess takes a named head's boxes for fractions.
Outputs find_scores(LoweredModel& lowered, bool may_guess) {
  Outputs outputs = read_outputs(lowered);
  if (!outputs.hold_boxes() || outputs.follow_cells()) return {};
  const Layout& layout = outputs.layout();
  if (layout.form.source == BoxForm::kQueries) return outputs;
  // An export that takes the source's size, and picks its best pairs of query and class, gives
  // corners in the source's pixels. A convolutional detector would have feature maps behind them.
  const Layout& queries = outputs.candidates.value_or(layout);
  if (layout.picked && !outputs.suppressed && takes_source_size(lowered) && queries.grids.empty()) {
    outputs.set_units({Decoding::Space::kSourcePixels});
    return outputs;
  }
  if (!lowered.named || !may_guess || layout.classes.value == layout.boxes.value || layout.picked)
    return {};
  if (!layout.form.seems_corners) outputs.layouts.front().form.coding.form = BoxCoding::kCenterSize;
  outputs.set_units(fractions_in(lowered.input));
  return outputs;
}

/// Whether each query's box is an offset from a point of its own. DETR's are not, and it alone
/// scores by a softmax.
bool has_reference_points(const Tracer& tracer, const Layout& layout) {
  if (layout.form.source != BoxForm::kQueries) return true;
  const Graph& graph = tracer.graph();
  const std::vector<Atom> atoms =
      (tracer.formula(layout.boxes.at(0, 0)) + tracer.formula(layout.boxes.at(0, 2)) * 3).atoms();
  if (atoms.front().element.value != atoms.back().element.value) return true;
  const Node* sum = graph.produced_by<op::Binary>(atoms.front().element.value);
  return sum != nullptr &&
         std::ranges::all_of(sum->inputs, [&](ValueId id) { return graph.type(id).size() > 4; });
}

Kind kind_of(const LoweredModel& lowered, const Tracer& tracer, const Outputs& outputs) {
  const Graph& graph = lowered.graph;
  const Layout& queries = outputs.candidates ? *outputs.candidates : outputs.layout();
  const int64_t rows = queries.boxes.rows;
  const Formula score = tracer.formula(queries.classes.at(0, 0));
  if (score.is_squashed() ? score.atoms().front().kind == Atom::kSoftmax
                          : !samples_for(graph, rows) && !has_reference_points(tracer, queries)) {
    return Kind::kDetr;
  }
  if (outputs.layout().picked && takes_source_size(lowered)) return Kind::kRealTime;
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

Preprocess preprocess_of(Kind kind, const LoweredModel& lowered) {
  Preprocess preprocess = profile_of(kNames.at(static_cast<int>(kind))).preprocess;
  if (kind != Kind::kRealTime) return preprocess;
  if (lowered.takes(InputRole::kScaleHw)) preprocess.interpolation = Interpolation::kBicubic;
  if (lowered.outputs().size() == 1) preprocess.interpolation = Interpolation::kBilinear;
  // Backbones of the DINO line keep the statistics that they were trained with.
  return embeds_patches(lowered.graph) ? with_imagenet_statistics(preprocess) : preprocess;
}

}  // namespace

std::optional<HeadSpec> read_detr(LoweredModel& lowered) {
  const Sampler sampler(lowered);
  Outputs outputs = find_scores(lowered, false);
  Outputs logits = outputs.layouts.empty() ? find_logits(lowered, sampler) : Outputs{};
  const bool has_logits = !logits.layouts.empty();
  if (outputs.layouts.empty())
    outputs = has_logits ? std::move(logits) : find_scores(lowered, true);
  if (outputs.layouts.empty()) return std::nullopt;
  const auto named = std::ranges::find(kNames, lowered.model.head.family) - kNames.begin();
  const Kind kind =
      lowered.named ? static_cast<Kind>(named) : kind_of(lowered, sampler.tracer(), outputs);

  HeadSpec spec = spec_of(kNames.at(static_cast<int>(kind)));
  spec.preprocess = preprocess_of(kind, lowered);
  const Layout& layout = outputs.layout();
  spec.defaults.max_detections = static_cast<int>(layout.boxes.rows);
  // Ultralytics has one threshold for all its models, and keeps each box's best class unless the
  // export picks pairs.
  if (!lowered.metadata("task").empty()) spec.defaults.score = profile_of("yolov8").defaults.score;
  if (layout.classes.value == layout.boxes.value && !layout.picked)
    spec.defaults.multi_label = false;
  if (!lowered.named && kind != Kind::kDetr && !lowered.model.preprocess &&
      lowered.metadata("task").empty()) {
    spec.evidence["head"] = {Evidence::kAssumed, "by its attention and its backbone"};
  }
  if (has_logits) read_query_masks(lowered, outputs.layouts.front());
  // Transformers' processor leaves out an object whose mask is empty, and RF-DETR's own keeps it.
  spec.defaults.drops_empty_masks =
      layout.mask_weights.exists() && lowered.model.network.outputs[0].name == "logits";
  adopt_outputs(lowered, outputs, spec);
  if (layout.class_ids.exists()) return spec;

  // The last class of DETR's softmax is "no object", unless the graph has cut that off.
  const Table& scores = layout.classes;
  const std::vector<Atom> atoms =
      sampler.tracer().formula(scores.at(0, scores.columns - 1)).atoms();
  const bool has_background =
      kind == Kind::kDetr &&
      (has_logits ||
       (!atoms.empty() &&
        atoms[0].element.index / std::max<int64_t>(atoms[0].step, 1) % atoms[0].count ==
            atoms[0].count - 1));
  if (has_background && scores.columns == 1) return std::nullopt;
  for (Decoding* decoding : {&spec.decoding, spec.outputs ? &*spec.outputs : nullptr}) {
    if (decoding == nullptr || decoding->levels.empty()) continue;
    Level& level = decoding->levels.front();
    if (has_logits) level.classes.squash = kind == Kind::kDetr ? Field::kSoftmax : Field::kSigmoid;
    if (has_background) level.background = --decoding->classes;
  }
  return spec;
}

}  // namespace besra::heads
