// A product of two computed matrices, on the tensor cores.
#include <algorithm>

#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {
namespace {

/// Gives the kernel functions of (matrix, row, column) for a stack of matrices.
class MatrixStack {
 public:
  /// `stack` is the shape that the value's leading axes broadcast to, with two more axes.
  MatrixStack(KernelWriter& writer, ValueId id, const Shape& stack)
      : writer_(writer),
        id_(id),
        row_axis_(static_cast<int>(stack.size()) - 2),
        column_axis_(static_cast<int>(stack.size()) - 1),
        index_(unflatten("matrix", {stack.begin(), stack.end() - 2})) {
    for (int axis = 0; axis < std::ssize(index_); ++axis) {
      if (writer.shape(id_)[axis] == 1) index_[axis] = "0U";
    }
    index_.resize(stack.size());
    index_[row_axis_] = "row";
    index_[column_axis_] = "column";
  }

  int64_t rows() const { return writer_.shape(id_)[row_axis_]; }
  int64_t columns() const { return writer_.shape(id_)[column_axis_]; }
  Lanes across(int64_t width) const { return lanes_along(column_axis_, width); }
  Lanes down(int64_t width) const { return lanes_along(row_axis_, width); }

  /// It gives zeros outside the matrix.
  void add_reader(std::string_view name, Lanes lanes) const {
    const std::string type = writer_.vector_type(id_, lanes);
    const Index index = index_for(lanes);
    const std::string body =
        is_whole(lanes)
            ? fmt::format("return {} ? {} : {}{{}};", is_inside(index),
                          writer_.read(id_, index, lanes), type)
            : fmt::format("return each<f32, {}>([&](int l) {{ return {} ? {}[0] : 0; }});",
                          lanes.width, is_inside(index), writer_.read(id_, index));
    writer_.add_function(fmt::format("{} {}(u32 matrix, u32 row, u32 column)", type, name), body);
  }

  /// It leaves out what lies outside the matrix.
  void add_output(Lanes lanes) const {
    const Index index = index_for(lanes);
    const std::string body =
        is_whole(lanes)
            ? fmt::format("if ({}) {};", is_inside(index), writer_.write(id_, index, lanes, "x"))
            : fmt::format("\n#pragma unroll\nfor (int l = 0; l < {}; ++l) if ({}) {};", lanes.width,
                          is_inside(index), writer_.write(id_, index, {}, "Vec<f32, 1>{x[l]}"));
    writer_.add_function(fmt::format("void output(u32 matrix, u32 row, u32 column, {} x)",
                                     writer_.vector_type(id_, lanes)),
                         body);
  }

 private:
  /// Whether every vector lies wholly inside or outside the matrix.
  bool is_whole(Lanes lanes) const {
    return lanes.width == 1 || writer_.shape(id_)[lanes.axis] % lanes.width == 0;
  }

  /// Of the first lane if the vectors are whole, and else of lane `l`.
  Index index_for(Lanes lanes) const {
    Index index = index_;
    if (!is_whole(lanes)) index[lanes.axis] += " + l";
    return index;
  }

  std::string is_inside(const Index& index) const {
    return fmt::format("{} < {}U && {} < {}U", index[row_axis_], rows(), index[column_axis_],
                       columns());
  }

  KernelWriter& writer_;
  ValueId id_;
  int row_axis_;
  int column_axis_;
  Index index_;
};

int64_t matrix_count(const Shape& stack) {
  return extent_between(stack, 0, static_cast<int>(stack.size()) - 2);
}

}  // namespace

GeneratedKernel generate_matmul(const TaskContext& c) {
  constexpr int kWarps = 4;
  const Node& node = c.node();
  const Shape& stack = c.graph.shape(node.output());
  const auto cost_of_right = [&](bool along_depth) {
    KernelWriter trial = c.writer();
    const MatrixStack right(trial, node.inputs[1], stack);
    right.add_reader("right", along_depth ? right.down(8) : right.across(8));
    return trial.cost() * ((along_depth ? right.rows() : right.columns()) % 8 == 0 ? 1 : 8);
  };
  const bool along_depth = cost_of_right(true) < cost_of_right(false);

  KernelWriter writer = c.writer();
  const MatrixStack left(writer, node.inputs[0], stack);
  const MatrixStack right(writer, node.inputs[1], stack);
  const MatrixStack output(writer, node.output(), stack);
  writer.add_constant("kMatrices", matrix_count(stack));
  writer.add_constant("kRows", output.rows());
  writer.add_constant("kColumns", output.columns());
  writer.add_constant("kDepth", left.columns());
  writer.add_constant("kRightAlongDepth", along_depth ? 1 : 0);
  writer.watch_loads(false);  // The kernel watches its sums.
  left.add_reader("left", left.across(8));
  right.add_reader("right", along_depth ? right.down(8) : right.across(8));
  output.add_output(output.across(8));
  const int64_t tiles =
      matrix_count(stack) * ceil_div(output.rows(), 32) * ceil_div(output.columns(), 64);
  return std::move(writer).finish("matmul", "matrices.cuh", "multiply_matrices(io);",
                                  ceil_div(tiles, kWarps), 32 * kWarps);
}

}  // namespace besra::cuda
