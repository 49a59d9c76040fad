// Walks back from the second product to the first, and then follows the scores forwards with a view
// of the first product. So reshapes and transposes on the way may be any that keep the matrices.
#include "passes/attention_match.hpp"

#include "passes/constants.hpp"

namespace besra {
namespace {

using Step = AttentionMatch::Step;

/// Bounds the nodes that are tried on the way from a softmax to its product.
constexpr int kMostVisits = 96;
/// Attention across channels has heads as long as the picture has pixels, and few rows.
constexpr int64_t kLongHead = 256;
/// A score at or below this, as the lowest half is, is a mask: its weight is 0 beside any real
/// score.
constexpr float kMaskingScore = -6e4F;
/// A bias that swallows any score, as the number that a Select puts in its place does.
constexpr float kSwallowingBias = -1e30F;

constexpr std::string_view kOtherSteps = "its scores are not only scaled, shifted and masked";

/// A node on the way, and which of its inputs has the scores.
struct Link {
  const Node* node;
  int input;
};

bool only_rearranges(const Node& node) {
  return node.as<op::Reshape>() != nullptr || node.as<op::Transpose>() != nullptr;
}

/// Turns the number that each Select puts in into a bias. Fails unless that number is still a mask
/// when it reaches the softmax, and nothing else sets the order of the masked scores.
bool harden_masks(std::vector<Step>& steps) {
  const auto selects = [](const Step& step) {
    return step.kind == Step::kKeepWhere || step.kind == Step::kMaskWhere;
  };
  float later_factor = 1;
  bool is_shifted = false;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step->kind == Step::kScale) later_factor *= step->number;
    if (step->kind == Step::kMultiply || step->kind == Step::kDivide) later_factor = 0;
    is_shifted |= step->kind == Step::kAdd || step->kind == Step::kSubtract;
    if (!selects(*step)) continue;
    const bool masks = step->number < 0 && step->number * later_factor <= kMaskingScore;
    const bool is_alone = !is_shifted && std::ranges::count_if(steps, selects) == 1;
    if (!masks || (step->number > kSwallowingBias && !is_alone)) return false;
    step->number = std::min(step->number, kSwallowingBias);
  }
  return true;
}

class AttentionMatcher {
 public:
  AttentionMatcher(const Graph& graph, const std::vector<int>& uses,
                   const std::vector<StridedView>& views, Declined* declined)
      : graph_(graph), uses_(uses), views_(views), declined_(declined) {}

  std::optional<AttentionMatch> match(const Node& second, bool transposed) {
    const ValueId weights = second.inputs[transposed ? 1 : 0];
    softmax_ = find_softmax(weights);
    if (softmax_ == nullptr) return std::nullopt;
    const Node* first = find_product(softmax_->inputs[0]);
    if (first == nullptr || graph_.type(first->inputs[0]).size() == 0 ||
        graph_.type(first->output()).size() == 0 || graph_.type(second.output()).size() == 0) {
      return std::nullopt;
    }
    if (is_quantized_) return refuse("its scores or weights are quantised");
    if (is_shared_) return refuse("something else reads its scores or weights too");
    const int64_t depth = graph_.shape(first->inputs[0]).back();
    const Shape& scores = graph_.shape(first->output());
    if (depth > kLongHead && depth >= std::max(scores.back(), scores.end()[-2])) {
      return refuse("its scores are smaller than its queries, so two plain products are faster");
    }
    std::ranges::reverse(links_);

    for (const bool keys_first : {false, true}) {
      AttentionMatch found{.batch = {scores.begin(), scores.end() - 2},
                           .query_count = scores.end()[keys_first ? -1 : -2],
                           .key_count = scores.end()[keys_first ? -2 : -1],
                           .queries = {first->inputs[keys_first ? 1 : 0], keys_first},
                           .keys = {first->inputs[keys_first ? 0 : 1], !keys_first},
                           .values = {second.inputs[transposed ? 0 : 1], transposed}};
      const Shape& from = graph_.shape(weights);
      const Shape& to = graph_.shape(second.output());
      if (std::equal(to.begin(), to.end() - 2, from.begin()) &&
          from.end()[transposed ? -1 : -2] == found.query_count &&
          from.end()[transposed ? -2 : -1] == found.key_count &&
          follow(found, keys_first) == scores_view(found, transposed)) {
        return found;
      }
    }
    return refuse(problem_);
  }

