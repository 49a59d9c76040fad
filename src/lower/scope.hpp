#pragma once

#include <string_view>
#include <unordered_map>

#include "lower/algebra.hpp"
#include "network/network.hpp"

namespace besra::lowering {

/// A layer that an output depends on.
struct Step {
  const Layer* layer;
  std::vector<std::string_view> reads;
  std::vector<std::string_view> last_reads;  ///< What nothing after this layer needs.
  std::vector<bool> wanted;                  ///< For each output, whether anything reads it.
};

/// The values of a network, or of one call of a subgraph, by name.
class Scope {
 public:
  /// `network` must outlive the scope.
  Scope(Emitter& emitter, const Network& network, const Operands& inputs, Scope* parent = nullptr);

  Emitter& emitter() const { return emitter_; }
  int opset() const { return root_.network_.opset; }
  const std::vector<Step>& steps();

  /// Looks in the enclosing scopes too.
  Operand find(std::string_view name);
  /// Binds the layer's outputs. Throws NotConstant if it cannot be lowered without the data.
  void lower(const Step& step);
  /// Forgets the values that `step` was the last to read.
  void release(const Step& step);
  /// Lowers every step, and returns the network's outputs.
  Operands run();
  Operands call(const Network& body, const Operands& arguments);

 private:
  void bind(const std::string& name, const Operand& value);
  void count_reads(std::size_t count);

  Emitter& emitter_;
  const Network& network_;
  Scope* parent_;
  Scope& root_;
  std::unordered_map<std::string_view, Operand> values_;
  // Only the root's are used.
  std::unordered_map<const Network*, std::vector<Step>> schedules_;
  int64_t reads_ = 0;
};

}  // namespace besra::lowering
