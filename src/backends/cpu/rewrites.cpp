#include "backends/cpu/rewrites.hpp"

#include "backends/cpu/narrow/narrow.hpp"
#include "graph/rewrite.hpp"
#include "passes/optional_passes.hpp"

namespace besra::cpu {
namespace {

ValueId reduce_runs_of_axes(Rewriter& rewriter, const Node& node, const op::Reduce& reduce) {
  if (reduce.axes.empty() || rewriter.source().type(node.output()).dtype != DType::kF32) {
    return kNoValue;
  }
  ValueId value = rewriter(node.inputs[0]);
  op::Reduce run{reduce.kind, {}};
  for (const int axis : reduce.axes) {
    if (!run.axes.empty() && run.axes.back() + 1 != axis) {
      value = rewriter.target().add(run, {value}, node.name);
      run.axes.clear();
    }
    run.axes.push_back(axis);
  }
  return rewriter.target().add(run, {value}, node.name);
}

}  // namespace

Graph rewrite_for_cpu(const Graph& graph, const Machine& machine) {
  const Graph split = convolve_before_upsampling(
      with_integer_convolutions(graph, machine),
      [](const op::Conv& conv, const Shape&) { return conv.integers == op::Integers{}; });
  return rewrite(chain_max_pools(split), [](Rewriter& rewriter, const Node& node) {
    const auto* reduce = node.as<op::Reduce>();
    return reduce != nullptr ? reduce_runs_of_axes(rewriter, node, *reduce) : kNoValue;
  });
}

}  // namespace besra::cpu
