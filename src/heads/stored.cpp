#include "heads/stored.hpp"

#include "heads/cut.hpp"
#include "heads/first_image.hpp"

namespace besra {

Graph lower_as_stored(const Model& model, const StoredReading& stored) {
  return with_context("its stored reading", [&] {
    std::vector<Shape> shapes;
    shapes.reserve(stored.adapter.inputs.size());
    for (const TensorInfo& input : stored.adapter.inputs) shapes.push_back(input.shape);
    const Lowered adapter = lower(stored.adapter, shapes);
    const Graph& rest = adapter.graph;
    const auto is_as_declared = [&](ValueId id, const TensorInfo& declared) {
      return rest.type(id) == TensorType{declared.dtype, declared.shape};
    };
    require(!adapter.interpreted &&
                std::ranges::equal(rest.outputs(), stored.adapter.outputs, is_as_declared),
            "the adapter does not give the outputs that it declares");

    std::vector<std::string> names;
    for (const ValueId id : computed_inputs(rest, model.network))
      names.push_back(rest.value(id).name);
    Model front = model;
    front.network = ending_in(std::move(front.network), names);
    Lowered lowered = heads::lower_for_one_image(front, stored.size);
    require(!lowered.interpreted && lowered.graph.outputs().size() == names.size(),
            "the shapes of the values that it names depend on data");
    return joined(std::move(lowered.graph), rest);
  });
}

}  // namespace besra
