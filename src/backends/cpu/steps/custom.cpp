// A plug-in's operator.
#include "backends/cpu/step.hpp"

namespace besra::cpu {

Step make_step(const Site& site, const op::Custom& custom) {
  const std::vector<TensorType> inputs = site.graph.types(site.node.inputs);
  const std::shared_ptr<CustomOperator> instance = custom.prototype->clone();
  const auto run = [=, outputs = site.graph.types(site.node.outputs)](const Frame& frame) {
    instance->run(frame.tensors(frame.node.inputs, inputs),
                  frame.tensors(frame.node.outputs, outputs), frame.shared_scratch);
  };
  return {
      .kernel = instance->name(), .run = run, .shared_bytes = instance->workspace_bytes(inputs)};
}

}  // namespace besra::cpu
