#pragma once

#include "core/custom_operator.hpp"

namespace besra {

/// An operator whose work another runtime does. `Derived` has infer(), and compute(), which gives
/// the outputs for the inputs.
template <class Derived>
class OutsideOperator : public CustomOperator {
 public:
  const std::string& name() const override { return name_; }
  std::size_t workspace_bytes(std::span<const TensorType>) const override { return 0; }
  std::unique_ptr<CustomOperator> clone() const override {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void*) override {
    const std::vector<Tensor> results = static_cast<const Derived&>(*this).compute(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      require(results[i].shape() == outputs[i].shape(), ErrorCode::kUnsupported,
              "{} gave the shape {} where Besra worked out {}", name_, results[i].shape(),
              outputs[i].shape());
      const Tensor result = results[i].to(outputs[i].dtype());
      std::copy_n(static_cast<const std::byte*>(result.data()), result.byte_size(),
                  static_cast<std::byte*>(outputs[i].data()));
    }
  }

  std::vector<std::byte> save() const override { throw refusal(); }
  void enqueue(std::span<const Tensor>, std::span<const Tensor>, void*, void*) override {
    throw refusal();
  }

 private:
  friend Derived;
  explicit OutsideOperator(std::string name) : name_(std::move(name)) {}

  Error refusal() const {
    return {ErrorCode::kUnsupported, name_ + " runs only in another runtime"};
  }

  std::string name_;
};

}  // namespace besra
