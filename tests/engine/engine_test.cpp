#include "besra/engine.hpp"

#include <csignal>
#include <cstring>

#include "besra/detector.hpp"
#include "besra/session.hpp"
#include "core/text.hpp"
#include "formats/encryption.hpp"
#include "formats/engine/container.hpp"
#include "formats/engine/engine.hpp"
#include "formats/onnx/onnx.hpp"
#include "network/builder.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kKey = "0123456789abcdef-secret";

std::string leaky_onnx() {
  NetworkBuilder builder;
  const std::string x = builder.input({"x", DType::kF32, {-1, 2}});
  builder.output(builder.add("LeakyRelu", {x}, {{"alpha", 0.5F}}), {"y"});
  return write_onnx(std::move(builder).finish());
}

class Engines : public testing::Test {
 protected:
  Engines() {
    test::paint_cell(picture_, 2, 1, 0);
    test::paint_cell(picture_, 0, 0, 1, 160);
  }

  std::vector<std::string> found_by(const ModelSource& source, const Options& options = {},
                                    const DetectOptions& selection = {}) const {
    std::vector<std::string> lines;
    for (const Detection& d : Detector(source, options).detect(picture_, selection)) {
      lines.push_back(fmt::format("{} {:.2f} {:.0f} {:.0f}", d.label, d.score, d.box.x1, d.box.y2));
    }
    return lines;
  }

  static std::string reason_against(std::span<const std::byte> file, const Options& options = {}) {
    const Compatibility found = check_compatibility(ModelSource::from_memory(file), options);
    EXPECT_EQ(found.runs, found.reason.empty());
    return found.reason;
  }

  test::TempFolder folder_;
  fs::path model_ = test::write_cell_detector(folder_);
  Image picture_{300, 400};
};

TEST_F(Engines, HoldAllThatTheModelAndTheOptionsSaid) {
  const Options options{.preprocess = {.color = ColorOrder::kBgr, .std = {{200, 200, 200}}}};
  const auto expected = found_by(model_, options);
  ASSERT_EQ(expected.size(), 1);  // With the colours swapped, only green is seen.
  const test::TempFolder elsewhere;
  write_engine(elsewhere / "e", model_, options);
  fs::remove_all(folder_.path());
  EXPECT_EQ(found_by(elsewhere / "e"), expected);
  EXPECT_EQ(found_by(elsewhere / "e", {.preprocess = {.color = ColorOrder::kRgb}}).size(), 2);
}

TEST_F(Engines, KeepThresholdsAsDefaultsOnly) {
  const auto engine =
      ModelSource::from_memory(build_engine(model_, {}, {.defaults = {.score = 0.9F}}));
  const Detector detector(engine);
  EXPECT_EQ(detector.detect(picture_, {.score = 0.99F}).size(), 0);
  EXPECT_EQ(detector.detect(picture_, {.score = 0.001F}).size(), 2);
  EXPECT_EQ(detector.detect(picture_).size(), 1);
  EXPECT_EQ(found_by(engine, {}, {.score = 0.25F}), found_by(model_));
  EXPECT_EQ(found_by(ModelSource::from_memory(build_engine(engine))).size(), 1);
}

// tests/engine/version1.besra is never rebuilt.
TEST_F(Engines, AVersionOneFileStillOpens) {
  const fs::path file = test::source_folder() / "tests/engine/version1.besra";
  EXPECT_THAT(found_by(file), ElementsAre("red 0.98 200 400", "green 0.73 0 200"));
  const Engine engine = read_engine(map_file(file));
  EXPECT_EQ(engine.model.head.defaults.score, 0.3F);
  EXPECT_EQ(engine.model.allowed.batches.at(1).max, 8);
  EXPECT_EQ(engine.options.batch.max, 8);
  const fs::path encrypted = test::source_folder() / "tests/engine/version1-encrypted.besra";
  EXPECT_EQ(found_by(encrypted, {.key = kKey}), found_by(file));
}

TEST_F(Engines, TakeOnlyTheAllowedShapes) {
  const auto engine = ModelSource::from_memory(
      build_engine(model_, {}, {.allowed = {.batches = {{1, 1}, {3, 4}}}}));
  const Session session(engine);
  EXPECT_EQ(session.run(std::vector{Tensor(DType::kF32, {3, 3, 64, 96})})[0].shape()[0], 3);
  EXPECT_THAT([&] { session.run(std::vector{Tensor(DType::kF32, {2, 3, 64, 96})}); },
              fails_with("batches of 1, 3-4, not 2"));
  EXPECT_FALSE(check_compatibility(engine, {.batch = {1, 2, 2}}).runs);

  const auto sized = ModelSource::from_memory(
      build_engine(model_, {}, {.allowed = {.sizes = {{{96, 64}, {128, 128}}}}}));
  EXPECT_EQ(Detector(sized, {.preprocess = {.size = Size{128, 96}}}).info().input_size.height, 96);
  EXPECT_THAT([&] { Detector(sized).detect(Frame{picture_, {}, {.size = Size{160, 96}}}); },
              fails_with("inputs of 96x64-128x128, not 160x96"));
}

