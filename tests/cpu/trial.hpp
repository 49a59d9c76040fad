#pragma once

#include <random>

#include "backends/cpu/program.hpp"
#include "support/tensors.hpp"

namespace besra::test {

/// A graph with seeded inputs, to be run on the tuned kernels and on the reference.
class Trial {
 public:
  explicit Trial(unsigned seed = 0) : random_(seed) {}

  /// From `low` to `high`, both included.
  int pick(int low, int high);
  int pick(std::initializer_list<int> choices);
  Tensor values(Shape shape, float low = -1, float high = 1);

  ValueId input(const Tensor& tensor);
  ValueId input(Shape shape, float low = -1, float high = 1);
  ValueId constant(const Tensor& tensor) { return graph.add_constant(tensor); }
  /// A view of the middle of a wider input's last axis, among NaNs that show if they are read.
  ValueId strided_input(Shape shape);
  /// Makes `value` write into the middle of a wider result, between neighbours that must survive.
  ValueId embed(ValueId value);
  /// With weights that keep the output's variance near the input's.
  ValueId conv(ValueId x, int filters, const op::Conv& conv = {}, ValueId residual = kNoValue);
  /// Of random extents, windows, order and bias, with each operand dense or a view.
  ValueId any_attention();

  /// On every instruction set that can run, with each number of threads, twice each.
  testing::AssertionResult agrees(const std::vector<ValueId>& outputs, double absolute = 1e-5,
                                  double relative = 1e-5);

  Graph graph;
  std::vector<int> thread_counts{1, 3};
  /// Changes each machine before it is used.
  std::function<void(cpu::Machine&)> adjust = [](cpu::Machine&) {};
  /// The names of all the steps that agrees() ran.
  std::vector<std::string> kernels;

 private:
  std::minstd_rand random_;
  std::vector<Tensor> inputs_;
};

/// A square window, padded so that a stride of 1 keeps the image's size.
op::Window same(int size, int stride = 1);

}  // namespace besra::test
