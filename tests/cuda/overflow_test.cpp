// Models whose squares, areas and class offsets pass FP16's largest number. The same tests run on
// the CPU, where nothing overflows, which checks what they expect.
#include "backends/cuda/plan/network_plan.hpp"
#include "besra/besra.hpp"
#include "formats/onnx/onnx.hpp"
#include "lower/lower.hpp"
#include "network/builder.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

using Ints = std::vector<int64_t>;

constexpr float kLargestHalf = 65504;
constexpr int kBatch = 8;
constexpr int kClasses = 80;

Tensor large_values() { return test::random_tensor({1, 64, 6, 5}, 1, -600, 600); }

/// A LayerNorm of the channels between two convolutions, written out as for opset 16: along the
/// last axis as in a transformer, or along axis 1 as in ConvNeXt.
Network written_out_layer_norm(bool channels_last, bool ends_at_the_variance = false) {
  NetworkBuilder net;
  const auto conv = [&](const std::string& x, unsigned seed) {
    return net.add("Conv",
                   {x, net.weight(test::random_tensor({64, 64, 1, 1}, seed, -0.25F, 0.25F))});
  };
  const auto turned = [&](const std::string& x, const Ints& order) {
    return channels_last ? net.add("Transpose", {x}, {{"perm", order}}) : x;
  };
  const auto mean = [&](const std::string& x) {
    return net.add("ReduceMean", {x}, {{"axes", Ints{channels_last ? -1 : 1}}});
  };
  const std::string x =
      turned(conv(net.input({"x", DType::kF32, large_values().shape()}), 2), {0, 2, 3, 1});
  const std::string centred = net.add("Sub", {x, mean(x)});
  const std::string variance = mean(net.add("Pow", {centred, net.scalar(2)}));
  const std::string spread = net.add("Sqrt", {net.add("Add", {variance, net.scalar(1e-5F)})});
  const std::string result = conv(turned(net.add("Div", {centred, spread}), {0, 3, 1, 2}), 3);
  net.output(ends_at_the_variance ? variance : result, {"y"});
  Network network = std::move(net).finish();
  network.opset = 16;
  return network;
}

TEST(OverflowPlans, StoreNoSquaresOfALayerNormInFp16) {
  for (const bool channels_last : {true, false}) {
    SCOPED_TRACE(channels_last);
    const std::array input{large_values()};
    const Tensor variances = interpret(written_out_layer_norm(channels_last, true), input)[0];
    ASSERT_GT(std::ranges::min(variances.values<float>()), kLargestHalf);

    const Network network = written_out_layer_norm(channels_last);
    const NetworkPlan plan =
        plan_network(optimize(lower(network, std::array{input[0].shape()}).graph), {});
    int halves = 0;
    for (const Node& node : plan.graph.nodes()) {
      const Place& place = plan.layout.places[node.output()];
      if (!place.is_stored || place.dtype != DType::kF16) continue;
      ++halves;
      Graph part = plan.graph;
      part.set_outputs({node.output()});
      const Tensor values = reference::run(part, input)[0];
      EXPECT_LT(std::ranges::max(values.values<float>()), kLargestHalf) << node.name;
    }
    EXPECT_GT(halves, 0);
  }
}

/// For each device, at its default precision: FP16 on a GPU.
class Overflow : public test::GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") GpuTest::SetUp();
  }

  static Tensor run(const Network& network, const Tensor& input) {
    const std::string onnx = write_onnx(network);
    return Session(ModelSource::from_memory(bytes_of(onnx)), {.device = GetParam()})
        .run({&input, 1})
        .at(0);
  }
};

TEST_P(Overflow, SparesALayerNormThatIsWrittenOut) {
  for (const bool channels_last : {true, false}) {
    const Network network = written_out_layer_norm(channels_last);
    const Tensor expected = interpret(network, std::array{large_values()})[0];
    EXPECT_LT(test::relative_error(run(network, large_values()), expected), 2e-3) << channels_last;
  }
}

/// Each red one of its 20x20 cells is a box of 400x400 in the last class. Brighter scores more.
fs::path write_large_box_detector(const test::TempFolder& folder) {
  struct {
    std::int32_t header[5] = {0, 2, 5, 0, 0};
    float first_bias[16] = {};
    float first_kernel[16][3] = {{1}};
    float bias[5 + kClasses] = {0, 0, 0, 0, -4};
    float kernel[5 + kClasses][16] = {{}, {}, {}, {}, {8}};
  } weights;
  std::fill_n(&weights.bias[5], kClasses, -10);
  weights.kernel[4 + kClasses][0] = 30;
  folder.write("large.weights", {reinterpret_cast<const char*>(&weights), sizeof weights});
  return folder.write("large.cfg",
                      "[net]\nwidth=640\nheight=640\nchannels=3\n"
                      "[maxpool]\nsize=32\nstride=32\npadding=0\n"
                      "[convolutional]\nfilters=16\nsize=1\nactivation=leaky\n"
                      "[convolutional]\nfilters=85\nsize=1\nactivation=linear\n"
                      "[yolo]\nanchors=400,400\nnum=1\nclasses=80\n");
}

