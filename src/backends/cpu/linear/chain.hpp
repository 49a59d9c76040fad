#pragma once

#include "backends/cpu/step.hpp"

namespace besra::cpu {

/// Nodes that run as one step, a block of rows at a time: a large 1x1 convolution, the hidden layer
/// before it if they are an MLP, and a layer norm before those. The values between them take no
/// memory but a thread's own.
struct LinearChain {
  const Node* norm = nullptr;
  const Node* hidden = nullptr;
  const Node* last = nullptr;
  bool keeps_tiles = true;  ///< Or else each task packs the weights that it needs.

  const Node& first() const { return *(norm ? norm : hidden ? hidden : last); }
};

/// By node: the chain that ends there, or one whose `last` is null. Only the nodes that always
/// compute all of their output, by `runs_whole`, take part.
std::vector<LinearChain> find_linear_chains(const Graph& graph, const Machine& machine, int threads,
                                            const std::vector<bool>& runs_whole);

/// The context is that of the chain's last node.
Step make_linear_step(const StepContext& context, const LinearChain& chain);

}  // namespace besra::cpu
