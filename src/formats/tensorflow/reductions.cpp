// The operations that combine the elements along an axis.

#include "formats/tensorflow/operation.hpp"

namespace besra::tensorflow {
namespace {

using T = Translator&;
using Op = const Operation&;

Names reduce(T t, Op op) {
  const Ints axes = t.constant_ints(op[1]);
  const Attribute keep = op.integer("keep_dims");
  if (axes.empty()) return {op[0]};
  if (op.type == "Sum")
    return {t.w.add("ReduceSum", {op[0], t.w.ints(axes)}, {{"keepdims", keep}})};
  return {t.w.add("Reduce" + op.type, {op[0]}, {{"axes", axes}, {"keepdims", keep}})};
}

Names find_extreme(T t, Op op) {
  const Ints axes = t.constant_ints(op[1]);
  require(axes.size() == 1, "needs one axis, not {}", axes.size());
  return {t.w.cast(t.w.add(op.type, {op[0]}, {{"axis", axes[0]}, {"keepdims", 0}}), op.dtype)};
}

Names top_k(T t, Op op) {
  const Names best = t.w.add_many("TopK", {op[0], t.index_list(op[1])}, 2);
  return {best[0], t.w.cast(best[1], DType::kI32)};
}

std::string adjoint(T t, Op op, int input) {
  return t.w.add("Einsum", {op[input]}, {{"equation", "...ij->...ji"}});
}

Names multiply(T t, Op op) {
  return {
      t.w.add("MatMul", {op.flag("transpose_a") || op.flag("adj_x") ? adjoint(t, op, 0) : op[0],
                         op.flag("transpose_b") || op.flag("adj_y") ? adjoint(t, op, 1) : op[1]})};
}

/// TFLite has a factor, and OpenCV's text graphs an axis.
Names softmax(T t, Op op) {
  return {t.w.add(op.type, {t.w.affine(op[0], op.real("beta", 1))},
                  {{"axis", op.integer("axis", -1)}})};
}

/// One operation in TFLite and in OpenCV's text graphs.
Names l2_normalize(T t, Op op) {
  return {t.w.unit_length(op[0], op.inputs.size() > 1 ? t.constant_ints(op[1]) : Ints{-1}, 1e-12F)};
}

}  // namespace

std::span<const OperationKind> reducing_operations() {
  static constexpr OperationKind kKinds[] = {
      {"ArgMax", find_extreme},
      {"ArgMin", find_extreme},
      {"BatchMatMul", multiply},
      {"BatchMatMulV2", multiply},
      {"L2Normalize", l2_normalize},
      {"LogSoftmax", softmax},
      {"MatMul", multiply},
      {"Max", reduce},
      {"Mean", reduce},
      {"Min", reduce},
      {"Prod", reduce},
      {"Softmax", softmax},
      {"Sum", reduce},
      {"TopKV2", top_k},
  };
  return kKinds;
}

}  // namespace besra::tensorflow
