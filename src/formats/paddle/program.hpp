#pragma once

// Paddle's ProgramDesc, and the file of its parameters.

#include <map>
#include <memory>

#include "network/writer.hpp"

namespace besra::paddle {

namespace schema {
class Attr;
class ProgramDesc;
}  // namespace schema

/// By slot, such as "X" or "Filter", the variables in it.
using Slots = std::map<std::string_view, std::vector<std::string_view>>;

struct OpDesc {
  std::string_view type;
  Slots inputs;
  Slots outputs;
  std::map<std::string_view, const schema::Attr*> attributes;

  /// Whatever the attribute's numeric type; none if it is missing.
  std::vector<double> numbers(std::string_view name) const;
  Ints integers(std::string_view name) const {
    return to_vector<int64_t>(make_vector(numbers(name)));
  }
  float real(std::string_view name, float fallback = 0) const;
  int64_t integer(std::string_view name, int64_t fallback = 0) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  std::string_view text(std::string_view name, std::string_view fallback = {}) const;
};

struct Program {
  std::shared_ptr<const schema::ProgramDesc> source;  ///< Holds the names and the attributes.
  std::map<std::string_view, TensorType> variables;   ///< -1 marks an extent that is not fixed.
  std::vector<std::string_view> parameters;           ///< In the order in which they are saved.
  std::vector<OpDesc> operators;
};

Program read_program(std::string_view bytes);
/// With floating-point numbers as f32.
std::vector<Tensor> read_parameters(std::string_view bytes, const Program& program);

}  // namespace besra::paddle
