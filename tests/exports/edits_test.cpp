// The stored exports of two-stage detectors and of torchvision, with layers added at their end.
#include "formats/open.hpp"
#include "runtime/image_runner.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using Ints = std::vector<int64_t>;

class EditedExport {
 public:
  explicit EditedExport(const std::string& name, const Options& options = {.threads = 1})
      : opened_(open_model(fs::path(BESRA_UNPACKED_EXPORTS) / name / "model.onnx", options)) {}

  /// Puts a layer after the first output of this rank and kind of number.
  EditedExport& append(std::size_t rank, DType dtype, std::string type, const Tensor& operand,
                       Attributes attributes = {}) {
    Network& network = opened_.model.network;
    const auto output = std::ranges::find_if(network.outputs, [&](const TensorInfo& info) {
      return info.shape.size() == rank && info.dtype == dtype;
    });
    const std::string name = output->name + "/edited";
    network.weights[name + "/operand"] = operand;
    network.layers.push_back({.type = std::move(type),
                              .name = "edit",
                              .inputs = {output->name, name + "/operand"},
                              .outputs = {name},
                              .attributes = std::move(attributes)});
    output->name = name;
    return *this;
  }

  Detections detect(const DetectOptions& options = {}) const {
    const Image image = read_image(test::source_folder() / "tests/exports/301x187.png");
    return ImageRunner(opened_).detect(std::array<ImageView, 1>{image}, options).front();
  }

 private:
  OpenedModel opened_;
};

class TorchvisionExport : public testing::TestWithParam<std::string> {
 protected:
  EditedExport model_{"torchvision-" + GetParam()};
};

TEST_P(TorchvisionExport, FollowsWhatIsDoneToItsScoresAndClasses) {
  const Detections stock = model_.detect();
  model_.append(1, DType::kF32, "Add", make_scalar(0.001F));
  const Detections edited = model_.append(1, DType::kI64, "Add", make_scalar<int64_t>(7)).detect();
  ASSERT_GT(stock.size(), 10);
  ASSERT_EQ(edited.size(), stock.size());
  for (std::size_t i = 0; i < stock.size(); ++i) {
    EXPECT_EQ(edited[i].class_id, stock[i].class_id + 7);
    EXPECT_NEAR(edited[i].score, stock[i].score + 0.001F, 1e-5);
    EXPECT_NEAR(edited[i].box.x2, stock[i].box.x2, 0.01);
    EXPECT_EQ(edited[i].mask.has_value(), stock[i].mask.has_value());
    EXPECT_EQ(edited[i].keypoints.size(), stock[i].keypoints.size());
  }
}

TEST_P(TorchvisionExport, GivesItsBoxesInAnotherFormOrIsRefused) {
  const Detections stock = model_.detect();
  const Tensor to_centers =
      make_tensor<float>({4, 4}, {0.5F, 0, -1, 0, 0, 0.5F, 0, -1, 0.5F, 0, 1, 0, 0, 0.5F, 0, 1});
  for (const auto& [type, operand] : std::vector<std::pair<std::string, Tensor>>{
           {"Div", make_vector<float>({301, 187, 301, 187})},
           {"Mul", make_scalar(3.0F)},
           {"MatMul", to_centers},
           {"Gather", make_vector(Ints{1, 0, 3, 2})}}) {
    SCOPED_TRACE(type);
    EditedExport edited = model_;
    edited.append(2, DType::kF32, type, operand,
                  type == "Gather" ? Attributes{{"axis", int64_t{1}}} : Attributes{});
    try {
      const Box box = edited.detect().items.at(0).box;
      EXPECT_THAT(
          (std::array{box.x1, box.y1, box.x2, box.y2}),
          testing::Pointwise(testing::FloatNear(0.01F),
                             {stock[0].box.x1, stock[0].box.y1, stock[0].box.x2, stock[0].box.y2}));
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::kUnsupported) << error.what();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, TorchvisionExport,
                         testing::Values("faster-r-cnn", "mask-r-cnn", "keypoint-r-cnn",
                                         "retinanet", "ssd"));

TEST(OneStageExport, TakesLooserThresholdsThanItsOwn) {
  for (const char* name : {"torchvision-retinanet", "torchvision-fcos", "torchvision-ssd"}) {
    const EditedExport model(name);
    const std::size_t stock = model.detect().size();
    EXPECT_GT(model.detect({.iou = 0.95F}).size(), stock) << name;
    EXPECT_GT(model.detect({.score = 0.001F}).size(), stock) << name;
  }
}

TEST(TwoStageExport, CountsItsClasses) {
  EXPECT_THAT([] { EditedExport("torchvision-faster-r-cnn").detect({.classes = {5}}); },
              fails_with("the model has 5 classes"));
}

TEST(TwoStageExport, IsRefusedWhereItsLoopIsNotProved) {
  EditedExport masks("torchvision-mask-r-cnn");
  masks.append(4, DType::kF32, "Mul", make_scalar(0.7F));
  EXPECT_THAT([&] { masks.detect(); }, fails_with("(Loop): its work depends on data"));
  EditedExport points("torchvision-keypoint-r-cnn");
  points.append(3, DType::kF32, "Add", make_scalar(2.0F));
  EXPECT_THAT([&] { points.detect(); }, fails_with("(Loop): its work depends on data"));
}

TEST(TwoStageExport, OfMmdeployIsRefusedWhereItsBoxesAreScaled) {
  EditedExport model("mmdeploy-faster-r-cnn");
  model.append(3, DType::kF32, "Mul", make_vector<float>({2, 2, 2, 2, 1}));
  EXPECT_THAT([&] { model.detect(); }, fails_with("cannot tell what the outputs mean"));
}

}  // namespace
}  // namespace besra