TEST_F(Engines, ServeANetworkThatIsNoDetector) {
  const std::string onnx = leaky_onnx();
  const auto engine =
      ModelSource::from_memory(build_engine(ModelSource::from_memory(bytes_of(onnx))));
  EXPECT_THAT(
      to_vector<float>(Session(engine).run(std::vector{make_tensor<float>({1, 2}, {-4, 4})})[0]),
      ElementsAre(-2, 4));
  EXPECT_THROW(Detector{engine}, Error);
  EXPECT_NE(check_compatibility(engine).head_problem, "");
  EXPECT_EQ(check_compatibility(model_).head_problem, "");
}

TEST_F(Engines, AnyCutAndAnyChangedByteIsRefused) {
  for (const Options& options : {Options{}, Options{.key = kKey}}) {
    const std::vector<std::byte> whole = build_engine(model_, options);
    ASSERT_EQ(reason_against(whole, options), "");
    for (std::size_t at = 0; at < whole.size(); at += at < 80 ? 1 : 37) {
      std::vector<std::byte> changed = whole;
      changed[at] ^= std::byte{0x10};
      const std::string reason = reason_against(changed, options);
      EXPECT_NE(reason, "") << at;
      // A changed header may pass for another version's, or for another key's.
      if (at >= 80) {
        EXPECT_THAT(reason, HasSubstr("damaged")) << at;
        EXPECT_THAT(reason, HasSubstr(options.key.empty() ? "build it again" : "encrypted")) << at;
      }
      EXPECT_THAT(reason_against(std::span(whole).first(at), options),
                  HasSubstr(at >= 8 ? "cut short" : "model in memory"))
          << at;
    }
  }
}

