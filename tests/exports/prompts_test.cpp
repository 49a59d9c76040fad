// Prompts through the C++ API. The stored results of the same exports hold them to their
// frameworks.
#include <future>

#include "formats/open.hpp"
#include "resolve/resolve.hpp"
#include "runtime/prompt_encoder.hpp"
#include "support/stored_export.hpp"
#include "support/tensors.hpp"
#include "text/prompts.hpp"

namespace besra {
namespace {

using test::fails_with;

const Prompts kAnimals{"dog", "the cat", "bird"};
const Prompts kThings{"car", "red sign", "tree"};

DetectOptions asking(Prompts prompts) { return {.score = 0.02F, .prompt = std::move(prompts)}; }

void expect_same(const Detections& a, const Detections& b) {
  test::expect_among(a, b, 0.03F, 1e-3F, 0.1F);
  test::expect_among(b, a, 0.03F, 1e-3F, 0.1F);
}

auto is_wrong_usage(const std::string& text) {
  return testing::AllOf(fails_with(text), testing::Throws<Error>(testing::Property(
                                              &Error::code, ErrorCode::kInvalidArgument)));
}

class EachFamily : public testing::TestWithParam<const char*> {
 protected:
  /// By a detector that has known no other prompts.
  Detections fresh(const Prompts& prompts, Options options = {}) const {
    options.detect = asking(prompts);
    return Detector(stored_.model(), stored_.options(options)).detect(picture_);
  }

