#include "protobuf.hpp"
#include "support.hpp"

namespace besra::test {
namespace {

std::string blob(const std::vector<float>& values, bool half = false) {
  const Tensor tensor = make_vector(values);
  return field(7, field(1, varint(values.size()))) +
         (half ? "\x50\x02" + field(12, raw(tensor.to(DType::kF16))) : field(5, raw(tensor)));
}

std::string layer(const std::string& name, const std::vector<std::string>& blobs) {
  std::string content = field(1, name);
  for (const std::string& each : blobs) content += field(7, each);
  return field(100, content);
}

constexpr const char* kScaler = R"(name: "scaler"
input: "data" input_dim: [1, 1, 3, 3]
layer { name: "conv" type: "Convolution" bottom: "data" top: "x"  # A comment.
        convolution_param { num_output: 1 kernel_size: 1 weight_filler { type: "msra" } } }
layer { name: "drop" type: "Dropout" bottom: "x" top: "x" include { phase: TRAIN } }
layer { name: "pool" type: "Pooling" bottom: "x" top: "x" fork_param { speed: 3 }
        pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
)";

std::string scaler_weights(bool half = false) {
  return layer("conv", {blob({2}, half), blob({1}, half)});
}

Tensor counting() { return floats({1, 1, 3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9}); }

void expect_scaled(const ModelSource& model) {
  EXPECT_TRUE(all_close(run(model, {counting()})[0], floats({1, 1, 2, 2}, {11, 13, 17, 19})));
}

TEST(Caffe, PoolingRoundsUpUnlessAForkSaysOtherwise) {
  expect_scaled(in_memory(kScaler, scaler_weights()));
  const std::string floor = replaced(kScaler, "pool: MAX", "ceil_mode: false");
  EXPECT_EQ(run(in_memory(floor, scaler_weights()), {counting()})[0].size(), 1);
}

TEST(Caffe, GlobalPoolingHasNoUseForAWindow) {
  const std::string global =
      replaced(kScaler, "pool: MAX", "global_pooling: true pad: 0 round_mode: FLOOR");
  EXPECT_TRUE(all_close(run(in_memory(global, scaler_weights()), {counting()})[0],
                        floats({1, 1, 1, 1}, {19})));
}

TEST(Caffe, ReadsHalfPrecisionBlobs) { expect_scaled(in_memory(kScaler, scaler_weights(true))); }

TEST(Caffe, ReadsTheOldSyntax) {
  expect_scaled(in_memory(R"(input: "data" input_dim: 1 input_dim: 1 input_dim: 3 input_dim: 3
    layers { name: "conv" type: CONVOLUTION bottom: "data" top: "x" blobs_lr: 1
             convolution_param { num_output: 1 kernel_size: 1 } }
    layers { type: POOLING bottom: "x" top: "y" pooling_param { kernel_size: 2 stride: 2 } })",
                          field(2, field(4, "conv") + field(6, blob({2})) + field(6, blob({1})))));
}

TEST(Caffe, EitherFileFindsTheOtherWhateverItsLineEnds) {
  std::string text = "\xEF\xBB\xBF";
  for (const char c : std::string_view(kScaler)) text += c == '\n' ? " \r\n\r\n" : std::string{c};
  const TempFolder folder;
  const fs::path weights = folder.write("snapshot_1000.caffemodel", scaler_weights());
  expect_scaled(folder.write("deploy.prototxt", text));
  expect_scaled(weights);
}

TEST(Caffe, ErrorsNameTheLineAndTheLayer) {
  const auto changed = [](const char* part, const char* by) {
    return [=] { Session(in_memory(replaced(kScaler, part, by), scaler_weights())); };
  };
  EXPECT_THAT(changed("Pooling", "ROIPooling"), fails_with("line 6: layer 'pool' (ROIPooling)"));
  EXPECT_THAT(changed("Pooling", "SoftmaxWithLoss"), fails_with("deploy prototxt"));
  EXPECT_THAT(changed("num_output: 1", "num_output: 2"), fails_with("does not fit"));
  EXPECT_THAT(changed("num_output: 1", "num_output: 1 bias_term: false"), fails_with("has a bias"));
  EXPECT_THAT(changed("\"conv\"", "\"other\""), fails_with("belong together"));
  EXPECT_THAT(changed("pool: MAX", "pad_mode: 2"),
              fails_with("lacks 'pad_mode' in its pooling_param"));
  EXPECT_THAT(changed("stride: 2 }", "stride: 2"), fails_with("line 6: the block"));
}

TEST(Caffe, TheLibrarysErrorsNameTheLineWhateverTheLineEnds) {
  for (const char* end : {"\n", "\r\n", "\r"}) {
    std::string text;
    for (const char c : std::string_view(kScaler)) text += c == '\n' ? end : std::string{c};
    expect_scaled(in_memory(text, scaler_weights()));
    EXPECT_THAT(
        [&] { Session(in_memory(replaced(text, "stride: 2", "stride: two"), scaler_weights())); },
        fails_with("line 7: Expected integer"));
  }
}

TEST(Caffe, LayersMayComeAsAList) {
  expect_scaled(in_memory(R"(fork { speed: 3 }
    layer { type: "Input" top: "data" input_param { shape { dim: [1, 1, 3, 3] } } }
    layer [{ name: "conv" type: "Convolution" bottom: "data" top: "x"
             convolution_param < num_output: 1 kernel_size: 1 > },
           { type: "Pooling" bottom: "x" top: "y" pooling_param { kernel_size: 2 stride: 2 } }])",
                          scaler_weights()));
}

