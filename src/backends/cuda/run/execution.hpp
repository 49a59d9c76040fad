#pragma once

#include <list>

#include "backends/cuda/run/network.hpp"

namespace besra::cuda {

/// A network without a decoder, and the CUDA graphs that run it and report its alarms.
class Execution {
 public:
  Execution(Gpu& gpu, NetworkPlan plan, Tuning tuning, const Stream& stream);

  LoadedNetwork& network() { return network_; }
  /// On the inputs and outputs in the arena, for a host that checks the alarms.
  const LaunchGraph& in_arena() const { return in_arena_; }
  /// Unless the host checks the alarms, the outputs of a part that overflows get all bits set.
  const LaunchGraph& bound_to(const LoadedNetwork::Bindings& bindings, bool is_checked);

 private:
  struct Bound {
    LoadedNetwork::Bindings bindings;
    bool is_checked;
    LaunchGraph graph;
  };

  LaunchGraph make_graph(const LoadedNetwork::Bindings& bindings, bool is_checked) const;

  Gpu& gpu_;
  LoadedNetwork network_;
  LaunchGraph in_arena_;
  std::list<Bound> bound_;
};

}  // namespace besra::cuda
