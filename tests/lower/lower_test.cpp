#include "lower/lower.hpp"

#include "runtime/network_runner.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;
using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Weights = decltype(Network::weights);

Layer layer(std::string type, std::vector<std::string> inputs, const std::string& output,
            Attributes attributes = {}) {
  return {.type = std::move(type),
          .name = "make_" + output,
          .inputs = std::move(inputs),
          .outputs = {output},
          .attributes = std::move(attributes)};
}

/// From "x", of any shape, to "y".
Network network_of(std::vector<Layer> layers, Weights weights = {}, int opset = kOwnOpset) {
  return {.opset = opset,
          .inputs = {{"x"}},
          .outputs = {{"y"}},
          .weights = std::move(weights),
          .layers = std::move(layers)};
}

std::vector<Tensor> run_all(const Network& network, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  NetworkRunner("test", network, {.threads = 1}).run(inputs, outputs);
  return outputs;
}

Floats run(const Network& network, const Tensor& x) {
  return to_vector<float>(run_all(network, {x})[0]);
}

Lowered lower_for(const Network& network, const Shape& shape) {
  return lower(network, {&shape, 1});
}

TEST(Lowering, NamesTheNodeAndWhatItLacks) {
  const auto lowering = [](const Layer& only) {
    return [only] { lower_for(network_of({only}), {2, 2}); };
  };
  EXPECT_THAT(lowering(layer("Frobnicate", {"x"}, "y")),
              fails_with("node 'make_y' (Frobnicate): the operator is not supported"));
  EXPECT_THAT(lowering(layer("Relu", {"x"}, "y", {{"slope", 1.0F}})),
              fails_with("node 'make_y' (Relu): the attribute 'slope' is not supported"));
  EXPECT_THAT(lowering(layer("Pad", {"x"}, "y", {{"mode", std::string("mirror")}})),
              fails_with("(Pad): the attribute mode='mirror' is not supported"));
  EXPECT_THAT(lowering(layer("Softmax", {"x"}, "y", {{"axis", 1.0F}})),
              fails_with("(Softmax): the attribute 'axis' must be an integer"));
  EXPECT_THAT(lowering(layer("Add", {"x", "z"}, "y")), fails_with("nothing defines the value 'z'"));
}

TEST(Lowering, FollowsTheOpsetsMeaningOfSoftmax) {
  const std::vector layers{layer("Softmax", {"x"}, "y", {{"axis", int64_t{1}}})};
  const Tensor x(DType::kF32, {1, 2, 2});
  EXPECT_THAT(run(network_of(layers, {}, 12), x), testing::Each(0.25F));
  EXPECT_THAT(run(network_of(layers, {}, 13), x), testing::Each(0.5F));
}

TEST(Lowering, ReadsTheAttributesOfOpset9) {
  const Network network = network_of(
      {layer("Slice", {"x"}, "a", {{"starts", Ints{1}}, {"ends", Ints{9}}, {"axes", Ints{3}}}),
       layer("Clip", {"a"}, "b", {{"max", 2.5F}}),
       layer("Pad", {"b"}, "c", {{"pads", Ints{0, 0, 0, 0, 0, 0, 0, 1}}, {"value", 7.0F}}),
       layer("Upsample", {"c", "scales"}, "y")},
      {{"scales", make_vector<float>({1, 1, 1, 2})}}, 9);
  EXPECT_THAT(run(network, make_tensor<float>({1, 1, 1, 3}, {1, 2, 3})),
              ElementsAre(2, 2, 2.5, 2.5, 7, 7));
}

TEST(Lowering, ResizesAsOpset10Does) {
  const Network network =
      network_of({layer("Resize", {"x", "scales"}, "y", {{"mode", std::string("linear")}})},
                 {{"scales", make_vector<float>({1, 1, 1, 2})}}, 10);
  EXPECT_THAT(run(network, make_tensor<float>({1, 1, 1, 2}, {0, 4})), ElementsAre(0, 2, 4, 4));
}

