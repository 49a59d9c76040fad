#include "heads/scored_boxes.hpp"

#include "heads/selection.hpp"

namespace besra::heads {
namespace {

/// The table from which this one's rows were picked by their scores, if they were.
std::optional<Table> before_picking(const Tracer& tracer, const Table& table) {
  const Node* pick = tracer.graph().produced_by<op::Gather>(tracer.origin(table.at(0, 0)).value);
  const auto whole = pick != nullptr ? as_table(tracer.graph(), pick->inputs[0]) : std::nullopt;
  return whole && whole->columns == table.columns ? whole : std::nullopt;
}

std::optional<ScoredBoxes> entering_nms(const Subject& subject, const Tracer& tracer,
                                        const Selection& defaults) {
  const std::optional<GraphNms> nms = find_nms(subject, defaults);
  if (!nms || !nms->boxes.exists() || nms->center_size || nms->squash != Field::kAsIs) return {};
  // The first of several is a two-stage detector's, and chooses mere proposals.
  if (std::ranges::count(subject.tail->layers, "NonMaxSuppression", &Layer::type) > 1) return {};

  ScoredBoxes found{nms->boxes, nms->scores, nms->selection};
  // An exporter's threshold is there to bound the output, not to choose what is worth showing.
  found.selection.score = std::max(found.selection.score, defaults.score);
  found.selection.multi_label = false;
  const auto boxes = before_picking(tracer, found.boxes);
  const auto scores = before_picking(tracer, found.scores);
  if (boxes && scores && boxes->rows == scores->rows) {
    found.selection.top_k = static_cast<int>(found.boxes.rows);
    found.boxes = *boxes;
    found.scores = *scores;
  }
  return found;
}

}  // namespace

std::optional<ScoredBoxes> find_scored_boxes(const Subject& subject, const Tracer& tracer,
                                             const Selection& defaults) {
  if (subject.tail) return entering_nms(subject, tracer, defaults);
  const std::vector<ValueId> outputs = subject.outputs();
  if (outputs.size() != 2) return std::nullopt;
  for (const int first : {0, 1}) {
    const auto boxes = as_table(subject.graph, outputs[first]);
    auto scores = as_table(subject.graph, outputs[1 - first]);
    if (!boxes || !scores || boxes->columns != 4 || is_score(tracer, boxes->at(0, 0))) continue;
    if (scores->rows != boxes->rows) scores = scores->transposed();
    if (scores->rows == boxes->rows && is_score(tracer, scores->at(0, 0))) {
      return ScoredBoxes{*boxes, *scores, defaults};
    }
  }
  return std::nullopt;
}

std::optional<Layout> find_layout(const Tracer& tracer, const ScoredBoxes& found, Size input) {
  std::vector<Grid> grids = find_grids(tracer, found.scores);
  if (grids.empty()) grids = find_grids(tracer, found.boxes);
  const auto form =
      grids.empty() ? std::nullopt : find_box_form(tracer, found.boxes, grids[0], input);
  if (!form) return std::nullopt;
  return Layout{
      .grids = std::move(grids), .form = *form, .boxes = found.boxes, .classes = found.scores};
}

bool measures_from_corner(const Tracer& tracer, const Layout& layout) {
  return layout.form.corners && layout.form.origin == BoxForm::kDistances &&
         tracer.formula(layout.boxes.at(0, 0)).constant() == 0;
}

Decoding decode_scored_boxes(const Tracer& tracer, const ScoredBoxes& found, Size input) {
  Decoding decoding{.classes = static_cast<int>(found.scores.columns)};
  if (const auto layout = find_layout(tracer, found, input)) {
    add_levels(decoding, tracer, *layout);
  } else {
    decoding.add({.columns = static_cast<int>(found.boxes.rows),
                  .classes = found.scores.field(),
                  .class_channels = decoding.classes,
                  .boxes = found.boxes.field()});
  }
  return decoding;
}

}  // namespace besra::heads
