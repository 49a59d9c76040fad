// A plug-in's operator.
#include "backends/cpu/step.hpp"

namespace besra::cpu {

Step make_step(const StepContext& context, const op::Custom& custom) {
  const std::vector<TensorType> inputs = context.graph.types(context.node.inputs);
  const std::shared_ptr<CustomOperator> instance = custom.prototype->clone();
  const auto run = [=, outputs = context.graph.types(context.node.outputs)](const Frame& frame) {
    instance->run(frame.tensors(frame.node.inputs, inputs),
                  frame.tensors(frame.node.outputs, outputs), frame.shared_scratch);
  };
  return {
      .kernel = instance->name(), .run = run, .shared_bytes = instance->workspace_bytes(inputs)};
}

}  // namespace besra::cpu