TEST_P(Overflow, SparesTheAreasOfLargeDuplicates) {
  const auto centre_of = [](int image) { return std::pair(208 + 32 * image, 432 - 32 * image); };
  std::vector<Image> pictures;
  for (int i = 0; i < kBatch; ++i) {
    Image& picture = pictures.emplace_back(640, 640);
    const auto [x, y] = centre_of(i);
    for (const int down : {-32, 0, 32}) {
      for (const int across : {-32, 0, 32}) {
        picture.pixels()[std::size_t{3} * ((y + down) * 640 + x + across)] =
            down == 0 && across == 0 ? 255 : 200;
      }
    }
  }
  const std::vector<ImageView> views(pictures.begin(), pictures.end());
  const test::TempFolder folder;
  const fs::path model = write_large_box_detector(folder);
  for (const Precision precision : {Precision::kAuto, Precision::kFp32}) {
    const Detector detector(
        model, {.device = GetParam(), .precision = precision, .batch = {1, kBatch, kBatch}});
    const std::vector<Detections> all = detector.detect(views, {.nms = NmsMode::kNone});
    const std::vector<Detections> kept = detector.detect(views);
    for (int i = 0; i < kBatch; ++i) {
      SCOPED_TRACE(i);
      EXPECT_EQ(all.at(i).size(), 9);
      ASSERT_EQ(kept.at(i).size(), 1);
      const Detection& found = kept[i][0];
      const auto [x, y] = centre_of(i);
      EXPECT_EQ(found.class_id, kClasses - 1);
      EXPECT_NEAR(found.score, 0.982, 5e-3);
      EXPECT_THAT(
          (std::array{found.box.x1, found.box.y1, found.box.x2, found.box.y2}),
          testing::Pointwise(testing::FloatNear(0.5F), {x - 200, y - 200, x + 200, y + 200}));
    }
  }
}

// Exports keep classes apart by moving each box 7680 pixels for each step of its class id.
TEST_P(Overflow, SparesTheClassOffsetsOfAGraphsOwnNms) {
  constexpr int64_t kFields = 4 + kClasses;
  constexpr int64_t kBoxes = 37;
  const Tensor input(DType::kF32, {kBatch, kFields, 1, kBoxes});
  std::vector<int64_t> expected;
  for (int64_t image = 0; image < kBatch; ++image) {
    const auto row = [&](int64_t field) {
      return input.values<float>().subspan((image * kFields + field) * kBoxes, kBoxes);
    };
    for (const int side : {0, 1, 2, 3}) std::ranges::fill(row(side), side < 2 ? 100 : 500);
    std::ranges::fill(row(kFields - 1), 0.8F);
    row(kFields - 1)[3 * image] = 0.9F;
    expected.insert(expected.end(), {image, 0, 3 * image});
  }
  const Tensor identity(DType::kF32, {kFields, kFields, 1, 1});
  for (int64_t i = 0; i < kFields; ++i) identity.values<float>()[i * (kFields + 1)] = 1;

  NetworkBuilder net;
  const std::string map =
      net.add("Conv", {net.input({"x", DType::kF32, input.shape()}), net.weight(identity)});
  const std::string table = net.add("Reshape", {map, net.ints({kBatch, kFields, kBoxes})});
  const auto fields = [&](int64_t first, int64_t end) {
    return net.add("Slice", {table, net.ints({first}), net.ints({end}), net.ints({1})});
  };
  const std::string scores = fields(4, kFields);
  const std::string ids =
      net.add("Cast", {net.add("ArgMax", {scores}, {{"axis", int64_t{1}}})}, {{"to", int64_t{1}}});
  const std::string moved = net.add("Add", {fields(0, 4), net.add("Mul", {ids, net.scalar(7680)})});
  const std::string kept =
      net.add("NonMaxSuppression", {net.add("Transpose", {moved}, {{"perm", Ints{0, 2, 1}}}),
                                    net.add("ReduceMax", {scores}, {{"axes", Ints{1}}}),
                                    net.ints({100}), net.scalar(0.45F), net.scalar(0.25F)});
  net.output(kept, {"kept", DType::kI64, {-1, 3}});
  EXPECT_EQ(to_vector<int64_t>(run(std::move(net).finish(), input)), expected);
}

INSTANTIATE_TEST_SUITE_P(Devices, Overflow, testing::Values("cpu", "cuda"),
                         [](const auto& row) { return row.param; });

}  // namespace
}  // namespace besra::cuda
