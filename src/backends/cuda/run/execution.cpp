#include "backends/cuda/run/execution.hpp"

namespace besra::cuda {

Execution::Execution(Gpu& gpu, NetworkPlan plan, Tuning tuning, const Stream& stream)
    : gpu_(gpu), network_(gpu, std::move(plan), tuning, stream), in_arena_(make_graph({}, true)) {}

// Addresses are part of a graph, and callers go round a few sets of buffers.
const LaunchGraph& Execution::bound_to(const LoadedNetwork::Bindings& bindings, bool is_checked) {
  constexpr std::size_t kMostGraphs = 16;
  for (const Bound& known : bound_) {
    if (known.is_checked == is_checked && known.bindings == bindings) return known.graph;
  }
  if (bound_.size() == kMostGraphs) bound_.pop_front();
  bound_.push_back({bindings, is_checked, make_graph(bindings, is_checked)});
  return bound_.back().graph;
}

LaunchGraph Execution::make_graph(const LoadedNetwork::Bindings& bindings, bool is_checked) const {
  LaunchOrder order;
  network_.add_to(order, bindings);
  const Alarms& alarms = network_.alarms();
  if (network_.may_overflow() && is_checked) {
    order.add_in_turn(alarms.report_launches(alarms.to_host()));
  } else if (network_.may_overflow()) {
    std::vector<ReportArguments::Output> outputs;
    for (const ValueId id : network_.graph().outputs()) {
      const std::size_t bytes = network_.graph().type(id).byte_size();
      if (bytes > 0) outputs.push_back({as_pointer<unsigned char>(bindings.at(id)), bytes});
    }
    order.add_in_turn(alarms.report_launches(alarms.to_flag(gpu_.overflows.flag()), outputs));
  }
  return {gpu_.kernels, order.launches, order.after};
}

}  // namespace besra::cuda
