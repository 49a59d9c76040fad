#include "heads/families/families.hpp"
#include "heads/table.hpp"

namespace besra::heads {

HeadSpec read_plugin_head(LoweredModel& lowered) {
  Graph& graph = lowered.graph;
  const auto& head = lowered.model.custom_head;
  require(!lowered.interpreted && lowered.counts.empty(), ErrorCode::kUnsupported,
          "the head {} cannot follow layers whose shapes depend on data", head->name());
  std::vector<ValueId> inputs = graph.outputs();
  inputs.push_back(graph.add_constant(make_vector<float>(
      {static_cast<float>(lowered.input.height), static_cast<float>(lowered.input.width)})));
  const ValueId first = graph.add(op::Custom{head}, inputs, head->name());
  const auto boxes = as_table(graph, first);
  const auto scores = as_table(graph, first + 1);
  require(boxes && scores && boxes->columns == 4 && boxes->rows == scores->rows,
          "the head {} must give boxes [N,K,4] and scores [N,K,classes], not {} and {}",
          head->name(), graph.type(first), graph.type(first + 1));

  HeadSpec spec{.defaults = lowered.model.head.defaults};
  spec.decoding.classes = static_cast<int>(scores->columns);
  spec.decoding.add({.columns = static_cast<int>(boxes->rows),
                     .classes = scores->field(),
                     .class_channels = spec.decoding.classes,
                     .boxes = boxes->field()});
  return spec;
}

}  // namespace besra::heads
