#include "plan/backend.hpp"

#include "core/stopwatch.hpp"

namespace besra {

double Program::time(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const Stopwatch stopwatch;
  run(inputs, outputs);
  return stopwatch.milliseconds();
}

std::vector<Tensor> allocate(const std::vector<TensorType>& types) {
  std::vector<Tensor> tensors;
  tensors.reserve(types.size());
  for (const TensorType& type : types) tensors.emplace_back(type.dtype, type.shape);
  return tensors;
}

}  // namespace besra
