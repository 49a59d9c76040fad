#pragma once

#include "core/custom_operator.hpp"
#include "core/file.hpp"

namespace besra {

[[noreturn]] inline void refuse_without_plugin(const CustomOperator& saved) {
  fail(ErrorCode::kUnsupported,
       "needs version {} of {} from a plug-in: name its library with --plugin", saved.version(),
       saved.name());
}

/// A plug-in's operator as an engine file holds it. It cannot run: Plugins::bind() replaces it.
struct SavedOperator final : CustomOperator {
  std::string qualified_name;
  int saved_version = 1;
  Bytes state;

  const std::string& name() const override { return qualified_name; }
  int version() const override { return saved_version; }
  std::vector<std::byte> save() const override { return {state.span.begin(), state.span.end()}; }

  std::vector<TensorType> infer(std::span<const TensorType>) const override {
    refuse_without_plugin(*this);
  }
  std::size_t workspace_bytes(std::span<const TensorType>) const override {
    refuse_without_plugin(*this);
  }
  std::unique_ptr<CustomOperator> clone() const override { refuse_without_plugin(*this); }
  void run(std::span<const Tensor>, std::span<const Tensor>, void*) override {
    refuse_without_plugin(*this);
  }
  void enqueue(std::span<const Tensor>, std::span<const Tensor>, void*, void*) override {
    refuse_without_plugin(*this);
  }
};

}  // namespace besra