 private:
  std::nullopt_t refuse(std::string_view reason) const {
    if (declined_ != nullptr)
      decline(declined_, *softmax_, fmt::format("not attention: {}", reason));
    return std::nullopt;
  }

  /// p, where the node is Where(IsNaN(p), 0, p). Exporters guard fully masked rows with that.
  ValueId guarded_weights(const Node& node) const {
    if (node.as<op::Select>() == nullptr) return kNoValue;
    const Node* test = graph_.producer(node.inputs[0]);
    const Op equal = op::Binary{op::Binary::kEqual};
    bool is_negated = false;
    if (test != nullptr && test->op == equal && graph_.constant(test->inputs[1])) {
      const Tensor& flag = graph_.constant(test->inputs[1]);
      if (flag.size() != 1 || flag.dtype() != DType::kBool || uses_[test->inputs[0]] != 1)
        return kNoValue;
      is_negated = to_vector<float>(flag)[0] == 0;
      test = graph_.producer(test->inputs[0]);
    }
    const ValueId weights = node.inputs[is_negated ? 2 : 1];
    const bool fits = test != nullptr && test->op == equal &&
                      test->inputs == std::vector{weights, weights} && uses_[node.inputs[0]] == 1 &&
                      scalar_constant(graph_, node.inputs[is_negated ? 1 : 2]) == 0;
    return fits ? weights : kNoValue;
  }

  /// Looks through a Quantize and its Dequantize, only to name them as the obstacle.
  ValueId before_rounding(ValueId id) const {
    const Node* decoding = graph_.produced_by<op::Dequantize>(id);
    const Node* coding =
        decoding != nullptr ? graph_.produced_by<op::Quantize>(decoding->inputs[0]) : nullptr;
    return coding != nullptr ? coding->inputs[0] : id;
  }

  const Node* find_softmax(ValueId id) {
    for (int readers = 1; ++visits_ < kMostVisits;) {
      if (const ValueId exact = before_rounding(id); exact != id) {
        is_quantized_ = true;
        id = exact;
      }
      const Node* node = graph_.producer(id);
      if (node == nullptr) break;
      is_shared_ |= uses_[id] != readers;
      if (const ValueId weights = guarded_weights(*node); weights != kNoValue) {
        id = weights;
        readers = 3;
        continue;
      }
      if (node->as<op::Softmax>() == nullptr && !only_rearranges(*node)) break;
      links_.push_back({node, 0});
      if (node->as<op::Softmax>() != nullptr) return node;
      id = node->inputs[0];
      readers = 1;
    }
    return nullptr;
  }

  const Node* find_product(ValueId given) {
    const ValueId id = before_rounding(given);
    const Node* node = graph_.producer(id);
    if (node == nullptr || ++visits_ > kMostVisits || graph_.type(id).dtype != DType::kF32) {
      return nullptr;
    }
    const Node* found = node->as<op::MatMul>() != nullptr ? node : nullptr;
    const bool passes_scores = only_rearranges(*node) || node->as<op::Unary>() != nullptr ||
                               node->as<op::Binary>() != nullptr ||
                               node->as<op::Select>() != nullptr;
    for (int i = 0; passes_scores && found == nullptr && i < std::ssize(node->inputs); ++i) {
      if (graph_.type(node->inputs[i]).size() != graph_.type(id).size()) continue;
      links_.push_back({node, i});
      found = find_product(node->inputs[i]);
      if (found == nullptr) links_.pop_back();
    }
    if (found == nullptr) return nullptr;
    is_shared_ |= uses_[id] != 1;
    is_quantized_ |= id != given;
    return found;
  }