// One cell, whose two priors are squares of 4 and 6 pixels. Only the first one's class 1 is likely.
constexpr const char* kSsd = R"(
layer { type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
layer { type: "Pooling" bottom: "data" top: "map" pooling_param { global_pooling: true } }
layer { name: "loc" type: "InnerProduct" bottom: "map" top: "loc"
        inner_product_param { num_output: 8 } }
layer { name: "conf" type: "InnerProduct" bottom: "map" top: "conf"
        inner_product_param { num_output: 4 } }
layer { type: "PriorBox" bottom: "map" bottom: "data" top: "priors"
        prior_box_param { min_size: 4 max_size: 9 variance: [0.1, 0.1, 0.2, 0.2] } }
layer { type: "DetectionOutput" bottom: "loc" bottom: "conf" bottom: "priors" top: "out"
        detection_output_param { num_classes: 2 code_type: CENTER_SIZE confidence_threshold: 0.5 } }
)";

std::string ssd_weights() {
  return layer("loc",
               {blob(std::vector<float>(24)), blob({1, 0, 0, 5 * std::log(0.5F), 0, 0, 0, 0})}) +
         layer("conf", {blob(std::vector<float>(12)), blob({0.25F, 0.75F, 0.9F, 0.1F})});
}

TEST(Caffe, ASessionAndADetectorAgreeOnAnSsd) {
  const ModelSource model = in_memory(kSsd, ssd_weights());
  EXPECT_TRUE(all_close(run(model, {random_tensor({1, 3, 8, 8}, 1)})[0],
                        floats({1, 1, 1, 7}, {0, 1, 0.75F, 0.3F, 0.375F, 0.8F, 0.625F})));
  const Detections found = Detector(model).detect(Image(200, 80));
  ASSERT_EQ(found.items.size(), 1);
  const Detection& d = found.items[0];
  EXPECT_EQ(d.class_id, 1);
  EXPECT_TRUE(all_close(floats({5}, {d.score, d.box.x1, d.box.y1, d.box.x2, d.box.y2}),
                        floats({5}, {0.75F, 60, 30, 160, 50})));
}

TEST(Caffe, NoDetectionsAreNoRows) {
  const std::string strict = replaced(kSsd, "threshold: 0.5", "threshold: 0.8");
  EXPECT_EQ(run(in_memory(strict, ssd_weights()), {random_tensor({1, 3, 8, 8}, 1)})[0].shape(),
            (Shape{1, 1, 0, 7}));
  EXPECT_TRUE(Detector(in_memory(strict, ssd_weights())).detect(Image(200, 80)).empty());
}

