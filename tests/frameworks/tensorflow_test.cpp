#include "support.hpp"

namespace besra::test {
namespace {

std::string node(std::string_view name, std::string_view type,
                 const std::vector<std::string>& inputs, std::string_view attributes = "") {
  return fmt::format("node {{ name: '{}' op: '{}' input: {} {} }}\n", name, type, inputs,
                     attributes);
}

std::string attribute(std::string_view key, std::string_view value) {
  return fmt::format("attr {{ key: '{}' value {{ {} }} }} ", key, value);
}

std::string dims(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += fmt::format("dim {{ size: {} }} ", extent);
  return text;
}

std::string constant(std::string_view name, std::string_view type, const Shape& shape,
                     std::string_view values) {
  return node(name, "Const", {},
              attribute("value", fmt::format("tensor {{ dtype: {} tensor_shape {{ {} }} {} }}",
                                             type, dims(shape), values)));
}

std::string integers(std::string_view name, const Shape& shape, const std::vector<int>& values) {
  return constant(name, "DT_INT32", shape, fmt::format("int_val: {}", values));
}

std::string input(const Shape& shape) {
  return node("x", "Placeholder", {}, attribute("shape", "shape { " + dims(shape) + "}"));
}

std::string dilated() {
  return input({1, 1, 4, 1}) + integers("block", {2}, {1, 2}) +
         integers("pads", {2, 2}, {0, 0, 1, 1}) + integers("crops", {2, 2}, {0}) +
         constant("w", "DT_FLOAT", {1, 2, 1, 1}, "float_val: [1, 10]") +
         node("blocks", "SpaceToBatchND", {"x", "block", "pads"}) +
         node("conv", "Conv2D", {"blocks", "w:0", "^x"}, attribute("padding", "s: 'VALID'")) +
         node("y", "BatchToSpaceND", {"conv", "block", "crops"});
}

TEST(TensorFlow, BlocksAroundAConvolutionDilateIt) {
  EXPECT_TRUE(all_close(run(in_memory(dilated()), {floats({1, 1, 4, 1}, {1, 2, 3, 4})})[0],
                        floats({1, 1, 4, 1}, {20, 31, 42, 3})));
}

TEST(TensorFlow, ADilatedConvolutionPadsMoreAtTheEnd) {
  const std::string graph =
      input({1, 1, 4, 1}) + constant("w", "DT_FLOAT", {1, 2, 1, 1}, "float_val: [1, 10]") +
      node("y", "Conv2D", {"x", "w"},
           attribute("padding", "s: 'SAME'") + attribute("dilations", "list { i: [1, 1, 3, 1] }"));
  EXPECT_TRUE(all_close(run(in_memory(graph), {floats({1, 1, 4, 1}, {1, 2, 3, 4})})[0],
                        floats({1, 1, 4, 1}, {30, 41, 2, 3})));
}

TEST(TensorFlow, ATransposeWithoutAnOrderReversesTheAxes) {
  const std::string graph = input({2, 2}) + integers("zero", {}, {0}) + integers("one", {}, {1}) +
                            node("rank", "Rank", {"x"}) + node("last", "Sub", {"rank", "one"}) +
                            node("axes", "Range", {"zero", "rank", "one"}) +
                            node("order", "Sub", {"last", "axes"}) +
                            node("y", "Transpose", {"x", "order"});
  EXPECT_TRUE(all_close(run(in_memory(graph), {floats({2, 2}, {1, 2, 3, 4})})[0],
                        floats({2, 2}, {1, 3, 2, 4})));
}

TEST(TensorFlow, EightBitWeightsStartAtAWholeStep) {
  const std::string graph =
      input({2}) + constant("codes", "DT_QUINT8", {2}, R"(tensor_content: "\000\xff")") +
      constant("low", "DT_FLOAT", {}, "float_val: -1.25") +
      constant("high", "DT_FLOAT", {}, "float_val: 253.75") +
      node("w", "Dequantize", {"codes", "low", "high"}, attribute("mode", "s: 'MIN_FIRST'")) +
      node("y", "Mul", {"x", "w"});
  EXPECT_TRUE(all_close(run(in_memory(graph), {floats({2}, {1, 1})})[0], floats({2}, {-1, 254})));
}

TEST(TensorFlow, AConstantSwitchLeavesOneBranch) {
  const std::string graph =
      input({1}) + constant("training", "DT_BOOL", {}, "bool_val: false") +
      node("switch", "Switch", {"x", "training"}) + node("noise", "RandomUniform", {"switch:1"}) +
      node("minus", "Neg", {"switch"}) + node("y", "Merge", {"noise", "minus"});
  EXPECT_TRUE(all_close(run(in_memory(graph), {floats({1}, {3})})[0], floats({1}, {-3})));
}

TEST(TensorFlow, ErrorsNameTheNode) {
  const auto with = [](const std::string& nodes) {
    return [=] { Session(in_memory(input({1}) + nodes)); };
  };
  EXPECT_THAT(with(node("y", "Lgamma", {"x"})), fails_with("line 2: node 'y' (Lgamma)"));
  EXPECT_THAT(with(node("v", "VariableV2", {}) + node("y", "Mul", {"x", "v"})),
              fails_with("not frozen"));
  EXPECT_THAT(with(node("a", "Neg", {"b"}) + node("b", "Neg", {"a"}) + node("y", "Neg", {"b"})),
              fails_with("its own result"));
}

TEST(TensorFlow, DamagedGraphsAreErrors) {
  damage(dilated(), [](const std::string& text) { Session(in_memory(text)); });
}

}  // namespace
}  // namespace besra::test
