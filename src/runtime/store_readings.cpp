#include "runtime/store_readings.hpp"

#include "core/log.hpp"
#include "detect/exported_values.hpp"
#include "export/raise.hpp"
#include "heads/cut.hpp"
#include "heads/heads.hpp"
#include "heads/stored.hpp"

namespace besra {
namespace {

/// The graph as a network whose inputs keep their names.
Network as_adapter(const Graph& rest) {
  Writer writer;
  std::vector<Raised> inputs;
  for (const ValueId id : rest.inputs()) {
    const TensorType& type = rest.type(id);
    inputs.push_back(
        {writer.input({rest.value(id).name, type.dtype, type.shape}), axes_in_order(type.rank())});
  }
  writer.set_scope("besra/adapter");
  const Names outputs = raise(writer, rest, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorType& type = rest.type(rest.outputs()[i]);
    writer.output(outputs[i], {fmt::format("besra/field{}", i), type.dtype, type.shape});
  }
  return std::move(writer).finish();
}

std::optional<StoredReading> reading_at(const Model& model, Size size) {
  DetectionGraph read = read_detection_graph(model, size);
  const Graph rest = after_source_values(read.graph, model.network);
  // Plug-ins' operators have no form in ONNX, and counted tensors no names in the network.
  const auto is_opaque = [](const Node& node) {
    return node.as<op::Custom>() != nullptr || node.as<op::Nms>() != nullptr ||
           node.as<op::Compact>() != nullptr;
  };
  if (std::ranges::any_of(rest.nodes(), is_opaque)) return std::nullopt;
  read.decoding.calibration.reset();  // The head has it.
  try {
    StoredReading stored{size, as_adapter(rest), std::move(read.decoding)};
    check_stored(stored, model.head);
    lower_as_stored(model, stored);
    return stored;
  } catch (const Error& error) {
    warn("the engine will read its head again on loading, since that cannot be stored: {}",
         error.what());
    return std::nullopt;
  }
}

}  // namespace

void store_readings(Model& model, std::span<const Size> sizes) {
  const Model fed = exported::fed_past_placement(model);
  for (const Size size : sizes) {
    const auto is_at_size = [&](const auto& stored) { return stored->size == size; };
    if (std::ranges::any_of(model.readings, is_at_size)) continue;
    with_context(fmt::format("size {}x{}", size.width, size.height), [&] {
      if (std::optional<StoredReading> stored = reading_at(fed, size))
        model.readings.push_back(std::make_shared<StoredReading>(*std::move(stored)));
    });
  }
}

}  // namespace besra
