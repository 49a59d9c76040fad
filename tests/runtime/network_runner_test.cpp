#include "runtime/network_runner.hpp"

#include "network/builder.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::all_close;
using test::fails_with;

/// y = 2x, through a reshape that only fits the declared batch.
Network doubling(const TensorInfo& input) {
  NetworkBuilder builder;
  const std::string x =
      builder.add("Reshape", {builder.input(input), builder.ints({input.shape[0], 2})});
  builder.output(builder.add("Add", {x, x}), {"y", input.dtype});
  return std::move(builder).finish();
}

Tensor run(NetworkRunner& runner, const Tensor& input) {
  std::vector<Tensor> outputs;
  runner.run({&input, 1}, outputs);
  return outputs.at(0);
}

TEST(NetworkRunner, AFixedBatchTakesMultiplesOfItself) {
  NetworkRunner runner("m", doubling({"x", DType::kF32, {1, 2}}), {});
  EXPECT_TRUE(all_close(run(runner, make_tensor<float>({3, 2}, {1, 2, 3, 4, 5, 6})),
                        make_tensor<float>({3, 2}, {2, 4, 6, 8, 10, 12})));
}

TEST(NetworkRunner, ServesMoreShapesThanItKeepsPlansFor) {
  NetworkRunner runner("m", doubling({"x", DType::kF32, {-1, 2}}), {});
  for (int round = 0; round < 40; ++round) {
    const int64_t rows = 1 + round * 7 % 13;
    EXPECT_TRUE(all_close(run(runner, make_tensor({rows, 2}, std::vector<float>(2 * rows, 3))),
                          make_tensor({rows, 2}, std::vector<float>(2 * rows, 6))));
  }
}

TEST(NetworkRunner, AHalfModelTakesAnyFloatsAndGivesHalves) {
  NetworkRunner runner("m", doubling({"x", DType::kF16, {1, 2}}), {});
  EXPECT_TRUE(all_close(run(runner, make_tensor<double>({1, 2}, {1, 2})),
                        make_tensor<float>({1, 2}, {2, 4}).to(DType::kF16)));
}

TEST(NetworkRunner, AnOutputThatWouldStayUnwrittenIsAnError) {
  NetworkRunner runner("models/m", doubling({"x", DType::kF32, {-1, 2}}), {});
  const Tensor input = make_tensor<float>({1, 2}, {1, 2});
  std::array<float, 4> memory{};
  for (const Tensor& bound :
       {Tensor(DType::kF16, {1, 2}), Tensor::borrow(DType::kI32, {1, 2}, memory.data()),
        Tensor::borrow(DType::kF32, {2, 2}, memory.data())}) {
    std::vector outputs{bound};
    EXPECT_THAT([&] { runner.run({&input, 1}, outputs); },
                fails_with("m: output 'y' is f32[1,2], so it cannot"));
  }
  std::vector earlier{Tensor(DType::kF32, {2, 2})};
  runner.run({&input, 1}, earlier);
  EXPECT_TRUE(all_close(earlier[0], make_tensor<float>({1, 2}, {2, 4})));
}

TEST(NetworkRunner, WritesIntoTheCallersOutputs) {
  NetworkRunner runner("m", doubling({"x", DType::kF32, {1, 2}}), {});
  std::array<float, 2> memory{};
  std::vector outputs{Tensor::borrow(DType::kF32, {1, 2}, memory.data())};
  runner.run(std::array{make_tensor<float>({1, 2}, {1, 2})}, outputs);
  EXPECT_THAT(memory, testing::ElementsAre(2, 4));
}

TEST(NetworkRunner, AnOutputsShapeMayDependOnTheData) {
  NetworkBuilder builder;
  const std::string x = builder.add("Relu", {builder.input({"x", DType::kF32, {3}})});
  builder.output(builder.add("NonZero", {x}), {"y", DType::kI64});
  NetworkRunner runner("m", std::move(builder).finish(), {});
  EXPECT_TRUE(
      all_close(run(runner, make_vector<float>({1, -1, 1})), make_tensor<int64_t>({1, 2}, {0, 2})));
  EXPECT_TRUE(all_close(run(runner, make_vector<float>({0, -1, 0})), Tensor(DType::kI64, {1, 0})));
}

TEST(NetworkRunner, AnInputThatDoesNotFitIsNamed) {
  NetworkRunner runner("m", doubling({"x", DType::kF32, {1, 2}}), {});
  EXPECT_THAT([&] { run(runner, Tensor(DType::kF32, {1, 3})); },
              fails_with("m: input 'x' must be f32[1,2], not f32[1,3]"));
  EXPECT_THAT([&] { run(runner, Tensor(DType::kU8, {1, 2})); }, fails_with("not u8[1,2]"));
}

TEST(GraphCache, GraphsForOtherShapesShareEqualConstants) {
  const auto make = [](int64_t rows) {
    Lowered made;
    Graph& graph = made.graph;
    const ValueId x = graph.add_input("x", {DType::kF32, {rows, 2}});
    graph.set_outputs(
        {graph.add(op::Binary{}, {x, graph.add_constant(test::random_tensor({1, 2}, rows / 3))})});
    return made;
  };
  GraphCache<int, Lowered> cache;
  const auto weights = [&](int rows) {
    const Graph& graph = cache.get(rows, [&] { return make(rows); })->graph;
    return graph.constant(graph.nodes()[0].inputs[1]).data();
  };
  EXPECT_EQ(weights(1), weights(2));
  EXPECT_NE(weights(2), weights(3));
}

}  // namespace
}  // namespace besra
