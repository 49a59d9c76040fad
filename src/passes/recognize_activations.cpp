// Exporters write one activation in many ways. So a few elementwise nodes over one value are run on
// fixed probe inputs, and recognised by their results and not by their arrangement.
#include <cmath>
#include <map>
#include <set>

#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

constexpr std::size_t kLongestSpelling = 12;
constexpr float kTolerance = 1e-5F;
constexpr float kFar = 1e4F;

const Tensor& probes() {
  static const Tensor tensor = [] {
    std::vector<float> values{-1, -1e9F, -kFar, -50, -13, 13, 50, kFar, 1e9F};
    for (int i = -32; i <= 32; ++i) values.push_back(0.247F * static_cast<float>(i));
    return make_vector(values);
  }();
  return tensor;
}

/// Functions that are smooth but for a kink or two, so that the probes pin them down.
bool is_tame(const Graph& graph, const Node& node) {
  if (graph.type(node.output()).dtype != DType::kF32) return false;
  if (const auto* unary = node.as<op::Unary>()) {
    return unary->kind <= op::Unary::kErf || unary->kind == op::Unary::kNeg;
  }
  const auto* binary = node.as<op::Binary>();
  return binary != nullptr && binary->kind <= op::Binary::kMax;
}

/// What the producers of `values` make of the probes, fed in as `root`.
Tensor evaluate(const Graph& graph, const std::set<ValueId>& values, ValueId root) {
  std::map<ValueId, Tensor> results{{root, probes()}};
  for (const ValueId id : values) {
    const Node& node = *graph.producer(id);
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      const Tensor& constant = graph.constant(input);
      inputs.push_back(constant ? constant.reshaped({1}) : results.at(input));
    }
    results[id] = reference::evaluate(node.op, inputs).front();
  }
  return results.at(*values.rbegin());
}

/// Where an activation saturates, the results must be exactly equal: a model that stays a millionth
/// away from 0 or 1 does so on purpose, for a logarithm or a division that follows.
bool agrees(const Tensor& results, const op::Unary& candidate) {
  const Tensor wanted = reference::evaluate(candidate, {&probes(), 1}).front();
  for (int64_t i = 0; i < results.size(); ++i) {
    const float expected = wanted.values<float>()[i];
    const bool is_level = std::abs(probes().values<float>()[i]) >= kFar && std::abs(expected) <= 6;
    const float room = is_level ? 0 : kTolerance * std::max(1.0F, std::abs(expected));
    const bool close = std::abs(results.values<float>()[i] - expected) <= room;
    if (!close || !std::isfinite(expected)) return false;
  }
  return true;
}

std::optional<op::Unary> identify(const Tensor& results) {
  using enum op::Unary::Kind;
  const auto actual = results.values<float>();
  const op::Unary known[] = {{kSilu},
                             {kMish},
                             {kHardSwish},
                             {kGelu},
                             {kGeluTanh},
                             {kSigmoid},
                             {kClip, 0, 6},
                             {kHardSigmoid, 1.0F / 6, 0.5F},
                             {kLeakyRelu, -actual[0]}};
  for (const op::Unary& candidate : known) {
    if (agrees(results, candidate)) return candidate;
  }
  return std::nullopt;
}

ValueId recognize(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.source();
  // Walks back from the node, latest value first. Whenever the frontier is a single value, the
  // nodes passed so far compute a function of that value alone.
  std::set<ValueId> frontier{node.output()};
  std::set<ValueId> passed;
  while (passed.size() < kLongestSpelling && !frontier.empty()) {
    const ValueId latest = frontier.extract(std::prev(frontier.end())).value();
    const Node* producer = graph.producer(latest);
    if (producer == nullptr || !is_tame(graph, *producer)) break;
    passed.insert(latest);
    for (const ValueId input : producer->inputs) {
      if (!graph.constant(input)) {
        frontier.insert(input);
      } else if (!scalar_constant(graph, input)) {
        return kNoValue;
      }
    }
    if (frontier.size() != 1 || passed.size() < 2) continue;
    const ValueId root = *frontier.begin();
    if (const auto activation = identify(evaluate(graph, passed, root))) {
      return rewriter.target().add(*activation, {rewriter(root)}, node.name);
    }
  }
  return kNoValue;
}

}  // namespace

Graph recognize_activations(const Graph& graph) { return rewrite(graph, recognize); }

}  // namespace besra