TEST(Lowering, FoldsShapeArithmeticForEachSize) {
  const Network network =
      network_of({layer("Shape", {"x"}, "shape"), layer("Gather", {"shape", "first"}, "batch"),
                  layer("Concat", {"batch", "rest"}, "flat", {{"axis", int64_t{0}}}),
                  layer("Reshape", {"x", "flat"}, "y")},
                 {{"first", make_vector(Ints{0})}, {"rest", make_vector(Ints{-1})}});
  for (const Shape& shape : {Shape{1, 3, 4}, Shape{5, 2, 7}}) {
    const auto [graph, counts, interpreted] = lower_for(network, shape);
    EXPECT_FALSE(interpreted);
    EXPECT_EQ(graph.nodes().size(), 1);
    EXPECT_THAT(graph.shape(graph.outputs()[0]), ElementsAre(shape[0], shape[1] * shape[2]));
  }
}

TEST(Lowering, ComputesAHalfModelInFloat) {
  // The square is past the largest half.
  Network network =
      network_of({layer("Mul", {"x", "x"}, "square"), layer("Div", {"square", "w"}, "y")},
                 {{"w", make_scalar(1000.0F).to(DType::kF16)}});
  network.inputs[0].dtype = network.outputs[0].dtype = DType::kF16;
  const Tensor y = run_all(network, {make_vector<float>({300}).to(DType::kF16)})[0];
  EXPECT_TRUE(test::all_close(y, make_vector<float>({90}).to(DType::kF16)));
}

/// y = -x if `condition` is true, and 2x otherwise.
Layer branch_on(const std::string& condition) {
  const auto body = [](Layer only) {
    return std::make_shared<const Network>(
        Network{.outputs = {{"r"}}, .layers = {std::move(only)}});
  };
  return layer("If", {condition}, "y",
               {{"then_branch", body(layer("Neg", {"x"}, "r"))},
                {"else_branch", body(layer("Add", {"x", "x"}, "r"))}});
}

TEST(ControlFlow, FoldsABranchOnAShape) {
  const Network network =
      network_of({layer("Size", {"x"}, "n"), layer("Equal", {"n", "one"}, "c"), branch_on("c")},
                 {{"one", make_scalar<int64_t>(1)}});
  EXPECT_FALSE(lower_for(network, {1}).interpreted);
  EXPECT_THAT(run(network, make_vector<float>({3})), ElementsAre(-3));
  EXPECT_THAT(run(network, make_vector<float>({3, 4})), ElementsAre(6, 8));
}

TEST(ControlFlow, RunsBothBranchesOfAChoiceByData) {
  const Network network = network_of({layer("Less", {"zero", "x"}, "c"), branch_on("c")},
                                     {{"zero", make_scalar(0.0F)}});
  EXPECT_FALSE(lower_for(network, {1}).interpreted);
  EXPECT_THAT(run(network, make_vector<float>({3})), ElementsAre(-3));
  EXPECT_THAT(run(network, make_vector<float>({-4})), ElementsAre(-8));
}

/// Doubles x `rounds` times.
Network doubling_loop(int64_t rounds) {
  const auto body =
      std::make_shared<const Network>(Network{.inputs = {{"round"}, {"go"}, {"v"}},
                                              .outputs = {{"go"}, {"twice"}},
                                              .layers = {layer("Add", {"v", "v"}, "twice")}});
  return network_of({layer("Loop", {"rounds", "", "x"}, "y", {{"body", body}})},
                    {{"rounds", make_scalar(rounds)}});
}

TEST(ControlFlow, UnrollsALoopWithAConstantCount) {
  EXPECT_FALSE(lower_for(doubling_loop(3), {1}).interpreted);
  EXPECT_THAT(run(doubling_loop(3), make_vector<float>({1})), ElementsAre(8));
}

TEST(ControlFlow, RefusesALoopPastTheLimit) {
  EXPECT_THAT([] { lower_for(doubling_loop(int64_t{1} << 60), {1}); }, fails_with("limit"));
}

/// Two boxes that overlap and one apart, as centres and sizes.
Tensor three_boxes() {
  return make_tensor<float>({1, 3, 4}, {5, 5, 10, 10, 6, 5, 10, 10, 50, 50, 4, 2});
}