  const test::PromptedExport stored_{GetParam()};
  const Image picture_ = test::PromptedExport::picture();
};

TEST_P(EachFamily, OtherWordsCostNoPlanAndKnownOnesNoEncoding) {
  const Detections animals = fresh(kAnimals);
  const Detections things = fresh(kThings);
  ASSERT_NE(animals[0].score, things[0].score);
  const Detector detector(stored_.model(), stored_.options());
  int encodings = 0;
  set_log_callback([&](LogLevel, std::string_view message) {
    encodings += message.starts_with("encoding") ? 1 : 0;
  });
  for (int round = 0; round < 2; ++round) {
    expect_same(detector.detect(picture_, asking(kAnimals)), animals);
    expect_same(detector.detect(picture_, asking(kThings)), things);
  }
  EXPECT_EQ(detector.statistics().calls, 3) << "only the first call may make a plan";
  expect_same(detector.clone().detect(picture_, asking(kThings)), things);
  set_log_callback({});
  EXPECT_EQ(encodings, 2);
  for (const Detection& found : things) EXPECT_EQ(found.label, kThings.at(found.class_id));
}

TEST_P(EachFamily, AnyNumberOfPromptsAgreesWithTheReference) {
  const Detector detector(stored_.model(), stored_.options({.detect = {.prompt = kThings}}));
  EXPECT_EQ(detector.labels(), kThings);
  for (const Prompts& prompts : {Prompts{"dog"}, Prompts{"dog", "car"}}) {
    expect_same(detector.detect(picture_, asking(prompts)),
                fresh(prompts, {.backend = "reference"}));
  }
}

TEST_P(EachFamily, AnEngineTakesAnyPromptsOrFixesThem) {
  const Options plain = stored_.options({.backend = "reference"});
  const std::vector<std::byte> open = build_engine(stored_.model(), plain);
  const std::vector<std::byte> fixed =
      build_engine(stored_.model(), plain, {.defaults = asking(kAnimals)});
  EXPECT_LT(fixed.size(), open.size());
  const Detections expected = fresh(kAnimals);

  const Detector any(ModelSource::from_memory(open), {.threads = 1});
  EXPECT_TRUE(any.info().takes_prompts);
  expect_same(any.detect(picture_, asking(kAnimals)), expected);

  const Detector closed(ModelSource::from_memory(fixed), {.threads = 1});
  EXPECT_FALSE(closed.info().takes_prompts);
  EXPECT_EQ(closed.labels(), kAnimals);
  expect_same(closed.detect(picture_), expected);
  expect_same(closed.detect(picture_, asking(kAnimals)), expected);
  EXPECT_THAT([&] { closed.detect(picture_, asking(kThings)); }, is_wrong_usage("were fixed"));
}

INSTANTIATE_TEST_SUITE_P(Prompts, EachFamily,
                         testing::Values("owl-vit", "grounding-dino", "yolo-world-free",
                                         "yoloe-seg"));

class Owl : public testing::Test {
 protected:
  const test::PromptedExport stored_{"owl-vit"};
  const Image picture_ = test::PromptedExport::picture();
  const Detector detector_{stored_.model(), stored_.options()};
};

TEST_F(Owl, WrongPromptsAreWrongUsageAndSpoilNothing) {
  const Detections before = detector_.detect(picture_, asking(kAnimals));
  const std::pair<Prompts, const char*> cases[] = {
      {{}, "needs a prompt"},
      {{"dog", " \t"}, "empty"},
      {{"caf\xe9"}, "UTF-8"},
      {{std::string("a\0b", 3)}, "UTF-8"},
      {{"a a a a a a a a a a a a a a a"}, "17 tokens"},
      {{std::string(kMostPromptBytes + 1, 'a')}, "4097 bytes"},
      {Prompts(kMostPrompts + 1, "dog"), "4097 prompts"}};
  for (const auto& wrong : cases) {
    EXPECT_THAT([&] { detector_.detect(picture_, asking(wrong.first)); },
                is_wrong_usage(wrong.second));
  }
  EXPECT_THAT([&] { detector_.detect(picture_, {.classes = {3}, .prompt = kAnimals}); },
              is_wrong_usage("no class 3"));
  EXPECT_NO_THROW(detector_.detect(picture_, asking({"a a a a a a a a a a a a a a"})));
  expect_same(detector_.detect(picture_, asking(kAnimals)), before);
}

TEST_F(Owl, ThreadsAndClonesKeepTheirOwnPrompts) {
  const std::array sets{kAnimals, kThings};
  const std::array expected{detector_.detect(picture_, asking(sets[0])),
                            detector_.detect(picture_, asking(sets[1]))};
  const Detector clone = detector_.clone();
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.push_back(std::async(std::launch::async, [&, i] {
      for (int call = i; call < i + 6; ++call) {
        const Detector& detector = i < 2 ? detector_ : clone;
        expect_same(detector.detect(picture_, asking(sets[call % 2])), expected[call % 2]);
      }
    }));
  }
  for (auto& thread : threads) thread.get();
}

TEST_F(Owl, ClassesAndTilesGoByThePrompts) {
  DetectOptions options = asking(kAnimals);
  options.classes = {2};
  options.multi_label = true;
  const std::size_t whole = detector_.detect(picture_, options).size();
  options.tile = Size{160, 160};
  const Detections tiled = detector_.detect(picture_, options);
  EXPECT_GT(tiled.size(), whole);
  EXPECT_THAT(tiled.items, testing::Each(testing::Field(&Detection::label, "bird")));
}

TEST_F(Owl, TheTokenizerMayLieElsewhere) {
  const test::TempFolder bare;
  for (const char* file : {"model.onnx", "preprocessor_config.json"})
    fs::copy(stored_.folder() / file, bare / file);
  EXPECT_THAT([&] { Detector(bare / "model.onnx"); }, fails_with("--text-model"));
  bare.write("tokenizer.json", "{");
  EXPECT_THAT([&] { Detector(bare / "model.onnx"); }, fails_with("tokenizer.json"));
  EXPECT_EQ(Session(bare / "model.onnx").inputs().size(), 3);
  const Detector detector(bare / "model.onnx", {.text_model = stored_.folder()});
  expect_same(detector.detect(picture_, asking(kAnimals)),
              detector_.detect(picture_, asking(kAnimals)));
}

TEST(Prompts, MustFitWhatTheExportWasMadeFor) {
  const Image picture = test::PromptedExport::picture();
  const std::tuple<const char*, Prompts, const char*> cases[] = {
      {"yolo-world-fixed", Prompts(7, "dog"), "at most 6 prompts"},
      {"grounding-dino-original", Prompts(12, "dog"), "26 tokens together"},
      {"grounding-dino", Prompts(24, "dog"), "50 tokens together"},
      {"grounding-dino", {"dog", "..."}, "no words"}};
  for (const auto& wrong : cases) {
    const test::PromptedExport stored(std::get<0>(wrong));
    const Detector detector(stored.model(), stored.options());
    EXPECT_THAT([&] { detector.detect(picture, asking(std::get<1>(wrong))); },
                is_wrong_usage(std::get<2>(wrong)));
  }
}

/// In f16, with three rows of tokens. It lists one box for each, with that row as its class.
ModelSource listing_detector() {
  ModelBuilder net;
  net.add_input({"images", DType::kF16, {1, 3, 32, 32}});
  net.add_input({"input_ids", DType::kI64, {3, 16}});
  const std::vector<float> rows{0, 0, 8, 8, 0.9F, 0, 0, 0, 8, 8, 0.8F, 1, 0, 0, 8, 8, 0.7F, 2};
  net.add_weight("rows", make_tensor<float>({1, 3, 6}, rows).to(DType::kF16));
  net.add_node("ReduceMin", {"input_ids"}, {"padding"}, {{"keepdims", int64_t{0}}});
  net.add_node("Cast", {"padding"}, {"zero"}, {{"to", int64_t{10}}});
  net.add_node("ReduceMean", {"images"}, {"mean"}, {{"keepdims", int64_t{0}}});
  net.add_node("Mul", {"mean", "zero"}, {"nothing"});
  net.add_node("Add", {"rows", "nothing"}, {"output"});
  net.add_output({"output", DType::kF16, {1, 3, 6}});
  return net.build();
}

TEST_F(Owl, SpareClassesThatTheGraphPickedAreLeftOut) {
  const Detector detector(listing_detector(), {.head = "boxes", .text_model = stored_.folder()});
  const auto label = [](const char* text) { return testing::Field(&Detection::label, text); };
  EXPECT_THAT(detector.detect(picture_, asking({"dog", "cat"})).items,
              testing::ElementsAre(label("dog"), label("cat")));
  EXPECT_EQ(detector.detect(picture_, asking(kAnimals)).size(), 3);
}

TEST_F(Owl, FixedTextKeepsTheTypeOfAHalfPrecisionNetwork) {
  const Options options{
      .head = "boxes", .detect = asking(kAnimals), .text_model = stored_.folder()};
  const std::vector<std::byte> engine = build_engine(listing_detector(), options);
  const Network fixed = open_model(ModelSource::from_memory(engine), {}).model.network;
  EXPECT_EQ(fixed.weights.at("zero").dtype(), DType::kF16);
}

TEST(Prompts, AnEncoderOrTokenizerIsNeverGuessed) {
  const test::PromptedExport world("yolo-world-free");
  fs::copy(world.folder() / "text", world.folder());
  EXPECT_THAT([&] { Detector(world.model(), {}); }, fails_with("--text-model"));
  const test::PromptedExport dino("grounding-dino");
  EXPECT_THAT([&] { Detector(dino.model(), world.options()); }, is_wrong_usage("BERT's tokens"));
}

TEST(Prompts, AYoloeNeedsItsAdapterInTheExportOrInTheEncoder) {
  const test::PromptedExport stored("yoloe-seg");
  Model model = resolve(open_model(stored.model(), stored.options()).model, stored.options());
  const TextSplit split = split_text(model);
  // The layers of the adapter move from the network to the encoder.
  for (const Layer& layer : split.text.layers) {
    if (layer.type != "MatMul" && layer.type != "Gemm") continue;
    std::ranges::find(model.network.layers, layer.outputs, &Layer::outputs)->type = "Add";
  }
  EXPECT_THAT([&] { PromptEncoder(model, {}); }, is_wrong_usage("reprta"));
  auto text = std::make_shared<TextModel>(*model.text);
  text->encoder = std::make_shared<const Network>(split.text);
  model.text = text;
  EXPECT_NO_THROW(PromptEncoder(model, {}));
}

TEST(Prompts, AModelWithFixedClassesTakesNone) {
  const test::PromptedExport stored("yolov8n");
  EXPECT_THAT([&] { Detector(stored.model(), {.detect = asking(kAnimals)}); },
              is_wrong_usage("takes no prompt"));
  EXPECT_THAT([&] { Detector(stored.model(), {.text_model = stored.folder()}); },
              is_wrong_usage("does not apply"));
  const Detector detector(stored.model());
  EXPECT_THAT([&] { detector.detect(test::PromptedExport::picture(), asking(kAnimals)); },
              is_wrong_usage("takes no prompt"));
}

}  // namespace
}  // namespace besra
