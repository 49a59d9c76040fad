// The proof that Besra's own selection can take the place of a graph's top-k or NMS.

#include <set>

#include "core/text.hpp"
#include "detect/candidate.hpp"
#include "detect/labels.hpp"
#include "detect/stages.hpp"
#include "heads/layout.hpp"
#include "heads/planting.hpp"

namespace besra::heads {
namespace {

/// No planted score is this low, and those of all other candidates are.
constexpr float kLeastScore = 1e-3F;

std::vector<ValueId> values_read(const Decoding& decoding) {
  std::set<ValueId> values;
  for (const Level& level : decoding.levels) {
    for (const auto member : kLevelFields) {
      if ((level.*member).exists()) values.insert((level.*member).output);
    }
  }
  return {values.begin(), values.end()};
}

int count_candidates(const Decoding& decoding) {
  int count = 0;
  for (const Level& level : decoding.levels) count += level.size();
  return count;
}

/// The numbers that the dropped nodes select by.
struct Criteria {
  float score = 0;  ///< The highest threshold.
  std::set<float> ious;
  int top_k = 0;      ///< Before an NMS.
  int per_class = 0;  ///< The most of each class that an NMS of several keeps.
  bool selects = false;
  const Node* other_test = nullptr;  ///< A comparison of anything but scores or integers.
  bool compares_scores = false;
  const Node* class_test = nullptr;  ///< A node that may treat one class unlike the others.
  /// The room of an NMS's list that is in order of class, not of score.
  int64_t rows_by_class = 0;
};

void add_comparison(Criteria& criteria, const Tracer& tracer, const Node& node, bool rotated) {
  const Graph& graph = tracer.graph();
  const bool first_is_limit = !!graph.constant(node.inputs[0]);
  const Tensor& limit = graph.constant(node.inputs[first_is_limit ? 0 : 1]);
  const Formula tested = tracer.formula({node.inputs[first_is_limit ? 1 : 0], 0});
  if (tracer.is_index(tested)) return;
  const float threshold = limit && limit.size() == 1 ? limit.values<float>()[0] : NAN;
  if (is_score(tested) && threshold < 1) {
    criteria.score = std::max(criteria.score, threshold);
    criteria.compares_scores |= threshold > 0;
  } else if (!rotated) {
    criteria.other_test = &node;
  } else if (threshold > 0 && threshold < 1) {
    // The NMS of rotated boxes is spelled out, with a matrix of their overlaps.
    criteria.ious.insert(threshold);
  }
}

/// Whether the node compares an integer of each row, or looks one up in a table of the classes'
/// size.
bool may_test_class(const Tracer& tracer, const Node& node, int classes) {
  const Graph& graph = tracer.graph();
  if (node.inputs.size() != 2) return false;
  const Tensor& first = graph.constant(node.inputs[0]);
  const Tensor& second = graph.constant(node.inputs[1]);
  if (const auto* gather = node.as<op::Gather>())
    return first && first.shape()[gather->axis] <= classes + 1;
  if (const auto* gather = node.as<op::GatherElements>())
    return first && first.shape()[gather->axis] <= classes + 1;
  const auto* binary = node.as<op::Binary>();
  const ValueId tested = node.inputs[first ? 1 : 0];
  if (binary == nullptr || binary->kind < op::Binary::kEqual || graph.type(tested).size() < 2)
    return false;
  // A sum is a count, such as that of the better boxes that overlap one.
  if (graph.produced_by<op::Reduce>(tracer.origin({tested, 0}).value) != nullptr) return false;
  if (is_float(graph.type(tested).dtype)) return tracer.is_index(tracer.formula({tested, 0}));
  if (graph.type(tested).dtype == DType::kBool) return false;
  // The lowering holds the numbers of rows against a count, and indices against 0 or -1.
  const Tensor& limit = first ? first : second;
  const bool is_lowerings = binary->kind == op::Binary::kLess && limit &&
                            (limit.size() == 1 ? number_at(limit, 0) == (first ? -1 : 0) : !!first);
  return !is_lowerings;
}

Criteria find_criteria(const Graph& graph, const DroppedNodes& dropped, int classes, bool rotated) {
  const Tracer tracer(graph, Loosely{});
  Criteria criteria;
  std::map<ValueId, const Node*> tested;  // The values that follow from a test of classes.
  for (const Node* node : dropped.nodes()) {
    // What only serves as an index, as in a rounded division, decides no row's fate.
    const bool indexes =
        node->as<op::Gather>() != nullptr || node->as<op::GatherElements>() != nullptr;
    const Node* test = may_test_class(tracer, *node, classes) ? node : nullptr;
    for (const ValueId id : std::span(node->inputs).first(indexes ? 1 : node->inputs.size())) {
      if (const auto found = tested.find(id); found != tested.end()) test = found->second;
    }
    if (test != nullptr) {
      for (const ValueId id : node->outputs) tested[id] = test;
      const bool selects = node->as<op::Compact>() != nullptr || node->as<op::Nms>() != nullptr ||
                           node->as<op::TopK>() != nullptr;
      const bool is_result = std::ranges::count(graph.outputs(), node->output()) > 0;
      if (selects || is_result || graph.type(node->output()).dtype == DType::kF32)
        criteria.class_test = test;
    }
    const auto* binary = node->as<op::Binary>();
    if (binary != nullptr && binary->kind >= op::Binary::kEqual &&
        graph.type(node->inputs[0]).dtype == DType::kF32 && graph.type(node->output()).size() > 0) {
      add_comparison(criteria, tracer, *node, rotated);
    } else if (const auto* nms = node->as<op::Nms>()) {
      // The threshold of an NMS that keeps equal scores is one step below the number in the file.
      if (nms->score > 0 && nms->score < 1)
        criteria.score = std::max(criteria.score, std::round(nms->score * 1e6F) / 1e6F);
      criteria.ious.insert(nms->iou);
      const Shape& scores = graph.shape(node->inputs[1]);
      if (scores[1] > 1) criteria.rows_by_class = scores[1] * nms->limit;
      if (scores[1] > 1 && nms->limit < scores[2])
        criteria.per_class = static_cast<int>(nms->limit);
    } else if (const auto* top = node->as<op::TopK>();
               top != nullptr && (top->k > 1 || graph.type(node->output()).size() == 1)) {
      const int64_t kept = graph.type(node->output()).size();
      if (criteria.ious.empty() && criteria.top_k == 0 &&
          kept < graph.type(node->inputs[0]).size()) {
        criteria.top_k = static_cast<int>(kept);
      }
      criteria.selects = true;
      criteria.rows_by_class = 0;
    }
    criteria.selects |= node->as<op::Compact>() != nullptr || !criteria.ious.empty();
  }
  criteria.selects |= criteria.score > 0;
  return criteria;
}

/// Each rule that the criteria may be a part of, the likeliest first.
std::vector<Selection> possible_rules(const Criteria& criteria, Selection usual,
                                      const Decoding& candidates, int limit) {
  std::vector<Selection> rules;
  const auto vary = [&](auto member, const auto& choices) {
    for (Selection rule : std::exchange(rules, {})) {
      for (const auto& choice : choices) {
        rule.*member = choice;
        rules.push_back(rule);
      }
    }
  };
  usual.nms = NmsMode::kNone;
  usual.matrix.reset();
  if (!usual.top_k_per_level) usual.top_k = criteria.ious.empty() ? 0 : criteria.top_k;
  if (criteria.per_class > 0 && criteria.per_class < limit) {
    for (int id = 0; id < candidates.classes; ++id) usual.per_class[id].top_k = criteria.per_class;
  }
  usual.score = criteria.score;
  rules = {usual};
  vary(&Selection::multi_label, std::array{false, true});
  if (!criteria.ious.empty()) {
    vary(&Selection::iou, criteria.ious);
    vary(&Selection::nms, std::array{NmsMode::kClass, NmsMode::kAgnostic});
    if (!candidates.levels.front().angles.exists()) {
      vary(&Selection::overlap,
           std::array{Overlap::kIou, Overlap::kIouInclusive, Overlap::kIouInclusiveInSource});
    }
  }
  for (Selection& rule : rules) {
    const int64_t most =
        int64_t{count_candidates(candidates)} * (rule.multi_label ? candidates.classes : 1);
    rule.max_detections = limit < most ? limit : 0;
  }
  return rules;
}

/// Reads one run of the dropped nodes through a decoding.
class Results {
 public:
  Results(const Decoding& decoding, const std::map<ValueId, Tensor>& values,
          const Placement& placement)
      : decoding_(decoding), placement_(placement), addresses_(values.rbegin()->first + 1) {
    for (const auto& [id, tensor] : values) addresses_[id] = tensor.values<float>().data();
  }

