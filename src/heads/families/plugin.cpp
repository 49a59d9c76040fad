#include "heads/families/families.hpp"
#include "heads/table.hpp"

namespace besra::heads {

Reading read_plugin_head(Subject& subject) {
  Graph& graph = subject.graph;
  const auto& head = subject.model.custom_head;
  require(!subject.interpreted && subject.counts.empty(), ErrorCode::kUnsupported,
          "the head {} cannot follow layers whose shapes depend on data", head->name());
  std::vector<ValueId> inputs = graph.outputs();
  inputs.push_back(graph.add_constant(make_vector<float>(
      {static_cast<float>(subject.input.height), static_cast<float>(subject.input.width)})));
  const ValueId first = graph.add(op::Custom{head}, inputs, head->name());
  const auto boxes = as_table(graph, first);
  const auto scores = as_table(graph, first + 1);
  require(boxes && scores && boxes->columns == 4 && boxes->rows == scores->rows,
          "the head {} must give boxes [N,K,4] and scores [N,K,classes], not {} and {}",
          head->name(), graph.type(first), graph.type(first + 1));

  Reading reading{.defaults = subject.model.head.defaults};
  reading.decoding.classes = static_cast<int>(scores->columns);
  reading.decoding.add({.columns = static_cast<int>(boxes->rows),
                        .classes = scores->field(),
                        .class_channels = reading.decoding.classes,
                        .boxes = boxes->field()});
  return reading;
}

}  // namespace besra::heads
