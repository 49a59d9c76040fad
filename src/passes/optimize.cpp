#include "passes/passes.hpp"

namespace besra {

Graph optimize(const Graph& graph) {
  Graph result = simplify(graph);
  for (const auto pass :
       {fold_dynamic_scales, sink_transposes, recognize_activations, recognize_layer_norm,
        matmul_to_conv, fold_conv_inputs, fuse_epilogues, simplify}) {
    result = pass(result);
  }
  return result;
}

}  // namespace besra