  /// The scores as a view of themselves in the order [matrix, query, key].
  static StridedView scores_view(const AttentionMatch& found, bool keys_first) {
    const Mode matrices{element_count(found.batch), found.query_count * found.key_count};
    const Mode queries{found.query_count, found.key_count};
    const Mode keys{found.key_count, 1};
    return {.modes = keys_first ? coalesced({matrices, keys, queries})
                                : coalesced({matrices, queries, keys})};
  }

  /// Collects the steps, and gives the view of the weights that the second product reads.
  std::optional<StridedView> follow(AttentionMatch& found, bool keys_first) {
    std::optional<StridedView> view = scores_view(found, keys_first);
    for (const auto& [node, input] : links_) {
      const Shape& shape = graph_.shape(node->inputs[input]);
      if (only_rearranges(*node)) {
        view = moved_view(*view, shape, node->op);
        if (!view) break;
      } else if (const auto* softmax = node->as<op::Softmax>()) {
        const auto axes = split_by_axes(view->modes, shape);
        if (!axes || (*axes)[softmax->axis] != coalesced({{found.key_count, 1}})) return {};
      } else if (!add_steps(found, *node, input, *view)) {
        problem_ = kOtherSteps;
        return std::nullopt;
      }
    }
    if (!harden_masks(found.steps)) {
      problem_ = "a number that replaces some scores is too high to be a plain mask";
      return std::nullopt;
    }
    return view;
  }

  bool add_steps(AttentionMatch& found, const Node& node, int input,
                 const StridedView& view) const {
    using enum op::Binary::Kind;
    const auto add = [&](Step::Kind kind, ValueId operand, float number = 1) {
      for (const StridedView& start : {views_[operand], whole_view(graph_, operand)}) {
        auto spread =
            moved_view(start, graph_.shape(operand), op::Expand{graph_.shape(node.output())});
        if (spread) spread = in_root_order(*spread, view.modes);
        if (!spread || !plan_moves(*spread, graph_.type(spread->root).size())) continue;
        const auto axes = split_by_axes(
            spread->modes, {element_count(found.batch), found.query_count, found.key_count});
        // A factor goes into the queries.
        const bool is_factor = kind == Step::kMultiply || kind == Step::kDivide;
        if (!axes || (is_factor && varies(axes->back()))) continue;
        found.steps.push_back({kind, number, std::move(*spread)});
        return true;
      }
      return false;
    };
    if (const auto scaling = match_scaling(graph_, node)) {
      found.steps.push_back({Step::kScale, scaling->factor});
      return true;
    }
    if (node.as<op::Select>() != nullptr) {
      const std::optional<float> fill = scalar_constant(graph_, node.inputs[3 - input]);
      return fill && add(input == 1 ? Step::kKeepWhere : Step::kMaskWhere, node.inputs[0], *fill);
    }
    const auto* binary = node.as<op::Binary>();
    if (binary == nullptr) return false;
    const ValueId other = node.inputs[1 - input];
    if (binary->kind == kAdd) return add(Step::kAdd, other);
    if (binary->kind == kMul) return add(Step::kMultiply, other);
    if (binary->kind == kSub && input == 0) return add(Step::kSubtract, other);
    return binary->kind == kDiv && input == 0 && add(Step::kDivide, other);
  }

  const Graph& graph_;
  const std::vector<int>& uses_;
  const std::vector<StridedView>& views_;
  Declined* declined_;
  const Node* softmax_ = nullptr;
  std::vector<Link> links_;
  int visits_ = 0;
  bool is_shared_ = false;
  bool is_quantized_ = false;
  std::string_view problem_ = "the products and the softmax do not agree on the axis of the keys";
};

}  // namespace

std::optional<AttentionMatch> match_attention(const Graph& graph, const std::vector<int>& uses,
                                              const std::vector<StridedView>& views,
                                              const Node& product, Declined* declined) {
  for (const bool transposed : {false, true}) {
    auto found = AttentionMatcher(graph, uses, views, declined).match(product, transposed);
    if (found) return found;
  }
  return std::nullopt;
}

}  // namespace besra
