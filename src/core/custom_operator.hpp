#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.hpp"

namespace besra {

/// One use of a user's operator, with its state. Its tensors are dense, in the source model's
/// layout, and f32 wherever they are floating-point.
class CustomOperator {
 public:
  virtual ~CustomOperator() = default;

  /// As "domain::Name".
  virtual const std::string& name() const = 0;
  virtual int version() const { return 1; }
  virtual std::vector<TensorType> infer(std::span<const TensorType> inputs) const = 0;
  virtual std::size_t workspace_bytes(std::span<const TensorType> inputs) const = 0;
  /// A run may change the state, so each compiled program runs a clone of its own.
  virtual std::unique_ptr<CustomOperator> clone() const = 0;
  virtual std::vector<std::byte> save() const = 0;

  virtual void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                   void* workspace) = 0;
  /// Puts the work on a CUDA stream, which may be capturing. All memory is the device's. Throws if
  /// the operator has no CUDA code.
  virtual void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       void* workspace, void* stream) = 0;
};

}  // namespace besra