TEST(Suppression, GivesAnyNumberOfBoxesAndNone) {
  const Network network =
      network_of({layer("NonMaxSuppression", {"boxes", "x", "most", "half", "half"}, "kept",
                        {{"center_point_box", int64_t{1}}}),
                  layer("Gather", {"kept", "last"}, "index", {{"axis", int64_t{1}}}),
                  layer("Gather", {"x", "index"}, "y", {{"axis", int64_t{2}}})},
                 {{"boxes", three_boxes()},
                  {"most", make_scalar<int64_t>(9)},
                  {"half", make_scalar(0.5F)},
                  {"last", make_scalar<int64_t>(2)}});
  EXPECT_THAT(run(network, make_tensor<float>({1, 1, 3}, {0.7F, 0.8F, 0.9F})),
              ElementsAre(0.9F, 0.8F));
  EXPECT_THAT(run(network, Tensor(DType::kF32, {1, 1, 3})), ElementsAre());
}

TEST(Suppression, FollowsTensorRtsPlugIn) {
  Layer nms = layer("EfficientNMS_TRT", {"boxes", "x"}, "count",
                    {{"score_threshold", 0.25F},
                     {"iou_threshold", 0.5F},
                     {"box_coding", int64_t{1}},
                     {"max_output_boxes", int64_t{4}},
                     {"background_class", Ints{-1}},
                     {"plugin_version", std::string("1")}});
  nms.domain = "TRT";
  nms.outputs = {"count", "corners", "scores", "classes"};
  Network network = network_of({nms}, {{"boxes", three_boxes()}});
  network.outputs = {{"count", DType::kI32}, {"corners"}, {"scores"}, {"classes", DType::kI32}};
  const Tensor scores = make_tensor<float>({1, 3, 2}, {0.6F, 0.7F, 0.8F, 0, 0.1F, 0.3F});

  const std::vector<Tensor> found = run_all(network, {scores});
  EXPECT_THAT(to_vector<int>(found[0]), ElementsAre(3));
  EXPECT_THAT(to_vector<float>(found[1]),
              ElementsAre(1, 0, 11, 10, 0, 0, 10, 10, 48, 49, 52, 51, 0, 0, 0, 0));
  EXPECT_THAT(to_vector<float>(found[2]), ElementsAre(0.8F, 0.7F, 0.3F, 0));
  EXPECT_THAT(to_vector<int>(found[3]), ElementsAre(0, 1, 1, 0));

  network.layers[0].attributes["class_agnostic"] = int64_t{1};
  EXPECT_THAT(to_vector<float>(run_all(network, {scores})[2]), ElementsAre(0.8F, 0.3F, 0, 0));
}

/// Gives its input back.
struct Echo : CustomOperator {
  const std::string& name() const override { return label; }
  std::vector<TensorType> infer(std::span<const TensorType> inputs) const override {
    return {inputs[0]};
  }
  std::size_t workspace_bytes(std::span<const TensorType>) const override { return 0; }
  std::unique_ptr<CustomOperator> clone() const override { return std::make_unique<Echo>(); }
  std::vector<std::byte> save() const override { return {}; }
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void*) override {
    std::ranges::copy(inputs[0].values<float>(), outputs[0].values<float>().begin());
  }
  void enqueue(std::span<const Tensor>, std::span<const Tensor>, void*, void*) override {
    ADD_FAILURE() << "there is no GPU";
  }
  std::string label = "test::Echo";
};

TEST(Lowering, HandsALayerWithItsAttributesToItsPlugIn) {
  Network network = network_of({layer("Echo", {"x"}, "y", {{"its_own", 1.0F}})});
  network.layers[0].custom = std::make_shared<Echo>();
  EXPECT_EQ(name_of(lower_for(network, {2}).graph.nodes().at(0).op), "test::Echo");
  EXPECT_THAT(to_vector<float>(interpret(network, std::array{make_vector<float>({1, 2})})[0]),
              ElementsAre(1, 2));
}

}  // namespace
}  // namespace besra
