#include "formats/transformers/transformers.hpp"

#include "besra/besra.hpp"
#include "formats/open.hpp"
#include "formats/transformers/image_processor.hpp"
#include "formats/transformers/safetensors.hpp"
#include "formats/transformers/weights.hpp"
#include "support/files.hpp"
#include "support/seeded_detr.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;

class TinyDetr : public testing::Test {
 protected:
  TinyDetr() { write_seeded_detr(folder_.path(), kTinyDetr, 1); }

  auto loading() const {
    return [this] { open_model(folder_.path(), {}).model; };
  }

  void edit_config(const std::string& from, const std::string& to) const {
    std::string config(kTinyDetr);
    folder_.write("config.json", config.replace(config.find(from), from.size(), to));
  }

  TempFolder folder_;
};

Tensor waves(Shape shape) {
  Tensor pixels(DType::kF32, std::move(shape));
  for (int i = 0; i < pixels.size(); ++i) pixels.values<float>()[i] = std::sin(0.37 * i);
  return pixels;
}

TEST_F(TinyDetr, GivesWhatTransformersGives) {
  // From DetrForObjectDetection in transformers 4.57, on the same folder and input.
  const Tensor logits = make_tensor<float>(
      {1, 5, 4}, {-2.210005, 0.443845,  -1.121051, 0.581905,  -2.211892, 0.448903,  -1.128849,
                  0.587835,  -2.215504, 0.434940,  -1.110928, 0.591583,  -2.212598, 0.438004,
                  -1.118179, 0.574582,  -2.208800, 0.450914,  -1.125047, 0.580419});
  const Tensor boxes = make_tensor<float>(
      {1, 5, 4}, {0.597007, 0.499584, 0.445237, 0.676297, 0.596725, 0.499411, 0.444163,
                  0.676327, 0.596530, 0.499838, 0.443818, 0.677064, 0.596753, 0.500261,
                  0.444743, 0.676266, 0.597466, 0.499774, 0.445544, 0.676407});
  for (const char* backend : {"reference", ""}) {
    const Session session(folder_.path(), {.backend = backend});
    const std::vector<Tensor> outputs = session.run(std::vector{waves({1, 3, 45, 70})});
    EXPECT_TRUE(all_close(outputs[0], logits, 2e-5)) << backend;
    EXPECT_TRUE(all_close(outputs[1], boxes, 2e-5)) << backend;
    const Tensor batch = session.run(std::vector{waves({2, 3, 45, 70})})[0];
    EXPECT_TRUE(all_close(Tensor::borrow(DType::kF32, {1, 5, 4}, batch.data()), logits, 2e-5));
  }
}

TEST_F(TinyDetr, GivesFractionsOfThePictureAndLooksPastItsPadding) {
  const Tensor pixels = waves({1, 3, 45, 70});
  const std::vector<Tensor> unpadded = Session(folder_.path()).run(std::vector{pixels});
  folder_.write("preprocessor_config.json",
                R"({"size": {"max_height": 64, "max_width": 64}, "do_normalize": false,
                    "pad_size": {"height": 64, "width": 64}})");
  const Session session(folder_.path());
  const auto mask = [](int height, int width, int rows) {
    const Tensor ones(DType::kI64, {1, height, width});
    std::ranges::fill(ones.values<int64_t>().first(rows * width), 1);
    return ones;
  };
  EXPECT_TRUE(all_close(session.run(std::vector{pixels, mask(45, 70, 45)})[0], unpadded[0]));

  // White, in the upper half of the input.
  Image picture(200, 100);
  std::ranges::fill(picture.pixels(), 255);
  const Tensor input(DType::kF32, {1, 3, 64, 64});
  for (int i = 0; i < input.size(); ++i) input.values<float>()[i] = i % 4096 < 2048 ? 1 : 0;
  const std::vector<Tensor> masked = session.run(std::vector{input, mask(64, 64, 32)});
  EXPECT_FALSE(all_close(session.run(std::vector{input, mask(64, 64, 64)})[0], masked[0], 1e-3));
  const std::span<const float> box = masked[1].values<float>();
  const Detections found = Detector(folder_.path()).detect(picture, {.score = 0});
  EXPECT_TRUE(std::ranges::any_of(found.items, [&](const Detection& d) {
    return std::abs(d.box.x1 - 200 * (box[0] - box[2] / 2)) < 0.01 &&
           std::abs(d.box.y2 - 100 * (box[1] + box[3] / 2)) < 0.01;
  }));
}

