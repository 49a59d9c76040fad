// Operators that come down to matrix products.
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

Operand gemm(Context& c) {
  c.ignore({"broadcast"});  // Opset 6 asked for what is now always done.
  const Operand product = scaled_product(c, c[0], c[1]);
  const float beta = c.real("beta", 1);
  return c.has(2) && beta != 0 ? product + c[2] * beta : product;
}

Operand fused_matmul(Context& c) {
  c.expect("transBatchA", 0);
  c.expect("transBatchB", 0);
  return scaled_product(c, c[0], c[1]);
}

}  // namespace

Operand scaled_product(Context& c, const Operand& a, const Operand& b) {
  const Operand left = c.flag("transA") ? transpose_matrices(a) : a;
  const Operand right = c.flag("transB") ? transpose_matrices(b) : b;
  return matmul(left, right) * c.real("alpha", 1);
}

OperatorTable matrix_operators() {
  return {
      {"Gemm", gemm},
      {"MatMul", [](Context& c) { return matmul(c[0], c[1]); }},
      {"com.microsoft.FusedMatMul", fused_matmul},
  };
}

}  // namespace besra::lowering
