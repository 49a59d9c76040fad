#include "heads/lift.hpp"

#include "core/text.hpp"
#include "detect/labels.hpp"
#include "heads/geometry.hpp"
#include "heads/profiles.hpp"
#include "heads/table.hpp"

namespace besra::heads {
namespace {

/// Lifts the fields of one level, and notes those that stay behind a node that only serves the
/// head.
class LevelLift {
 public:
  LevelLift(const Tracer& tracer, std::map<std::string, std::string>& declined)
      : tracer_(tracer), declined_(declined) {}

  void lift_scores(Level& level, bool may_change_factors) const {
    if (may_change_factors && level.objectness.exists() &&
        proves_field(tracer_, level, 1, level.objectness, {})) {
      level.objectness = {};  // It is 1 everywhere.
    } else if (may_change_factors && !level.objectness.exists() && split_product(level)) {
      return;
    }
    level.classes = unsquashed(level, level.classes, level.class_channels);
    level.objectness = unsquashed(level, level.objectness, 1);
    for (const Field* field : {&level.classes, &level.objectness}) {
      if (field->exists() && field->squash == Field::kAsIs) decline("scores", *field);
    }
  }

  void lift_rest(AnchoredLevel& anchored) const {
    Level& level = anchored.level;
    level.mask_weights = copied(level, level.mask_weights, level.mask_channels);
    level.uncertainties = unsquashed(level, level.uncertainties, 4);
    level.class_ids = copied(level, level.class_ids, 1);
    if (has_finished_boxes(level)) {
      const auto guess = guess_geometry(tracer_, anchored);
      if (guess && proves_geometry(tracer_, anchored, *guess)) {
        anchored = *guess;
        return;
      }
    }
    level.boxes = copied(level, level.boxes, 4 * level.box_coding.bins);
    level.angles = copied(level, level.angles, level.angle_coding.sine_cosine ? 2 : 1);
    level.keypoints =
        copied(level, level.keypoints, level.keypoint_coding.count * level.keypoint_coding.values);
    if (has_finished_boxes(level) && level.rows > 1) decline("boxes", level.boxes);
  }

 private:
  /// The field in the last place where it is computed rather than copied.
  Field copied(const Level& level, const Field& own, int channels) const {
    if (!own.exists()) return own;
    auto field = fit_field(level, channels, [&](int anchor, int cell, int channel) {
      return tracer_.origin({own.output, own.at(anchor, cell, channel)});
    });
    if (!field || field->output == own.output || tracer_.graph().constant(field->output))
      return own;
    Field raw = own;
    raw.squash = Field::kAsIs;
    if (!proves_field(tracer_, level, channels, raw, std::array{*field})) return own;
    field->squash = own.squash;
    return *field;
  }

  /// The same, or the logits under its sigmoid or softmax: scores are compared faster as those.
  Field unsquashed(const Level& level, const Field& own, int channels) const {
    if (!own.exists()) return own;
    const auto logits =
        own.squash == Field::kAsIs ? find_field(tracer_, level, own, channels) : std::nullopt;
    return logits ? *logits : copied(level, own, channels);
  }

  /// Finds objectness and classes in scores that are a product of two sigmoids.
  bool split_product(Level& level) const {
    const Field own = level.classes;
    if (own.squash != Field::kAsIs) return false;
    const auto factors = [&](int anchor, int cell, int channel) {
      std::vector<Atom> atoms =
          tracer_.formula({own.output, own.at(anchor, cell, channel)}).atoms();
      return atoms.size() == 2 ? atoms : std::vector<Atom>{};
    };
    const std::vector<Atom> first = factors(0, 0, 0);
    if (first.empty()) return false;
    const int shared =
        std::ranges::count(factors(0, 0, level.class_channels - 1), first[0]) > 0 ? 0 : 1;
    std::vector<Field> fields;
    for (const int which : {shared, 1 - shared}) {
      auto field =
          fit_field(level, which == shared ? 1 : level.class_channels,
                    [&](int anchor, int cell, int channel) {
                      const std::vector<Atom> atoms = factors(anchor, cell, channel);
                      return atoms.empty() ? std::nullopt : std::optional(atoms[which].element);
                    });
      if (!field) return false;
      field->squash = Field::kSigmoid;
      fields.push_back(*field);
    }
    if (!proves_field(tracer_, level, level.class_channels, own, fields)) return false;
    level.objectness = fields[0];
    level.classes = fields[1];
    return true;
  }