  std::vector<Candidate> select(Selection rule) {
    const auto [found, is_new] = found_.try_emplace(rule.multi_label);
    if (is_new)
      found->second = find_candidates(decoding_, addresses_,
                                      {.score = kLeastScore, .multi_label = rule.multi_label});
    std::vector<Candidate> passed;
    std::ranges::copy_if(found->second, std::back_inserter(passed),
                         [&](const Candidate& c) { return c.score > rule.score; });
    return suppress(std::move(passed), rule, overlap_rule(rule, placement_)).items;
  }

  /// All that a caller would see of a detection, in numbers of about the size of pixels.
  std::vector<float> numbers(const Candidate& candidate) const {
    const Level& level = decoding_.levels[candidate.level];
    const ToSource way = way_to_source(decoding_.space, placement_);
    const Outline box = way.box(level, candidate.outline);
    std::vector<float> all{static_cast<float>(candidate.class_id),
                           1000 * candidate.score,
                           box.x1,
                           box.y1,
                           box.x2,
                           box.y2,
                           100 * candidate.outline.angle};
    std::vector<float> extras(level.extras());
    const FloatOutputs read{addresses_.data()};
    CandidateReader(level, decoding_.priors.data(), read, candidate.index)
        .read_extras(extras.data());
    for (int i = 0; i < level.extras(); ++i) {
      const int axis = i < 3 * level.keypoint_coding.count ? i % 3 : 2;
      all.push_back(axis == 0 ? way.x(extras[i]) : axis == 1 ? way.y(extras[i]) : 100 * extras[i]);
    }
    return all;
  }

