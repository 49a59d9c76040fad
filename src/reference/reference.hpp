#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.hpp"

/// Every operator in plain loops, summing in double: the oracle for the tuned kernels, and the
/// evaluator of constants.
namespace besra::reference {

/// Outputs may share memory with inputs.
std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> inputs);

/// The same for single numbers.
double apply(const op::Unary& unary, double x);
double apply(const op::Binary& binary, double a, double b);

/// Sees each value as soon as it has been computed.
using Observer = std::function<void(ValueId, const Tensor&)>;

std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs,
                        const Observer& observe = {});

/// As Graph::add, but gives a constant if all the inputs are constants.
ValueId add_or_fold(Graph& graph, Op op, std::vector<ValueId> inputs, std::string name = {});

}  // namespace besra::reference
