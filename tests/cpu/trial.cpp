#include "trial.hpp"

#include <cstring>
#include <numeric>

#include "reference/reference.hpp"

namespace besra::test {

int Trial::pick(int low, int high) {
  return low + static_cast<int>(random_() / 16 % (high - low + 1));
}

int Trial::pick(std::initializer_list<int> choices) {
  return choices.begin()[pick(0, static_cast<int>(choices.size()) - 1)];
}

Tensor Trial::values(Shape shape, float low, float high) {
  return random_tensor(std::move(shape), random_(), low, high);
}

ValueId Trial::input(const Tensor& tensor) {
  inputs_.push_back(tensor);
  return graph.add_input("x", type_of(tensor));
}

ValueId Trial::input(Shape shape, float low, float high) {
  return input(values(std::move(shape), low, high));
}

ValueId Trial::strided_input(Shape shape) {
  Shape start(shape.size());
  start.back() = pick(1, 9);
  Shape wide = shape;
  wide.back() += start.back() + pick(0, 5);
  const Tensor tensor = values(wide);
  const std::span<float> all = tensor.values<float>();
  for (int64_t row = 0; row < std::ssize(all); row += wide.back()) {
    std::fill_n(&all[row], start.back(), NAN);
    std::fill(all.data() + row + start.back() + shape.back(), all.data() + row + wide.back(), NAN);
  }
  return graph.add(op::Slice{start, Shape(shape.size(), 1), std::move(shape)}, {input(tensor)});
}

ValueId Trial::embed(ValueId value) {
  // A neighbour that is computed later would hide a stray store, so this one is copied first.
  Shape shape = graph.shape(value);
  const int axis = static_cast<int>(shape.size()) - 1;
  shape.back() = pick(1, 5);
  const ValueId neighbour = graph.add(op::Unary{op::Unary::kNeg}, {input(shape)});
  const Node node = *graph.producer(value);
  const ValueId again = graph.add(node.op, node.inputs);
  return graph.add(op::Concat{axis}, {input(shape), again, neighbour});
}

ValueId Trial::conv(ValueId x, int filters, const op::Conv& conv, ValueId residual) {
  const Shape shape{filters, graph.shape(x)[3] / conv.groups, conv.window.size[0],
                    conv.window.size[1]};
  const float bound = std::sqrt(3 / static_cast<float>(extent_between(shape, 1, 4)));
  std::vector<ValueId> inputs{x, constant(values(shape, -bound, bound)),
                              constant(values({filters}))};
  if (residual != kNoValue) inputs.push_back(residual);
  return graph.add(conv, inputs);
}

ValueId Trial::any_attention() {
  op::Attention attention{.heads = pick(1, 3), .scale = 0.4F, .windows = pick({1, 1, 3})};
  const int64_t images = pick({1, 1, 2});
  const int64_t keys = pick(0, 5) == 0 ? pick(250, 300) : pick(1, 70);
  const bool has_order = keys < 250 && pick(0, 1) == 0;
  const int64_t queries = has_order ? keys : pick({1, 7, 33, 125});
  if (has_order) {
    attention.order.resize(attention.windows * keys);
    std::iota(attention.order.begin(), attention.order.end(), 0);
    std::ranges::shuffle(attention.order, random_);
  }
  const auto operand = [&](int64_t rows, int64_t depth) {
    const Shape shape{images, attention.windows * rows, attention.heads * depth};
    return pick(0, 1) == 0 ? input(shape) : strided_input(shape);
  };
  const int64_t depth = pick({1, 6, 16, 32, 43});
  std::vector inputs{operand(queries, depth), operand(keys, depth),
                     operand(keys, pick({1, 9, 32, 70}))};
  if (pick(0, 2) > 0) {
    Shape shape{images, attention.windows, attention.heads, queries, keys};
    for (int64_t& extent : shape) extent = pick(0, 2) == 0 ? 1 : extent;
    inputs.push_back(pick(0, 1) == 0 ? input(shape) : strided_input(shape));
  }
  const ValueId y = graph.add(attention, inputs);
  return pick(0, 1) == 0 ? y : embed(y);
}

testing::AssertionResult Trial::agrees(const std::vector<ValueId>& outputs, double absolute,
                                       double relative) {
  graph.set_outputs(outputs);
  const std::vector<Tensor> expected = reference::run(graph, inputs_);
  const std::vector<Tensor> actual = allocate(graph.types(outputs));
  std::vector<Isa> isas = supported_isas();
  if (isas.front() == Isa::kNeon) isas.pop_back();  // There the baseline is the same code.
  for (const Isa isa : isas) {
    for (const int threads : thread_counts) {
      cpu::Machine machine(isa);
      adjust(machine);
      ThreadPool pool(threads);
      cpu::WeightCache weights;
      const auto program = cpu::compile(graph, machine, pool, weights);
      for (const StepTime& step : program->profile(inputs_, actual)) kernels.push_back(step.kernel);
      for (const Tensor& output : actual) std::memset(output.data(), 0x7f, output.byte_size());
      program->run(inputs_, actual);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        testing::AssertionResult result = all_close(actual[i], expected[i], absolute, relative);
        if (result) continue;
        return result << fmt::format(" in output {} on {} with {} threads, by '{}' of\n{}", i,
                                     name_of(isa), threads, kernels.back(), to_string(graph));
      }
    }
  }
  return testing::AssertionSuccess();
}

op::Window same(int size, int stride) {
  return {.size = {size, size},
          .stride = {stride, stride},
          .pad_before = {size / 2, size / 2},
          .pad_after = {size / 2, size / 2}};
}

}  // namespace besra::test
