#include "reference/reference.hpp"

#include "reference/kernels.hpp"

namespace besra::reference {
namespace {

using Types = std::span<const TensorType>;

template <class T>
std::vector<Tensor> compute_all(const T& op, Inputs in, Types, Types out) {
  return {compute(op, in, out[0])};
}

std::vector<Tensor> compute_all(const op::TopK& top, Inputs in, Types, Types out) {
  const Tensor indices = compute(top, in, out[0]);
  return {compute(op::GatherElements{top.axis}, std::array{in[0], indices}, out[0]), indices};
}

std::vector<Tensor> compute_all(const op::Compact& compact, Inputs in, Types, Types) {
  return compute(compact, in);
}

std::vector<Tensor> compute_all(const op::Nms& nms, Inputs in, Types, Types) {
  return compute(nms, in);
}

std::vector<Tensor> compute_all(const op::Custom& custom, Inputs in, Types types, Types out) {
  std::vector<Tensor> results;
  for (const TensorType& type : out) results.emplace_back(type.dtype, type.shape);
  const Tensor workspace(DType::kU8,
                         {static_cast<int64_t>(custom.prototype->workspace_bytes(types))});
  custom.prototype->clone()->run(in, results, workspace.data());
  return results;
}

}  // namespace

std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> inputs) {
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) types.push_back(type_of(input));
  const std::vector<TensorType> out = infer_types(op, types);
  return std::visit([&](const auto& held) { return compute_all(held, inputs, types, out); }, op);
}

std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs,
                        const Observer& observe) {
  require(inputs.size() == graph.inputs().size(), ErrorCode::kInternal, "needs {} inputs, not {}",
          graph.inputs().size(), inputs.size());
  std::vector<Tensor> values;
  values.reserve(graph.values().size());
  for (const Value& value : graph.values()) values.push_back(value.constant);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ValueId id = graph.inputs()[i];
    require(type_of(inputs[i]) == graph.type(id), ErrorCode::kInternal, "input {} is {}, not {}", i,
            type_of(inputs[i]), graph.type(id));
    values[id] = inputs[i];
  }

  // Hands values to their readers, and lets go of each after its last one.
  std::vector<int> uses_left = graph.use_counts();
  const auto read = [&](const std::vector<ValueId>& ids) {
    std::vector<Tensor> tensors;
    tensors.reserve(ids.size());
    for (const ValueId id : ids) {
      tensors.push_back(values[id]);
      if (--uses_left[id] == 0) values[id] = {};
    }
    return tensors;
  };
  for (const Node& node : graph.nodes()) {
    const std::vector<Tensor> results = evaluate(node.op, read(node.inputs));
    for (std::size_t i = 0; i < results.size(); ++i) {
      values[node.outputs[i]] = results[i];
      if (observe) observe(node.outputs[i], results[i]);
    }
  }
  return read(graph.outputs());
}

ValueId add_or_fold(Graph& graph, Op op, std::vector<ValueId> inputs, std::string name) {
  std::vector<Tensor> constants;
  for (const ValueId id : inputs) {
    if (!graph.constant(id)) return graph.add(std::move(op), std::move(inputs), std::move(name));
    constants.push_back(graph.constant(id));
  }
  const auto first = static_cast<ValueId>(graph.values().size());
  for (Tensor& result : evaluate(op, constants)) graph.add_constant(std::move(result));
  return first;
}

}  // namespace besra::reference