TEST_F(TinyDetr, OpensByItsFolderOrItsWeightsWithAnyLineEnds) {
  folder_.write("config.json", fmt::format("\xef\xbb\xbf\r\n{}\r\n\r\n", kTinyDetr));
  for (const fs::path& source : {folder_.path(), folder_ / "model.safetensors"}) {
    const Model model = open_model(source, {}).model;
    EXPECT_THAT(model.labels, ElementsAre("cat", "dog", "owl"));
    EXPECT_EQ(model.preprocess.value_or(Preprocess()).short_side, 800);
  }
}

TEST_F(TinyDetr, NamesWhatIsWrongWithItsConfig) {
  edit_config(R"("num_queries": 5)", R"("num_queries": 6)");
  EXPECT_THAT(loading(), fails_with("query_position_embeddings.weight [6, 16], but"));
  edit_config(R"("decoder_layers": 2)", R"("decoder_layers": 3)");
  EXPECT_THAT(loading(), fails_with("calls for model.decoder.layers.2."));
  edit_config(R"("decoder_layers": 2)", R"("decoder_layers": 1)");
  EXPECT_THAT(loading(), fails_with("has no place for model.decoder.layers.1."));
  edit_config("[1, 2, 1]", "[1, -2, 1]");
  EXPECT_THAT(loading(), fails_with("config.json: backbone_config.depths[1] must be a whole"));
  edit_config("{", R"({"position_embedding_type": "rotary",)");
  EXPECT_THAT(loading(), fails_with("position_embedding_type 'rotary' is not supported"));
  edit_config("16,", "16");
  EXPECT_THAT(loading(), fails_with("config.json: is not valid JSON: parse error at line 4"));
  fs::remove(folder_ / "config.json");
  EXPECT_THAT(loading(), fails_with("holds neither"));
}

TEST_F(TinyDetr, RefusesByNameWhatItDoesNotBuild) {
  const auto refuses = [&](const std::string& keys, const std::string& message) {
    folder_.write("config.json", R"({"model_type": "detr", )" + keys + "}");
    EXPECT_THAT(loading(), fails_with(message));
  };
  refuses(R"("backbone": "resnet50d")", "timm's backbone 'resnet50d' is not supported");
  refuses(R"("backbone_config": {"model_type": "timm_backbone", "backbone": "mobilenetv2_100"})",
          "timm's backbone 'mobilenetv2_100'");
  refuses(R"("backbone_config": {"model_type": "focalnet"})", "the backbone 'focalnet'");
  refuses(R"("backbone_kwargs": {"act_layer": "silu"})", "backbone_kwargs.act_layer");
  refuses(R"("use_timm_backbone": false, "backbone": "owner/name")", "backbone 'owner/name'");
  refuses(R"("activation_function": "")", "activation_function is empty");
  refuses(R"("num_channels": 1)", "num_channels 1");
  refuses(R"("backbone_config": {"out_features": ["stage5"]})", "'stage5', which is no stage");
  refuses(R"("quantization_config": {})", "quantised");
  edit_config("{", R"({"activation_function": "prelu",)");
  EXPECT_THAT(loading(), fails_with("the activation 'prelu'"));
  edit_config(R"("detr")", R"("bert")");
  EXPECT_THAT(loading(), fails_with("is a 'bert' model"));
}

TEST_F(TinyDetr, TakesTheImageProcessorWithinAProcessorFirst) {
  const auto side = [&] {
    return open_model(folder_.path(), {}).model.preprocess.value_or(Preprocess()).short_side;
  };
  folder_.write("preprocessor_config.json", R"({"size": 64})");
  folder_.write("processor_config.json", R"({"processor_class": "Other"})");
  EXPECT_EQ(side(), 64);
  folder_.write("processor_config.json", R"({"image_processor": {"size": 96}})");
  EXPECT_EQ(side(), 96);
}

