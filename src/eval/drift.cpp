#include "eval/drift.hpp"

#include <cmath>
#include <limits>
#include <map>

#include "graph/rewrite.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

/// Where one has a NaN or an infinity, the other must too.
double relative_error(const Tensor& actual, const Tensor& expected) {
  const std::vector<float> ours = to_vector<float>(actual);
  const std::vector<float> theirs = to_vector<float>(expected);
  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const double a = ours[i];
    const double e = theirs[i];
    if (std::isfinite(a) && std::isfinite(e)) {
      difference += (a - e) * (a - e);
      norm += e * e;
    } else if (a != e && !(std::isnan(a) && std::isnan(e))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return std::sqrt(norm > 0 ? difference / norm : difference);
}

/// The back end's results for the graph's outputs. `expected` holds the reference's values, by id.
std::vector<Tensor> run_on(Backend& backend, const Graph& graph,
                           const std::vector<Tensor>& expected, bool is_whole) {
  std::vector<Tensor> inputs;
  for (const ValueId id : graph.inputs()) inputs.push_back(expected[id]);
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    if (!is_whole && node.as<op::Quantize>() != nullptr) {
      // A number that rounds the other way moves a whole step, and makes ever more do so. So each
      // layer starts from the reference's rounded values.
      const std::array coded{expected[node.output()], expected[node.inputs[1]],
                             expected[node.inputs[2]]};
      inputs.push_back(reference::evaluate(op::Dequantize{}, coded).front());
      std::vector<ValueId> operands = rewriter(node.inputs);
      operands[0] = rewriter.target().add_input(node.name, type_of(inputs.back()));
      rewriter.bind(node.output(), rewriter.target().add(node.op, operands, node.name));
      continue;
    }
    if (node.as<op::Counted>() != nullptr) {
      // All rows are compared, so the back end must not skip those past the count.
      rewriter.bind(node.output(), rewriter(node.inputs[0]));
      continue;
    }
    rewriter.copy(node);
    if (node.as<op::TopK>() == nullptr && node.as<op::Nms>() == nullptr &&
        node.as<op::Compact>() == nullptr) {
      continue;
    }
    // Rounding may swap two nearly equal scores, or move one across a threshold, after which
    // nothing would line up. So the back end goes on with the reference's choices.
    for (const ValueId choice : std::span(node.outputs).subspan(node.as<op::TopK>() ? 1 : 0)) {
      rewriter.bind(choice, rewriter.target().add_input(node.name, graph.type(choice)));
      inputs.push_back(expected[choice]);
    }
  }
  std::vector<Tensor> outputs = allocate(graph.types(graph.outputs()));
  Graph fed = std::move(rewriter).finish();
  if (is_whole) fed = optimize(fed);
  backend.compile(fed)->run(inputs, outputs);
  return outputs;
}

/// Of each output of `graph`.
std::vector<Drift> compare(const Graph& graph, std::span<const Tensor> inputs, Backend& backend,
                           bool is_whole) {
  std::vector<Tensor> expected;
  for (const Value& value : graph.values()) expected.push_back(value.constant);
  for (std::size_t i = 0; i < inputs.size(); ++i) expected[graph.inputs()[i]] = inputs[i];
  reference::run(graph, inputs, [&](ValueId id, const Tensor& value) { expected[id] = value; });

  std::vector<Drift> drifts;
  for (const Tensor& actual : run_on(backend, graph, expected, is_whole)) {
    const ValueId id = graph.outputs()[drifts.size()];
    const Node* node = graph.producer(id);
    drifts.push_back({node != nullptr ? node->name : graph.value(id).name,
                      is_whole ? "output" : name_of(node->op), graph.type(id),
                      relative_error(actual, expected[id])});
  }
  return drifts;
}

}  // namespace

std::vector<Drift> measure_drift(const Graph& graph, std::span<const Tensor> inputs,
                                 Backend& backend) {
  Graph exposed = optimize(graph);
  std::vector<ValueId> layers;
  for (const Node& node : exposed.nodes()) {
    if (is_float(exposed.type(node.output()).dtype)) layers.push_back(node.output());
  }
  exposed.set_outputs(layers);
  std::vector<Drift> drifts;
  if (!layers.empty()) drifts = compare(exposed, inputs, backend, false);
  std::ranges::move(compare(graph, inputs, backend, true), std::back_inserter(drifts));
  return drifts;
}

void keep_worst(std::vector<Drift>& worst, const std::vector<Drift>& more) {
  // One layer of the model may be several here.
  using Key = std::pair<std::string, std::string_view>;
  std::multimap<Key, std::size_t> unmatched;
  for (std::size_t i = 0; i < worst.size(); ++i)
    unmatched.emplace(Key(worst[i].layer, worst[i].operation), i);
  for (const Drift& drift : more) {
    const auto [same, end] = unmatched.equal_range({drift.layer, drift.operation});
    if (same == end) {
      worst.push_back(drift);
      continue;
    }
    if (drift.error > worst[same->second].error) worst[same->second] = drift;
    unmatched.erase(same);
  }
}

}  // namespace besra
