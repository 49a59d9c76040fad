// Families whose graphs are alike, and whose first layer shows which input they were trained on.

#include "made_model.hpp"
#include "resolve/resolve.hpp"

namespace besra::test {
namespace {

/// Eight filters of this length that respond to brightness, as trained ones do.
Tensor trained_filters(float length) {
  Tensor filters = random_tensor({8, 3, 3, 3}, 1);
  const Tensor shared = random_tensor({8, 9}, 2);
  for (int i = 0; i < filters.size(); ++i) {
    float& weight = filters.values<float>()[i];
    weight = (weight + shared.values<float>()[i / 27 * 9 + i % 9]) * length / 4.2F;
  }
  return filters;
}

/// Puts those filters before all of the model's layers. With `mean`, a batch normalisation follows
/// that was trained on inputs with that mean.
Model with_stem(Model model, float length, std::optional<float> mean = {}) {
  Network& network = model.network;
  const std::string image = network.inputs[0].name;
  for (Layer& layer : network.layers)
    std::ranges::replace(layer.inputs, image, std::string("stem"));
  const Tensor filters = network.weights["filters"] = trained_filters(length);
  network.weights["back"] = random_tensor({3, 8, 1, 1}, 3);
  std::vector<Layer> stem{{.type = "Conv",
                           .inputs = {image, "filters"},
                           .outputs = {"filtered"},
                           .attributes = {{"pads", Ints(4, 1)}}},
                          {.type = "Identity", .inputs = {"filtered"}, .outputs = {"normal"}},
                          {.type = "Conv", .inputs = {"normal", "back"}, .outputs = {"stem"}}};
  if (mean) {
    Values means(8);
    for (int i = 0; i < filters.size(); ++i) means[i / 27] += *mean * filters.values<float>()[i];
    network.weights["means"] = make_vector(means);
    network.weights["ones"] = make_vector(Values(8, 1));
    stem[1].type = "BatchNormalization";
    stem[1].inputs = {"filtered", "ones", "ones", "means", "ones"};
  }
  network.layers.insert(network.layers.begin(), stem.begin(), stem.end());
  return model;
}

/// Each level has maps with these numbers of channels. Negative counts are those of sigmoids.
Model raw_maps(MadeModel made, const std::vector<int>& channels) {
  std::vector<std::string> outputs;
  for (const int stride : {8, 16, 32}) {
    for (const int count : channels) {
      outputs.push_back(count < 0 ? made.scores(stride, Values(-count, 1))
                                  : made.map(stride, Values(count, 1)));
    }
  }
  return made.with_outputs(outputs);
}

Preprocess input_of(Model model, const Options& options = {}) {
  return resolve(std::move(model), options).preprocess.value_or(Preprocess{});
}

TEST(FirstLayer, TellsYoloxsFirstRelease) {
  const Model yolox = raw_maps(MadeModel({64, 64}), {4, -1, -2});
  EXPECT_EQ(input_of(with_stem(yolox, 0.03F)).std[0], 1);
  const Preprocess legacy = input_of(with_stem(yolox, 1));
  EXPECT_FLOAT_EQ(legacy.std[0], 58.395F);
  EXPECT_EQ(legacy.color, ColorOrder::kRgb);
}

TEST(FirstLayer, TellsPpYoloeFromPlusOrAsksForTheFlag) {
  MadeModel made({64, 64}, "image");
  made.mark("HardSigmoid");
  const Model yoloe = raw_maps(std::move(made), {-2, 68});
  EXPECT_EQ(input_of(with_stem(yoloe, 1, 0.45F)).mean[0], 0);
  EXPECT_FLOAT_EQ(input_of(with_stem(yoloe, 1, -0.05F)).mean[0], 123.675F);
  EXPECT_THAT([&] { input_of(with_stem(yoloe, 1)); }, fails_with("--head pp-yoloe"));
  EXPECT_EQ(input_of(with_stem(yoloe, 1), {.head = "pp-yoloe"}).mean[0], 0);
}

TEST(FirstLayer, TellsABackboneInCaffesStyle) {
  MadeModel made({64, 64});
  const Model model =
      made.with_outputs({made.class_scores(), made.decoded_boxes({1, 2, 3, 1}, 1, 0)});
  EXPECT_EQ(input_of(with_stem(model, 0.3F), {.head = "mmdetection"}).color, ColorOrder::kRgb);
  const Preprocess caffe = input_of(with_stem(model, 0.005F), {.head = "mmdetection"});
  EXPECT_EQ(caffe.color, ColorOrder::kBgr);
  EXPECT_EQ(caffe.std[0], 1);
}

}  // namespace
}  // namespace besra::test