TEST_F(TinyDetr, NeedsEveryShardAndOnlyFromItsFolder) {
  fs::rename(folder_ / "model.safetensors", folder_ / "a.safetensors");
  const auto list = [&](const std::string& second) {
    folder_.write("model.safetensors.index.json",
                  R"({"weight_map": {"x": "a.safetensors", "y": ")" + second + R"("}})");
  };
  list("a.safetensors");
  EXPECT_NO_THROW(loading()());
  list("b.safetensors");
  EXPECT_THAT(loading(), fails_with("b.safetensors"));
  list("../b.safetensors");
  EXPECT_THAT(loading(), fails_with("no safetensors file in its folder"));
}

TEST(TransformersWeights, AreRenamedByWholePartsAndMustAllHaveAPlace) {
  std::map<std::string, Tensor> tensors;
  for (const char* name : {"a.layers.12.mlp.fc1", "a.layers.x.mlp.fc1", "a.mlp2", "b.a.mlp2"}) {
    tensors[name] = make_vector<float>({1});
  }
  transformers::Weights weights(tensors, "the file");
  weights.rename("layers.#.mlp", "blocks.#");
  weights.rename("a.mlp", "wrong");
  weights.rename("^a.mlp2", "a.last");
  for (const char* name : {"a.blocks.12.fc1", "a.layers.x.mlp.fc1", "a.last", "b.a.mlp2"}) {
    EXPECT_TRUE(weights.has(name)) << name;
  }
  weights.get("a.blocks.12.fc1", {1});
  weights.ignore("layers.x");
  EXPECT_THAT([&] { weights.check_all_read(); }, fails_with("has no place for a.mlp2"));
  weights.get("a.last", {1});
  EXPECT_NO_THROW(weights.check_all_read());
}

TEST(TransformersWeights, AreSplitIntoEqualRunsOfRows) {
  transformers::Weights weights({{"a.both", make_tensor<float>({2, 2}, {1, 2, 3, 4})},
                                 {"a.odd", make_vector<float>({1, 2, 3})}},
                                "the file");
  weights.split("both", {"q.weight", "k.weight"});
  EXPECT_THAT(to_vector<float>(weights.get("a.q.weight", {1, 2})), ElementsAre(1, 2));
  EXPECT_THAT(to_vector<float>(weights.get("a.k.weight", {1, 2})), ElementsAre(3, 4));
  EXPECT_THAT([&] { weights.split("odd", {"q", "k"}); }, fails_with("2 equal parts of a.odd"));
}

TEST_F(TinyDetr, NoticesCutWeights) {
  const fs::path weights = folder_ / "model.safetensors";
  for (const std::uintmax_t size : {fs::file_size(weights) - 4, std::uintmax_t{100}}) {
    fs::resize_file(weights, size);
    EXPECT_THAT(loading(), fails_with("cut short"));
  }
}

TEST(Safetensors, ReadsHalvesAtOddOffsetsAndRefusesWrongSizes) {
  const auto read = [](std::string_view entry) {
    const std::string header = fmt::format(R"({{"__metadata__": {{}}, "a": {{{}}}}})", entry);
    std::string file(8, '\0');
    file[0] = static_cast<char>(header.size());
    file += header + std::string("-\0\x3c\0\xc0", 5);
    return to_vector<float>(read_safetensors({bytes_of(file)}).at("a"));
  };
  EXPECT_THAT(read(R"("dtype":"F16","shape":[2],"data_offsets":[1,5])"), ElementsAre(1, -2));
  EXPECT_THAT(read(R"("dtype":"F16", "shape":[2],"data_offsets":[1,5])"), ElementsAre(1, -2));
  EXPECT_THAT([&] { read(R"("dtype":"F32","shape":[2],"data_offsets":[1,5])"); },
              fails_with("has 4 bytes"));
  EXPECT_THAT([&] { read(R"("dtype":"F16","shape":[2],"data_offsets":[5,1])"); },
              fails_with("data_offsets[1]"));
}

