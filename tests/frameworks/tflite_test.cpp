#include <flatbuffers/flatbuffer_builder.h>
#include <flatbuffers/flexbuffers.h>
#include <zlib.h>

#include "besra/engine.hpp"
#include "export/export.hpp"
#include "formats/open.hpp"
#include "lower/lower.hpp"
#include "network/writer.hpp"
#include "passes/passes.hpp"
#include "support.hpp"

namespace besra::test {
namespace {

/// Writes FlatBuffer tables by slot number.
class Tables {
 public:
  using Place = flatbuffers::Offset<void>;

  template <class T>
  Place list(const std::vector<T>& values) {
    return builder_.CreateVector(values).Union();
  }
  Place text(const std::string& value) { return builder_.CreateString(value).Union(); }
  Place table(const std::map<int, Place>& places, const std::map<int, int>& numbers = {}) {
    const auto start = builder_.StartTable();
    for (const auto& [slot, place] : places) builder_.AddOffset(4 + 2 * slot, place);
    for (const auto& [slot, number] : numbers) builder_.AddElement(4 + 2 * slot, number, 0);
    return builder_.EndTable(start);
  }
  std::string finish(Place root) {
    builder_.Finish(root, "TFL3");
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

 private:
  flatbuffers::FlatBufferBuilder builder_;
};

/// The root table. `metadata` is the buffer of that name, or nothing.
std::string finished(Tables& t, const std::vector<Tables::Place>& codes,
                     const std::vector<Tables::Place>& graphs, std::vector<Tables::Place> buffers,
                     const std::string& metadata) {
  std::vector<Tables::Place> entries;
  if (!metadata.empty()) {
    entries.push_back(
        t.table({{0, t.text("TFLITE_METADATA")}}, {{1, static_cast<int>(buffers.size())}}));
    buffers.push_back(t.table({{0, t.text(metadata)}}));
  }
  return t.finish(
      t.table({{1, t.list(codes)}, {2, t.list(graphs)}, {4, t.list(buffers)}, {6, t.list(entries)}},
              {{0, 3}}));
}

/// The input's six values are the scores of two boxes, nearly in one place: background, 0 and 1.
/// The best of them scales the offsets.
std::string ssd(bool regular_nms, const std::string& metadata = {}) {
  flexbuffers::Builder options;
  options.Map([&] {
    options.Int("max_detections", 3);
    options.Int("max_classes_per_detection", 1);
    options.Int("num_classes", 2);
    options.Bool("use_regular_nms", regular_nms);
    options.Float("nms_score_threshold", 0.5F);
    options.Float("nms_iou_threshold", 0.5F);
    for (const char* scale : {"y_scale", "x_scale", "h_scale", "w_scale"}) options.Float(scale, 10);
  });
  options.Finish();

  Tables t;
  std::vector<Tables::Place> buffers{t.table({})};
  std::vector<Tables::Place> tensors;
  const auto add = [&](const std::vector<int>& shape, const Tensor& content = {}) {
    if (content) {
      buffers.push_back(
          t.table({{0, t.text({static_cast<char*>(content.data()), content.byte_size()})}}));
    }
    const int buffer = content ? static_cast<int>(buffers.size()) - 1 : 0;
    tensors.push_back(
        t.table({{0, t.list(shape)}}, {{1, content.dtype() == DType::kI32 ? 2 : 0}, {2, buffer}}));
    return static_cast<int>(tensors.size()) - 1;
  };
  const int image = add({1, 2, 1, 3});
  const int shape = add({3}, make_vector<int>({1, 2, 3}));
  const int scores = add({1, 2, 3});
  const int axes = add({3}, make_vector<int>({0, 1, 2}));
  const int best = add({});
  const int offsets = add({1, 2, 4});
  const int shifts = add({1, 2, 4}, floats({8}, {0, 0, 0, 0, 1, 0, 0, 0}));
  const int anchors = add({2, 4}, floats({8}, {0.5F, 0.25F, 0.5F, 0.5F, 0.5F, 0.25F, 0.5F, 0.5F}));
  const std::vector<int> results{add({}), add({}), add({}), add({})};
  const std::vector operators{
      t.table({{1, t.list<int>({image, shape})}, {2, t.list<int>({scores})}}),
      t.table({{1, t.list<int>({scores, axes})}, {2, t.list<int>({best})}}, {{0, 2}}),
      t.table({{1, t.list<int>({shifts, best})}, {2, t.list<int>({offsets})}}, {{0, 3}}),
      t.table({{1, t.list<int>({offsets, scores, anchors})},
               {2, t.list(results)},
               {5, t.list(options.GetBuffer())}},
              {{0, 1}})};
  const std::vector codes{t.table({}, {{3, 22}}),
                          t.table({{1, t.text("TFLite_Detection_PostProcess")}}, {{3, 32}}),
                          t.table({}, {{3, 82}}), t.table({}, {{3, 18}})};
  const std::vector graphs{t.table({{0, t.list(tensors)},
                                    {1, t.list<int>({image})},
                                    {2, t.list(results)},
                                    {3, t.list(operators)}})};
  return finished(t, codes, graphs, buffers, metadata);
}

TEST(TfLite, PostProcessingSuppressesAcrossClassesUnlessRegular) {
  const Tensor scores = floats({1, 2, 1, 3}, {1, 0.5F, 0, 1, 0, 0.75F});
  const std::vector<Tensor> fast = run(in_memory(ssd(false)), {scores});
  EXPECT_TRUE(all_close(fast[0], floats({1, 3, 4}, {0.3F, 0, 0.8F, 0.5F, 0, 0, 0, 0, 0, 0, 0, 0})));
  EXPECT_TRUE(all_close(fast[1], floats({1, 3}, {1, 0, 0})));
  EXPECT_TRUE(all_close(fast[3], floats({1}, {1})));
  const std::vector<Tensor> regular = run(in_memory(ssd(true)), {scores});
  EXPECT_TRUE(all_close(regular[2], floats({1, 3}, {0.75F, 0.5F, 0})));
  EXPECT_TRUE(all_close(regular[3], floats({1}, {2})));
}

TEST(TfLite, ALabelMapsBackgroundShiftsNoName) {
  const TempFolder folder;
  folder.write("labelmap.txt", "???\ncat\ndog\n");
  const std::array<std::uint8_t, 6> pixels{255, 0, 0, 255, 0, 255};
  Image image(1, 2);
  std::ranges::copy(pixels, image.pixels().begin());
  const Detections found = Detector(folder.write("ssd.tflite", ssd(false))).detect(image);
  ASSERT_EQ(found.items.size(), 1);
  EXPECT_EQ(found.items[0].label, "dog");
  EXPECT_NEAR(found.items[0].box.y1, 0.6, 1e-5);
  EXPECT_NEAR(found.items[0].box.x2, 0.5, 1e-5);
}

struct Operand {
  int type;  ///< TFLite's code.
  std::vector<int> shape;
  float scale = 0;
  int64_t zero = 0;
  std::string content{};
};
enum { kFloat32 = 0, kUint8 = 3 };

/// The first operand is the model's input, and the last its output.
std::string one_operator(int code, const std::vector<Operand>& operands,
                         const std::string& metadata = {}) {
  Tables t;
  std::vector<Tables::Place> buffers{t.table({})};
  std::vector<Tables::Place> tensors;
  std::vector<int> inputs;
  for (const Operand& operand : operands) {
    const auto coding =
        t.table({{2, t.list(std::vector{operand.scale})}, {3, t.list(std::vector{operand.zero})}});
    inputs.push_back(static_cast<int>(tensors.size()));
    tensors.push_back(t.table({{0, t.list(operand.shape)}, {4, coding}},
                              {{1, operand.type}, {2, inputs.back() + 1}}));
    buffers.push_back(t.table({{0, t.text(operand.content)}}));
  }
  const auto output = t.list(std::vector{inputs.back()});
  inputs.pop_back();
  const std::vector operators{t.table({{1, t.list(inputs)}, {2, output}})};
  const std::vector codes{t.table({}, {{3, code}})};
  const std::vector graphs{t.table(
      {{0, t.list(tensors)}, {1, t.list(std::vector{0})}, {2, output}, {3, t.list(operators)}})};
  return finished(t, codes, graphs, buffers, metadata);
}

TEST(TfLite, AUint8FilterIsSignedOnlyForAFloatInput) {
  constexpr int kFullyConnected = 9;
  const Operand filter{kUint8, {1, 2}, 0.5F, 0, "\xFE\x06"};
  const auto result = [&](const Operand& input, const Operand& output, const Tensor& x) {
    const std::string model = one_operator(kFullyConnected, {input, filter, output});
    return run(in_memory(model), {x})[0].to(DType::kF32);
  };
  const Tensor x = floats({1, 2}, {1, 1});
  EXPECT_TRUE(all_close(result({kFloat32, {1, 2}}, {kFloat32, {1, 1}}, x), floats({1, 1}, {2})));
  EXPECT_TRUE(all_close(result({kUint8, {1, 2}, 1}, {kUint8, {1, 1}, 1}, x.to(DType::kU8)),
                        floats({1, 1}, {130})));
}

TEST(TfLite, CastIgnoresScales) {
  constexpr int kCast = 53;
  const Operand real{kFloat32, {2}};
  const Operand coded{kUint8, {2}, 0.5F, 100};
  const Tensor x = floats({2}, {3, 200});
  EXPECT_TRUE(
      all_close(run(in_memory(one_operator(kCast, {coded, real})), {x.to(DType::kU8)})[0], x));
  EXPECT_TRUE(
      all_close(run(in_memory(one_operator(kCast, {real, coded})), {x})[0].to(DType::kF32), x));
}

enum { kIdentity, kLog, kInverseLogistic };

/// Metadata whose one output is calibrated by the packed file curves.txt.
std::string calibrating(int transform, float default_score, float threshold = 0) {
  Tables t;
  const auto bits = [](float value) { return std::bit_cast<int>(value); };
  const std::vector units{
      t.table({{1, t.table({}, {{0, transform}, {1, bits(default_score)}})}}, {{0, 2}}),
      t.table({{1, t.table({}, {{0, bits(threshold)}})}}, {{0, 3}})};
  const std::vector files{t.table({{0, t.text("curves.txt")}}, {{2, 4}})};
  const std::vector outputs{t.table({{4, t.list(units)}, {6, t.list(files)}})};
  return t.finish(t.table({{3, t.list(std::vector{t.table({{3, t.list(outputs)}})})}}));
}

/// A ZIP archive of one file, which is not compressed.
std::string zipped(const std::string& name, const std::string& content) {
  const auto word = [](std::size_t value, std::size_t size = 4) {
    return std::string(reinterpret_cast<const char*>(&value), size);
  };
  const auto sum = crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
  const std::string facts = word(10, 2) + word(0, 8) + word(sum) + word(content.size()) +
                            word(content.size()) + word(name.size());
  const std::string file = "PK\3\4" + facts + name + content;
  const std::string entry = "PK\1\2" + word(10, 2) + facts + std::string(14, '\0') + name;
  return file + entry + "PK\5\6" + word(0) + word(1, 2) + word(1, 2) + word(entry.size()) +
         word(file.size()) + word(0, 2);
}

/// Each detection as its class and its score, which a model, its engine and its export must agree
/// on.
std::vector<float> calibrated(const std::string& model, const std::vector<std::uint8_t>& pixels,
                              const DetectOptions& options = {}) {
  Image image(1, static_cast<int>(pixels.size() / 3));
  std::ranges::copy(pixels, image.pixels().begin());
  const Options levels{.preprocess = {.mean = {{0, 0, 0}}, .std = {{250, 250, 250}}}};
  const auto found_by = [&](const ModelSource& source) {
    std::vector<float> numbers;
    for (const Detection& d : Detector(source, levels).detect(image, options))
      numbers.insert(numbers.end(), {static_cast<float>(d.class_id), d.score});
    return numbers;
  };
  std::vector<float> found = found_by(in_memory(model));
  EXPECT_EQ(found_by(ModelSource::from_memory(build_engine(in_memory(model)))), found);
  EXPECT_EQ(found_by(in_memory(export_onnx(open_model(in_memory(model), {}), {}))), found);
  return found;
}

auto are_near(const std::vector<float>& expected) {
  return testing::Pointwise(testing::FloatNear(1e-5F), expected);
}

float logistic(float x) { return 1 / (1 + std::exp(-x)); }

TEST(TfLite, ADetectorsScoresAreCalibratedAfterItsNms) {
  const std::string curves = zipped("curves.txt", "0.9,2,1\n0.5,1,0");
  // The first box has 0.6 for class 0, and the second 0.8 for class 1.
  const std::vector<std::uint8_t> pixels{250, 150, 0, 250, 0, 200};
  EXPECT_THAT(calibrated(ssd(true, calibrating(kIdentity, 0)) + curves, pixels),
              are_near({0, 0.9F * logistic(2.2F), 1, 0.5F * logistic(0.8F)}));
  // Across classes the second box wins, though calibration would put the first ahead.
  const std::string model = ssd(false, calibrating(kInverseLogistic, 0)) + curves;
  EXPECT_THAT(calibrated(model, pixels), are_near({1, 0.4F}));
  EXPECT_THAT(calibrated(model, pixels, {.score = 0.45F}), testing::IsEmpty());
  // What is below the operator's own threshold of 0.5 is never calibrated.
  EXPECT_THAT(calibrated(model, {250, 120, 0, 250, 0, 0}), testing::IsEmpty());
  EXPECT_THAT(calibrated(ssd(true, calibrating(kIdentity, 0, 0.6F)) + curves, pixels),
              are_near({0, 0.9F * logistic(2.2F)}));
}

/// Its three scores are the picture's mean levels.
std::string classifier(const std::string& metadata) {
  constexpr int kMean = 40;
  constexpr int kInt32 = 2;
  return one_operator(kMean,
                      {{kFloat32, {1, 2, 2, 3}},
                       {kInt32, {2}, 0, 0, std::string("\1\0\0\0\2\0\0\0", 8)},
                       {kFloat32, {1, 3}}},
                      metadata);
}

TEST(TfLite, AClassifiersScoresAreCalibratedBeforeTheBestAreChosen) {
  const std::string model = classifier(calibrating(kLog, 0.3F));
  const std::string curves = zipped("curves.txt", "1, 2, +3\r\n\r\n0.8,1,0,0.5\r\n");
  const float first = logistic(2 * std::log(0.2F) + 3);
  EXPECT_THAT(calibrated(model + curves, {50, 250, 200}),
              are_near({0, first, 2, 0.8F * 0.8F / 1.8F, 1, 0.3F}));
  EXPECT_THAT(calibrated(model + curves, {50, 250, 100}), are_near({0, first, 1, 0.3F, 2, 0.3F}));
  EXPECT_THAT(calibrated(model + curves, {50, 250, 200}, {.max_detections = 1}),
              are_near({0, first}));
  EXPECT_THAT(calibrated(model + curves, {0, 0, 0}, {.score = 0.1F}), are_near({1, 0.3F, 2, 0.3F}));
}

TEST(TfLite, JsonsBooleansCountAsPythons) {
  const std::string settings = R"({"end2end": true, "dynamic": false})";
  const std::string file = classifier({}) + zipped("metadata.json", settings);
  const Model model = open_model(in_memory(file), {}).model;
  EXPECT_EQ(model.metadata.at("end2end"), "True");
  EXPECT_EQ(model.metadata.at("dynamic"), "False");
}

TEST(TfLite, APackedFileThatCannotBeReadIsAnError) {
  const std::string model = classifier(calibrating(kIdentity, 0));
  const auto opening = [](const std::string& file) { return [=] { Detector(in_memory(file)); }; };
  const auto with_curves = [&](const char* text) {
    return opening(model + zipped("curves.txt", text));
  };
  EXPECT_THAT(opening(model), fails_with("curves.txt, which is not packed"));
  EXPECT_THAT(with_curves("1,1,0\n1,1"), fails_with("curves.txt: line 2: needs 3 or 4 numbers"));
  EXPECT_THAT(with_curves("1,1,0\n1,x,0\n"), fails_with("line 2: expected a number"));
  EXPECT_THAT(with_curves("-1,1,0\n\n"), fails_with("line 1: expected a number from 0"));
  EXPECT_THAT(with_curves("1,1,0\n\n\n1,1,0"), fails_with("4 lines, but the model has 3 classes"));
  EXPECT_THAT(with_curves("1,1,0\n1,1,0"), fails_with("2 lines, but the model has 3 classes"));
  EXPECT_THAT(opening(classifier({}) + zipped("metadata.json", "{'names': [")),
              fails_with("the packed file metadata.json"));
  EXPECT_THAT(opening(classifier({}) + zipped("labels.txt", "\n")), fails_with("labels.txt"));
  EXPECT_THAT(
      opening(classifier({}) + replaced(zipped("labels.txt", "a\nb\nc"), "PK\1\2", "PK\1\3")),
      fails_with("are damaged"));
}

TEST(TfLite, DamagedFilesAreErrors) {
  damage(classifier(calibrating(kLog, 0)) + zipped("curves.txt", "1,2,3\n\n1,1,0,0.5"),
         [](const std::string& bytes) { Detector(in_memory(bytes)); });
  damage(ssd(true), [](const std::string& bytes) { Session(in_memory(bytes)); });
}

TEST(TfLite, PassesTheLayerCases) {
  BESRA_SKIP_WITHOUT_SHARED();
  int cases = 0;
  for (const auto& entry : fs::directory_iterator(shared_folder() / "data/layer-cases/tflite")) {
    if (entry.path().extension() != ".tflite") continue;
    SCOPED_TRACE(entry.path().filename());
    ++cases;
    const auto stored = [&](const char* kind, std::size_t index, const TensorType& type) {
      const Bytes bytes =
          map_file(fs::path(entry.path()).replace_extension(fmt::format("{}{}", kind, index)));
      return tensor_from_bytes(type, bytes.text().substr(1));
    };
    const Session session(entry.path());
    std::vector<Tensor> inputs;
    for (TensorInfo input : session.inputs()) {
      std::ranges::replace(input.shape, -1, 1);
      inputs.push_back(stored("inp", inputs.size(), {input.dtype, input.shape}));
    }
    const std::vector<Tensor> outputs = session.run(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(all_close(outputs[i], stored("out", i, type_of(outputs[i]))));
    }
  }
  EXPECT_EQ(cases, 61);
}

TEST(Layout, NoTransposeFeedsAConvolution) {
  BESRA_SKIP_WITHOUT_SHARED();
  const fs::path file = shared_folder() / "data/models/opencv-face-ssd/opencv_face_detector.pbtxt";
  const Graph graph =
      optimize(lower(open_model(file, {}).model.network, {{{1, 300, 300, 3}}}).graph);
  EXPECT_EQ(std::ranges::count_if(graph.nodes(),
                                  [](const Node& node) {
                                    return node.as<op::Transpose>() != nullptr &&
                                           node.name.find("detection_out") == std::string::npos;
                                  }),
            0);
}

}  // namespace
}  // namespace besra::test