TEST(Caffe, ACutOrMisspeltPrototxtGivesTheWholeOnesBoxesOrIsCalledDamaged) {
  const std::string whole = kSsd;
  const auto expect_whole_or_refused = [](const std::string& text) {
    try {
      const Detections found =
          Detector(in_memory(text, ssd_weights()), {.backend = "reference"}).detect(Image(200, 80));
      ASSERT_EQ(found.size(), 1) << text;
      EXPECT_NEAR(found[0].box.x1, 60, 1e-3) << text;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("damaged")) << text;
    }
  };
  const std::size_t priors = whole.find(R"(layer { type: "PriorBox")");
  // Before that, nothing says that it is a prototxt.
  for (std::size_t at = whole.find('{') + 1; at < whole.size(); ++at) {
    // Between the last weights and the first priors, the files show nothing of a cut.
    const bool is_whole_network = at == priors || at == priors - 1;
    if (!is_whole_network) expect_whole_or_refused(whole.substr(0, at));
    expect_whole_or_refused(std::string(whole).replace(at, 1, "q"));
  }
}

TEST(Caffe, APrototxtThatEndsEarlyStillGivesTensors) {
  const std::string whole = kSsd;
  const ModelSource cut = in_memory(whole.substr(0, whole.rfind("layer")), ssd_weights());
  EXPECT_EQ(run(cut, {random_tensor({1, 3, 8, 8}, 1)}).size(), 3);
  EXPECT_THAT([&] { Detector{cut}; }, fails_with("ends before its DetectionOutput"));
}

TEST(Caffe, LossesAndStrayFieldsAreNamed) {
  const std::string scale = field(100, field(1, "bn") + field(4, "x") + field(7, blob({2})));
  EXPECT_THAT([&] { Session(in_memory(kScaler, scaler_weights() + scale)); },
              fails_with("it lacks the layer 'bn'"));
  EXPECT_THAT([] { Session(in_memory(replaced(kScaler, "include", "inclde"), scaler_weights())); },
              fails_with("'inclde' in place of 'include'"));
  const std::string in_place = scaler_weights() + field(100, field(1, "relu") + field(4, "x"));
  const auto with_relu = [&](const std::string& start) {
    const std::string relu = start + R"( name: "relu" type: "ReLU" bottom: "x" } )";
    const std::string text =
        replaced(kScaler, "layer { name: \"drop", relu + "layer { name: \"drop");
    return [=] { Session(in_memory(replaced(text, "\"x\" fork", "\"y\" fork"), in_place)); };
  };
  EXPECT_NO_THROW(with_relu(R"(layer { top: "x")")());
  EXPECT_THAT(with_relu(R"(layer { top: "q")"), fails_with("makes 'q', which nothing reads"));
  EXPECT_THAT(with_relu(R"(la { top: "x")"), fails_with("line 5: it has 'la' in place of"));
  const std::string strided =
      scaler_weights() + field(100, field(1, "pool") + field(121, "\x18\x02"));
  EXPECT_NO_THROW(Session(in_memory(replaced(kScaler, "stride: 2", "stride: 1"), strided)));
  EXPECT_THAT([&] { Session(in_memory(replaced(kScaler, "stride: 2", ""), strided)); },
              fails_with("lacks 'stride', which is 2 in the caffemodel"));
  const std::string nested = replaced(kSsd, "num_classes", "nms_param { top: 1 } num_classes");
  EXPECT_THAT([&] { Session(in_memory(nested, ssd_weights())); }, fails_with("lacks 'top'"));
}

TEST(Caffe, DamagedFilesAreErrors) {
  damage(kSsd, [](const std::string& text) { Session(in_memory(text, ssd_weights())); });
  damage(ssd_weights(), [](const std::string& bytes) { Session(in_memory(kSsd, bytes)); });
}

}  // namespace
}  // namespace besra::test