TEST(ImageProcessor, ReadsEachWayOfGivingASize) {
  const auto read = [](std::string_view text) { return read_image_processor(Json::parse(text)); };
  const Preprocess old = read(R"({"size": 512, "max_size": 864, "image_mean": 0.5})");
  EXPECT_EQ(std::pair(old.short_side, old.long_side_limit), std::pair(512, 864));
  EXPECT_THAT(old.mean, testing::Each(127.5));
  EXPECT_EQ(old.interpolation, Interpolation::kAntialias);

  const Preprocess fixed =
      read(R"({"size": {"height": 320, "width": 640}, "do_normalize": false})");
  EXPECT_EQ(std::pair(fixed.size, fixed.resize), std::pair(Size{640, 320}, ResizeMode::kStretch));
  EXPECT_THAT(fixed.std, testing::Each(255));

  const Preprocess crop = read(R"({"size": 256, "do_center_crop": true, "crop_size": 224})");
  EXPECT_EQ(place(crop, {256, 256}).left, -16);
  EXPECT_THAT([&] { read(R"({"image_std": [1, 0, 1]})"); }, fails_with("must be positive"));
}

TEST(ImageProcessor, AntialiasesRfDetrAsTheVersionThatSavedIt) {
  const Json empty = Json::parse("{}");
  EXPECT_EQ(read_image_processor(empty, "rf_detr", {5, 17}).interpolation,
            Interpolation::kAntialias);
  EXPECT_EQ(read_image_processor(empty, "rf_detr", {5, 18}).interpolation,
            Interpolation::kBilinear);
}

// The sizes are those that transformers 5.27 gives for a picture of 500x333.
TEST(ImageProcessor, ResizesAndPadsAsEachModelsProcessorDoes) {
  const auto sizes = [](const std::string& keys, std::string_view type = "detr") {
    const Placement at =
        place(read_image_processor(Json::parse("{" + keys + "}"), type), {500, 333});
    return fmt::format("{}x{} in {}x{}", at.resized.width, at.resized.height, at.input.width,
                       at.input.height);
  };
  const std::string bounds = R"("size": {"max_height": 400, "max_width": 400})";
  const std::string padded = R"(, "pad_size": {"height": 400, "width": 448})";
  EXPECT_EQ(sizes(""), "1201x800 in 1201x800");
  EXPECT_EQ(sizes("", "yolos"), "1200x800 in 1200x800");
  EXPECT_EQ(sizes(R"("feature_extractor_type": "YolosFeatureExtractor", "size": 512)"),
            "768x512 in 768x512");
  EXPECT_EQ(sizes("", "d_fine"), "640x640 in 640x640");
  EXPECT_EQ(sizes(R"("size": 1000)"), "1333x888 in 1333x888");
  EXPECT_EQ(sizes(R"("do_resize": false)"), "500x333 in 500x333");
  EXPECT_EQ(sizes(R"("size": {"longest_edge": 400})"), "400x266 in 400x266");
  EXPECT_EQ(sizes(bounds), "400x266 in 400x266");
  EXPECT_EQ(sizes(bounds + padded), "400x266 in 448x400");
  EXPECT_EQ(sizes(bounds + padded + R"(, "do_pad": false)"), "400x266 in 400x266");
  EXPECT_EQ(sizes(bounds + padded, "rt_detr"), "400x266 in 400x266");
  EXPECT_EQ(sizes(R"("size": [100, 200])" + padded), "200x100 in 448x400");
  EXPECT_EQ(sizes(R"("size": {"shortest_edge": 200, "longest_edge": 448})" + padded),
            "300x200 in 448x400");
  EXPECT_THAT(read_image_processor(Json::parse("{}"), "rt_detr").std, testing::Each(255));
}

TEST(TransformersFiles, DescribeTheirOwnExportAlone) {
  const TempFolder folder;
  folder.write("preprocessor_config.json", R"({"size": {"height": 32, "width": 64}})");
  folder.write("config.json", R"({"model_type": "yolos", "id2label": {"1": "b", "0": "a"}})");
  Model model;
  model.network.inputs = {{"images"}};
  apply_transformers_files(model, folder / "onnx/model.onnx");
  EXPECT_FALSE(model.preprocess);
  model.network.inputs = {{"pixel_values"}};
  apply_transformers_files(model, folder / "onnx/model.onnx");
  EXPECT_EQ(model.preprocess.value_or(Preprocess()).size, (Size{64, 32}));
  EXPECT_THAT(model.labels, ElementsAre("a", "b"));
  EXPECT_EQ(model.head.family, "detr");
}

}  // namespace
}  // namespace besra::test
