#include "lower/lower.hpp"
#include "network/builder.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

/// A layer with a bias and a ReLU, as ONNX Runtime's dynamic quantisation writes it.
Network dynamic_layer(const std::string& type, const Shape& weights, const Shape& channels) {
  NetworkBuilder builder;
  builder.input({"x"});
  const std::string sums = builder.add(
      type, {"q", builder.weight(test::random_tensor(weights, 1, 0, 255).to(DType::kU8)), "zero",
             builder.weight(make_scalar<std::uint8_t>(120))});
  const std::string scale =
      builder.add("Mul", {"scale", builder.weight(test::random_tensor(channels, 2, 0.01F, 0.02F))});
  std::string y = builder.add("Mul", {builder.add("Cast", {sums}, {{"to", int64_t{1}}}), scale});
  y = builder.add("Add", {y, builder.weight(test::random_tensor(channels, 3))});
  builder.output(builder.add("Relu", {y}), {"y"});
  Network network = std::move(builder).finish();
  network.layers.insert(
      network.layers.begin(),
      {.type = "DynamicQuantizeLinear", .inputs = {"x"}, .outputs = {"q", "scale", "zero"}});
  return network;
}

void expect_one_fused_convolution(const Network& network, const Shape& shape) {
  const std::array input{test::random_tensor(shape, 4, -1, 3)};
  const Graph graph = optimize(lower(network, {&shape, 1}).graph);
  EXPECT_TRUE(test::all_close(reference::run(graph, input)[0], interpret(network, input)[0]));
  const auto is_fused = [](const Node& node) {
    const auto* conv = node.as<op::Conv>();
    return conv != nullptr && conv->activation.kind == op::Unary::kRelu;
  };
  EXPECT_EQ(std::ranges::count_if(graph.nodes(), is_fused), 1) << to_string(graph);
}

TEST(DynamicQuantization, LeavesAFusedConvolution) {
  expect_one_fused_convolution(dynamic_layer("ConvInteger", {4, 3, 3, 3}, {1, 4, 1, 1}),
                               {2, 3, 6, 5});
}

TEST(DynamicQuantization, LeavesAFusedMatrixProduct) {
  expect_one_fused_convolution(dynamic_layer("MatMulInteger", {8, 4}, {4}), {2, 5, 8});
}

}  // namespace
}  // namespace besra