  void decline(const std::string& what, const Field& field) const {
    const Node* node = tracer_.graph().producer(tracer_.origin({field.output, field.offset}).value);
    if (node == nullptr || tracer_.is_layer_result(node->output())) return;
    declined_.try_emplace(what, fmt::format("the graph computes the {}, since no decoder is proved "
                                            "to match it up to node '{}' ({})",
                                            what, printable(node->name), name_of(node->op)));
  }

  const Tracer& tracer_;
  std::map<std::string, std::string>& declined_;
};

std::vector<std::string> lift_levels(const Graph& graph, Decoding& decoding) {
  const Tracer tracer(graph);
  std::map<std::string, std::string> declined;
  const LevelLift lifter(tracer, declined);
  // All levels must have the same kinds of field.
  std::vector<Level> levels;
  for (const bool may_change_factors : {true, false}) {
    levels = decoding.levels;
    declined.clear();
    for (Level& level : levels) lifter.lift_scores(level, may_change_factors);
    const auto with_objectness = std::ranges::count_if(levels, &Field::exists, &Level::objectness);
    if (with_objectness == 0 || with_objectness == std::ssize(levels)) break;
  }
  const std::vector<Prior> priors = std::exchange(decoding.priors, {});
  decoding.levels.clear();
  for (const Level& level : levels) {
    const auto first = priors.begin() + level.first_prior;
    AnchoredLevel anchored{level, {first, first + level.anchors}};
    lifter.lift_rest(anchored);
    decoding.add(anchored.level, anchored.priors);
  }
  std::vector<std::string> reasons;
  reasons.reserve(declined.size());
  for (auto& [what, reason] : declined) reasons.push_back(std::move(reason));
  return reasons;
}

Selection without_suppression(Selection selection) {
  selection.nms = NmsMode::kNone;
  selection.iou = 1;
  selection.top_k = selection.max_detections = 0;
  return selection;
}

/// Has Besra select from the candidates by the graph's own rule, or else reads the outputs.
std::string lift_selection(const LoweredModel& lowered, HeadSpec& spec) {
  Decoding outputs = *std::exchange(spec.outputs, std::nullopt);
  Selection& defaults = spec.defaults;
  SelectionProof proof = prove_selection(lowered, spec.decoding, outputs, defaults);
  const auto state = [&](const char* setting) {
    spec.evidence[setting] = {Evidence::kStated, "the graph's own selection"};
  };
  const auto take_score = [&](float score, float usual) {
    defaults.score = score > 0 ? score : usual;
    if (score > 0) state("score");
  };
  if (!proof.rule || (lowered.keeps_own_selection && proof.suppresses)) {
    if (outputs.classes == kUncountedClasses && proof.classes > 0) {
      outputs.classes = std::max(spec.decoding.classes, proof.classes);
    }
    take_score(proof.score, defaults.score);
    // The graph has applied its thresholds, in whatever way, so all that it lists has passed.
    if (proof.score > 0) defaults.score = 0;
    spec.decoding = std::move(outputs);
    if (proof.suppresses) defaults = without_suppression(defaults);
    return fmt::format("the graph's own selection runs, since {}", proof.problem);
  }
  if (!proof.selects) return "";

  const Selection& rule = *proof.rule;
  const float usual_score = defaults.score;
  if (proof.suppresses || defaults.nms == NmsMode::kNone) {
    defaults = rule;
    if (rule.max_detections > 0) state("max-detections");
    if (proof.suppresses) state("iou");
  } else {
    // A top-k before the caller's NMS.
    defaults.top_k = rule.max_detections;
    defaults.multi_label = rule.multi_label;
  }
  take_score(rule.score, usual_score);
  return "";
}

}  // namespace

bool has_finished_boxes(const Level& level) {
  const BoxCoding& coding = level.box_coding;
  return level.boxes.exists() && level.stride_x == 0 && level.stride_y == 0 && coding.bins == 1 &&
         coding.form != BoxCoding::kDistances && coding.growth == BoxCoding::kLinear &&
         level.boxes.squash == Field::kAsIs;
}

bool leaves_suppression_to_graph(const Selection& defaults) {
  return defaults.nms == NmsMode::kNone && defaults.iou == 1;
}

void lift(const LoweredModel& lowered, HeadSpec& spec) {
  const std::string selection = spec.outputs ? lift_selection(lowered, spec) : "";
  if (const float least = profile_of(spec.family).least_score; spec.defaults.score < least) {
    spec.defaults.score = least;
    spec.evidence["score"] = {Evidence::kAssumed, "the graph's own threshold keeps nearly all"};
  }
  spec.declined =
      selection.empty() ? lift_levels(lowered.graph, spec.decoding) : std::vector{selection};
}

}  // namespace besra::heads
