#pragma once

#include "graph/ops.hpp"
#include "network/writer.hpp"

namespace besra {

/// `dtype` is that of the operands.
std::string write_function(Writer& w, const op::Unary& function, const std::string& x, DType dtype);
std::string write_function(Writer& w, const op::Binary& function, const Names& operands,
                           DType dtype);

}  // namespace besra