 private:
  const Decoding& decoding_;
  Placement placement_;
  std::vector<const float*> addresses_;
  std::map<bool, std::vector<Candidate>> found_;
};

}  // namespace

SelectionProof prove_selection(const LoweredModel& lowered, const Decoding& candidates,
                               const Decoding& outputs, const Selection& usual) {
  const Graph& graph = lowered.graph;
  std::vector<ValueId> scores;
  scores.reserve(candidates.levels.size());
  for (const Level& level : candidates.levels) scores.push_back(level.classes.output);
  const DroppedNodes dropped(graph, values_read(candidates), scores, values_read(outputs));
  const Criteria criteria =
      find_criteria(graph, dropped, candidates.classes, outputs.levels.front().angles.exists());
  SelectionProof proof{
      .selects = criteria.selects, .suppresses = !criteria.ious.empty(), .score = criteria.score};
  const auto declined = [&](std::string problem) {
    proof.problem = std::move(problem);
    return proof;
  };
  if (candidates.levels.empty()) return declined("its results are not copies of its candidates");
  if (criteria.other_test != nullptr) {
    return declined(
        fmt::format("node '{}' tests more than a score", printable(criteria.other_test->name)));
  }
  if (criteria.class_test != nullptr && criteria.compares_scores) {
    return declined(fmt::format("node '{}' may give a class a threshold of its own",
                                printable(criteria.class_test->name)));
  }
  const int limit = count_candidates(outputs);
  if (limit < criteria.rows_by_class)
    return declined("it keeps the first classes, not the best boxes");
  Planter planter(lowered, candidates, dropped, proof.score,
                  proof.suppresses ? *criteria.ious.begin() : 0.5F);
  if (!planter.can_plant()) return declined("it ranks by other scores than those that it gives");

  // So few are planted at a time that the limits hide none of them, in as many runs as that takes.
  constexpr int64_t kMostElements = 1 << 22;
  const int room = std::max(
      std::min({criteria.class_test != nullptr ? limit / 3 : limit * 2 / 3,
                count_candidates(candidates) / 2, criteria.top_k > 0 ? criteria.top_k / 2 : limit}),
      1);
  const int step = static_cast<int>(ceil_div(planter.pairs(), room));
  const int64_t elements =
      int64_t{count_candidates(candidates)} * (candidates.levels.front().class_channels + 4);
  const int64_t runs = std::min<int64_t>(step, std::max<int64_t>(kMostElements / elements, 2));

  Decoding listed = outputs;
  listed.classes = std::max(listed.classes, kUncountedClasses);
  const Placement placement = made_up_placement(lowered.input);
  std::vector<Selection> rules = possible_rules(criteria, usual, candidates, limit);
  bool saw_any = false;
  // Where a class may be special, each must be seen to come through.
  constexpr int kMostRuns = 24;
  std::set<int> unseen;
  for (int id = 0; criteria.class_test != nullptr && id < candidates.classes; ++id)
    unseen.insert(id);
  unseen.erase(candidates.levels.front().background);
  for (int run = 0;
       !rules.empty() && (run < runs || (!unseen.empty() && run < std::min(4 * step, kMostRuns)));
       ++run) {
    const std::map<ValueId, Tensor> values = dropped.run(planter.plant(run % step, step, room));
    Results own(listed, values, placement);
    Results lifted(candidates, values, placement);
    const std::vector<Candidate> expected =
        own.select({.score = 0, .nms = NmsMode::kNone, .multi_label = true});
    saw_any |= !expected.empty();
    for (const Candidate& candidate : expected) {
      proof.classes = std::max(proof.classes, candidate.class_id + 1);
      unseen.erase(candidate.class_id);
    }
    std::erase_if(rules, [&](const Selection& rule) {
      return !std::ranges::equal(
          lifted.select(rule), expected, [&](const Candidate& a, const Candidate& b) {
            return std::ranges::equal(lifted.numbers(a), own.numbers(b), [](float x, float y) {
              return std::abs(x - y) <= 0.02F + 1e-5F * std::abs(x);
            });
          });
    });
  }
  // A class that was not planted, or a refuted rule's early end, may hide a higher id.
  if (runs < step || rules.empty()) proof.classes = 0;
  if (rules.empty() || !saw_any || !unseen.empty())
    return declined("it does more than a threshold, a top-k and an NMS");
  proof.rule = rules.front();
  return proof;
}

}  // namespace besra::heads