TEST_F(Engines, ADamagedManifestWithARightChecksumHarmsNothing) {
  const std::vector<std::byte> whole = build_engine(model_);
  const engine::Container container(Bytes{whole});
  const std::size_t start = container.manifest().data() - whole.data();
  int refused = 0;
  for (std::size_t at = start; at < whole.size(); at += 3) {
    std::vector<std::byte> changed = whole;
    changed[at] ^= static_cast<std::byte>(1 << at % 8);
    engine::ContainerWriter writer;
    writer.add(std::span(changed).subspan(64, start - 64));
    refused +=
        reason_against(std::move(writer).finish(std::span(changed).subspan(start))).empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

TEST_F(Engines, ALaterFormatOrAnotherFileSaysWhatItIs) {
  std::vector<std::byte> later = build_engine(model_);
  later[8] = std::byte{99};
  EXPECT_THAT(reason_against(later), HasSubstr("format 99, from a later Besra"));
  EXPECT_THAT(reason_against(bytes_of("ftrt\x01\x02")), HasSubstr("TensorRT plan"));
  // A file is told by its content, so a model under an engine's name runs.
  fs::copy(model_, folder_ / "cells.besra");
  EXPECT_EQ(found_by(folder_ / "cells.besra"), found_by(model_));
  const Session onnx(folder_.write("onnx.besra", leaky_onnx()));
  EXPECT_THAT(to_vector<float>(onnx.run(std::vector{make_tensor<float>({1, 2}, {-4, 4})})[0]),
              ElementsAre(-2, 4));
}

TEST_F(Engines, AnEngineForAGpuRunsOnTheCpu) {
  const std::vector<std::byte> built = build_engine(model_);
  Engine engine = read_engine({built});
  engine.options.precision = Precision::kFp16;
  engine.caches["another device's"] = {bytes_of("choices")};
  EXPECT_EQ(found_by(ModelSource::from_memory(encode_engine(engine))), found_by(model_));
}

TEST_F(Engines, PackedWeightsServeOnlyTheCodeThatPackedThem) {
  const std::vector<std::byte> built = build_engine(model_);
  Engine engine = read_engine({built});
  ASSERT_EQ(engine.caches.size(), 1);
  auto entry = engine.caches.extract(engine.caches.begin());
  const std::vector<std::byte> zeros(entry.mapped().size());
  const auto found_with = [&](const std::string& key, std::span<const std::byte> weights) {
    engine.caches = {{key, {weights}}};
    write_file(folder_ / "e", encode_engine(engine));
    return found_by(folder_ / "e");
  };
  EXPECT_NE(found_with(entry.key(), zeros), found_by(model_));
  EXPECT_EQ(found_with(entry.key(), std::span(zeros).subspan(1)), found_by(model_));
  entry.key()[4] ^= 1;  // In the hash of the code.
  EXPECT_EQ(found_with(entry.key(), zeros), found_by(model_));
}

TEST_F(Engines, NoStaleEngineStandsInForAChangedModel) {
  write_engine(folder_ / "cells.besra", model_);
  const auto before = found_by(model_);
  const auto written = fs::last_write_time(model_);
  std::string cfg = read_text(model_);
  folder_.write("cells.cfg", cfg.replace(cfg.find("32,32"), 5, "16,16"));
  fs::last_write_time(model_, written);
  EXPECT_NE(found_by(model_), before);
  EXPECT_EQ(found_by(folder_ / "cells.besra"), before);
}

TEST_F(Engines, NoStaleEngineStandsInForChangedWeights) {
  write_engine(folder_ / "cells.besra", model_);
  const auto before = found_by(model_);
  const fs::path path = folder_ / "cells.weights";
  const auto written = fs::last_write_time(path);
  std::string weights(map_file(path).text());
  // The objectness bias, after five words of header and four other biases, goes from -4 to -6.
  const float bias = -6;
  std::memcpy(&weights[9 * sizeof bias], &bias, sizeof bias);
  folder_.write("cells.weights", weights);
  fs::last_write_time(path, written);
  EXPECT_THAT(found_by(model_), ElementsAre("red 0.88 200 400", "green 0.27 0 200"));
  EXPECT_EQ(found_by(folder_ / "cells.besra"), before);
}

TEST_F(Engines, EncryptedOnesNeedTheirKey) {
  write_engine(folder_ / "e", model_, {.key = kKey});
  EXPECT_THAT(std::string(map_file(folder_ / "e").text()), testing::Not(HasSubstr("green")));
  const fs::path key_file = folder_.write("key", fmt::format("\xEF\xBB\xBF{}\r\n", kKey));
  EXPECT_EQ(found_by(folder_ / "e", {.key_file = key_file}), found_by(model_));
  EXPECT_THAT([&] { found_by(folder_ / "e"); }, fails_with("--key-file"));
  EXPECT_THAT([&] { found_by(folder_ / "e", {.key = "another key, just as long"}); },
              fails_with("another key"));
  EXPECT_THAT([&] { found_by(folder_ / "e", {.key = "short"}); }, fails_with("at least 16"));
}

TEST_F(Engines, SourceModelsMayBeEncryptedOrInMemory) {
  const auto expected = found_by(model_);
  const Bytes cfg = map_file(model_);
  const Bytes weights = map_file(folder_ / "cells.weights");
  const Options labelled{.labels = folder_ / "cells.names"};
  EXPECT_EQ(found_by(ModelSource::from_memory(cfg.span, weights.span), labelled), expected);
  EXPECT_THAT([&] { found_by(ModelSource::from_memory(cfg.span)); },
              fails_with("needs its .weights"));
  write_file(model_, Key(kKey).encrypt(cfg.span));
  write_file(folder_ / "cells.weights", Key(kKey).encrypt(weights.span));
  EXPECT_EQ(found_by(model_, {.key = kKey}), expected);
}

TEST_F(Engines, AFailedBuildLeavesTheOldFileAndNothingElse) {
  const test::TempFolder output;
  output.write("e", "old");
  EXPECT_THROW(write_engine(output / "e", model_, {.head = "none such"}), Error);
  const auto killed_half_way = [&] {
    AtomicFile file(output / "e");
    file.write(bytes_of("new"));
    std::raise(SIGKILL);
  };
  EXPECT_DEATH(killed_half_way(), "");
  EXPECT_EQ(read_text(output / "e"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(output.path()), {}), 1);
}

TEST_F(Engines, ARunsOwnOptionsGoOnTopOfAllThatWasFixed) {
  const std::string input = Session(model_).inputs().at(0).name;
  const auto engine = ModelSource::from_memory(
      build_engine(model_, {},
                   {.defaults = {.multi_label = true},
                    .inputs = {{input, {.preprocess = {.color = ColorOrder::kBgr}}}}}));
  EXPECT_EQ(found_by(engine).size(), 1);
  EXPECT_EQ(found_by(engine, {.preprocess = {.color = ColorOrder::kRgb}}), found_by(model_));
  const DetectOptions all{.score = 0, .nms = NmsMode::kNone};
  DetectOptions best = all;
  best.multi_label = false;
  EXPECT_EQ(found_by(engine, {}, all).size(), 2 * found_by(engine, {}, best).size());
}

TEST_F(Engines, RandomBytesAreAKeyWhateverTheyEndIn) {
  const Options options{.key =
                            "\x91\x02"
                            "random--bytes\n"};
  ASSERT_EQ(options.key.size(), 16);
  EXPECT_EQ(reason_against(build_engine(model_, options), options), "");
  EXPECT_THAT([&] { build_engine(model_, {.key = "fifteen letters\n"}); }, fails_with("has 15"));
}

TEST_F(Engines, AreNotBuiltOfANetworkThatCannotRun) {
  NetworkBuilder builder;
  const std::string x = builder.input({"x", DType::kF32, {1, 2}});
  builder.output(builder.add("Relu", {x}, {{"slope", 0.5F}}), {"y"});
  const std::string onnx = write_onnx(std::move(builder).finish());
  EXPECT_THAT([&] { build_engine(ModelSource::from_memory(bytes_of(onnx))); }, fails_with("slope"));
}

}  // namespace
}  // namespace besra
